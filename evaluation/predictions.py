"""What a classifier answered for each image of a validation set, and the scores that need more than a mean."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from ..datasets.photos.groups import inseparable
from ..datasets.photos.photo import Photo
from ..scoring.classes import Rows, is_multi_label, macro_top1
from ..scoring.intervals import mean_interval

COLUMNS = ("id", "label", "predicted", "score", "correct", "group")


@dataclasses.dataclass(frozen=True)
class Predictions:
    SCORE = "top1"  # The share of the answers that are right.

    photos: Sequence[Photo]
    rows: Rows
    class_names: Sequence[str]

    @property
    def is_right(self) -> np.ndarray:
        return self.rows[self.SCORE] > 0

    @property
    def has_one_label(self) -> bool:
        return self.rows["labels"].ndim == 1

    def scores(self) -> dict[str, Any]:
        interval = {f"{self.SCORE}_interval": mean_interval(self.is_right, inseparable(self.photos))}
        if not self.has_one_label:
            return interval
        return {"macro_top1": macro_top1(self.rows["labels"], self.is_right)} | interval

    def label(self, row: int) -> str:
        return "; ".join(self.class_names[each] for each in np.atleast_1d(self.rows["labels"][row]) if each >= 0)

    def predicted(self, row: int) -> str:
        return self.class_names[self.rows["predicted"][row]]

    def confidence(self, row: int) -> float | None:
        """A plugin's task may give none."""
        return round(float(self.rows["confidence"][row]), 4) if "confidence" in self.rows else None

    def top_scores(self) -> np.ndarray | None:
        """The probability of each image's likeliest class."""
        return self.rows.get("confidence")

    def table(self) -> Iterator[Sequence[Any]]:
        yield COLUMNS
        is_right = self.is_right
        for row in sorted(range(len(self.photos)), key=lambda row: self.photos[row].name):
            answer = self.predicted(row), self.confidence(row), int(is_right[row])
            yield self.photos[row].name, self.label(row), *answer, self.photos[row].group


class MultiLabelPredictions(Predictions):
    """An answer is right if it names all of an image's classes and no other."""

    SCORE = "exact_match"

    def predicted(self, row: int) -> str:
        return "; ".join(self.class_names[each] for each in np.flatnonzero(self.rows["logits"][row] >= 0).tolist())

    def top_scores(self) -> np.ndarray:
        return expit(self.rows["logits"].max(axis=1))

    def confidence(self, row: int) -> float:
        """The probability of that very set of classes."""
        return round(float(np.prod(expit(np.abs(self.rows["logits"][row])))), 4)


def of(photos: Sequence[Photo], rows: Rows, class_names: Sequence[str]) -> Predictions | None:
    """None if there are no answers, as a plugin's task need not give any."""
    if is_multi_label(rows) and MultiLabelPredictions.SCORE in rows:
        return MultiLabelPredictions(photos, rows, class_names)
    return Predictions(photos, rows, class_names) if {"predicted", Predictions.SCORE} <= rows.keys() else None
