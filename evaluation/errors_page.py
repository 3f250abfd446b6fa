"""The page of `eval` for a classifier: the most confused pairs of classes, and the most confident errors."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..base import pages
from ..base.console import counted
from ..datasets.images.reading import rgb_or_none
from .predictions import Predictions

_MOST_ERRORS, _MOST_PAIRS, _PHOTOS_A_PAIR = 100, 15, 4


def errors_page(found: Predictions, scores: Mapping[str, Any], origin: str) -> Iterator[str]:
    figure = functools.cache(functools.partial(_figure, found))
    wrong = sorted(np.flatnonzero(~found.is_right).tolist(), key=lambda row: -(found.confidence(row) or 0))
    low, high = scores[f"{found.SCORE}_interval"]
    macro = f" The mean over classes is {scores['macro_top1']:.1%}." if "macro_top1" in scores else ""
    yield pages.text(
        "p",
        f"{origin} gets {len(wrong):,} of {counted(len(found.photos), 'image')} wrong, and so "
        f"{scores[found.SCORE]:.1%} right, with a 95% interval of {low:.1%} to {high:.1%}.{macro} "
        "predictions.csv lists every image.",
    )
    if wrong and found.has_one_label:
        yield from _confused_pairs(found, wrong, figure)
    if wrong:
        yield pages.text("h2", "The most confident errors")
        yield pages.text("p", "Where the model is very sure, it is often the label that is wrong.")
        yield pages.gallery(map(figure, wrong[:_MOST_ERRORS]))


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
    sureness = "" if (confidence := found.confidence(row)) is None else f" ({confidence:.0%})"
    heading = f"Predicted {found.predicted(row) or 'nothing'}{sureness}"
    return pages.figure(picture, heading, f"Labelled {found.label(row) or 'nothing'}", name)
