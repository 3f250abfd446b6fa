"""The charts of a classifier's report. Each stays readable with any number of classes."""

import collections
from typing import Any

import numpy as np

from ..base import charts
from ..scoring.calibration import Reliability
from .predictions import Predictions

MOST_SHOWN = 24


def shown_classes(labels: np.ndarray, predicted: np.ndarray) -> list[int]:
    """All, or else those of the most confused pairs, with classes that are taken for each other side by side."""
    if len(present := np.union1d(labels, predicted)) <= MOST_SHOWN:
        return present.tolist()
    is_wrong = labels != predicted
    pairs = collections.Counter(zip(labels[is_wrong].tolist(), predicted[is_wrong].tolist(), strict=True))
    blocks: list[list[int]] = []
    for pair, _ in sorted(pairs.items(), key=lambda each: (-each[1], each[0])):
        touched, taken = [each for each in blocks if set(pair) & set(each)], {n for each in blocks for n in each}
        if len(taken | set(pair)) <= MOST_SHOWN:
            joined = [*(n for each in touched for n in each), *(n for n in pair if n not in taken)]
            blocks = [*(each for each in blocks if each not in touched), joined]
    return [number for each in sorted(blocks, key=len, reverse=True) for number in each] or present[
        :MOST_SHOWN
    ].tolist()


def confusion_chart(found: Predictions) -> str:
    labels, predicted = found.rows["labels"], found.rows["predicted"]
    shown = shown_classes(labels, predicted)
    places = np.full(len(found.class_names), len(shown))
    places[shown] = range(len(shown))
    np.add.at(counts := np.zeros((len(shown) + 1,) * 2, int), (places[labels], places[predicted]), 1)
    names, present = [charts.label(found.class_names[n]) for n in shown], len(np.union1d(labels, predicted))
    columns = [*names, *["any other class"] * (present > len(shown))]
    counts = counts[:-1, : len(columns)]
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))

    def draw(axes: Any) -> None:
        axes.pcolormesh(range(len(columns)), range(len(names)), shares, cmap="Blues", vmin=0, vmax=1, ec="#eee", lw=0.5)
        axes.set_xticks(range(len(columns)), columns, rotation=50, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Predicted", ylabel="Labelled", ylim=(len(names) - 0.5, -0.5), aspect=1)
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], color=colour, ha="center", va="center", size=8)

    part = f": the {len(shown)} most confused of {present:,} classes" if present > len(shown) else ""
    return charts.chart(f"Confusion matrix{part}", draw, *[max(3.6, 0.33 * len(columns))] * 2)


def precision_and_recall_chart(found: Predictions) -> str:
    by_class = found.by_class

    def draw(axes: Any) -> None:
        sizes = 10 + 70 * by_class.examples / by_class.examples.max(initial=1)
        axes.scatter(by_class.recall, np.nan_to_num(by_class.precision), sizes, alpha=0.45, clip_on=False, lw=0)
        axes.set(xlabel="Recall: its photos that get it", ylabel="Precision: its answers that are right")
        axes.set(xlim=(0, 1), ylim=(0, 1))

    return charts.chart("A dot for each class", draw)


def reliability_chart(bins: Reliability) -> str:
    def draw(axes: Any) -> None:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.plot(bins.mean_score, bins.share_right, "o-", clip_on=False)
        for count, *place in zip(*bins, strict=True):
            axes.annotate(
                f"{count:,}", place, (5, -12), textcoords="offset points", size=8, bbox={"fc": "w", "lw": 0, "pad": 0}
            )
        axes.set(xlabel="Score, with the number of photos", ylabel="Share that is right", xlim=(0, 1), ylim=(0, 1))

    return charts.chart("Reliability diagram", draw)
