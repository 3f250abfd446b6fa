"""The page of `eval` for a classifier: its confusions, its classes, its scores' reliability and its errors."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..base import pages
from ..base.console import counted
from ..base.files.paths import last_name
from ..datasets.images.reading import rgb_or_none
from ..inference.heat_maps import has_heat_maps, heat_encoder, is_costly
from ..inference.model import TrainedModel
from . import class_charts
from .predictions import Predictions

_MOST_ERRORS, _MOST_PAIRS, _PHOTOS_A_PAIR, _MOST_CLASSES = 100, 8, 4, 12
_MAPS_AT_ONCE = 8  # Gradients take more memory than scoring.


def errors_page(found: Predictions, scores: Mapping[str, Any], model: TrainedModel) -> Iterator[str]:
    figure = functools.cache(functools.partial(_figure, found))
    wrong = sorted(np.flatnonzero(~found.is_right).tolist(), key=lambda row: -(found.confidence(row) or 0))
    low, high = scores[f"{found.SCORE}_interval"]
    macro = f" The mean over classes is {scores['macro_top1']:.1%}." if "macro_top1" in scores else ""
    yield pages.text(
        "p",
        f"The model “{last_name(model.origin)}” gets {len(wrong):,} of {counted(len(found.photos), 'image')} "
        f"wrong, and so {scores[found.SCORE]:.1%} right, with a 95% interval of {low:.1%} to {high:.1%}.{macro} "
        "predictions.csv lists every image.",
    )
    if found.has_one_label:
        yield class_charts.confusion_chart(found)
    yield from _by_class(found)
    if reliability := found.reliability:
        yield pages.text("h2", "Do the scores mean what they say?")
        yield pages.text(
            "p",
            f"On the dotted line they do, and below it the model is too sure. The calibration error is "
            f"{reliability.error:.3f}, at a temperature of {model.task.calibration:.2f}.",
        )
        yield class_charts.reliability_chart(reliability)
    if wrong and found.has_one_label:
        yield from _confused_pairs(found, wrong, figure)
    if wrong:
        yield pages.text("h2", "The most confident errors")
        yield pages.text(
            "p",
            "Where the model is very sure, it is often the label that is wrong. Yellow marks its evidence.",
        )
        yield pages.gallery(
            _with_heat_maps(found, wrong[: _MOST_ERRORS // 5 if is_costly(model) else _MOST_ERRORS], figure, model)
        )


def _by_class(found: Predictions) -> Iterator[str]:
    counts = found.by_class
    weakest = np.argsort(counts.f1, kind="stable")[: min(_MOST_CLASSES, np.count_nonzero(counts.examples))]
    yield pages.text("h2", "Precision and recall by class")
    yield pages.text("p", "These have the lowest F1 scores. per_class.csv has them all.")
    shares = [["" if np.isnan(x) else f"{x:.0%}" for x in each[weakest]] for each in (counts.precision, counts.recall)]
    names, sizes = [found.class_names[n] for n in weakest], [f"{each:,}" for each in counts.examples[weakest]]
    table = pages.table(("Class", "Photos", "Precision", "Recall"), zip(names, sizes, *shares, strict=True))
    yield pages.gallery([table, class_charts.precision_and_recall_chart(found)])


def _with_heat_maps(
    found: Predictions, rows: list[int], figure: Callable[[int], str], model: TrainedModel
) -> Iterator[str]:
    photos = [found.photos[row] for row in rows]
    maps = dict(heat_encoder(model, _MAPS_AT_ONCE).readable(photos, {})) if has_heat_maps(model) else {}
    for number, row in enumerate(rows):
        beside = [pages.figure(pages.picture(maps[number].picture()), "Where it looked")] if number in maps else []
        yield pages.side_by_side(figure(row), *beside)


def _confused_pairs(found: Predictions, wrong: list[int], figure: Callable[[int], str]) -> Iterator[str]:
    labels, by_pair = found.rows["labels"], collections.defaultdict(list)
    for row in wrong:
        by_pair[labels[row], found.rows["predicted"][row]].append(row)
    yield pages.text("h2", "The most confused pairs")
    for (true, guess), rows in sorted(by_pair.items(), key=lambda each: (-len(each[1]), each[0]))[:_MOST_PAIRS]:
        share = f"{len(rows):,} of {np.count_nonzero(labels == true):,}"
        yield pages.text("h3", f"{found.class_names[true]} taken for {found.class_names[guess]}: {share}")
        others = np.flatnonzero((labels == guess) & found.is_right)[:2].tolist()
        groups = (rows[:_PHOTOS_A_PAIR], others)
        yield pages.gallery(pages.side_by_side(*map(figure, each)) for each in groups if each)


def _figure(found: Predictions, row: int) -> str:
    picture, name = pages.picture(rgb_or_none(found.photos[row].origin)), found.photos[row].name
    if found.is_right[row]:
        return pages.figure(picture, f"For comparison: {found.label(row)}", name)
    return pages.figure(picture, f"Predicted {found.answer(row)}", f"Labelled {found.label(row) or 'nothing'}", name)
