"""What a classifier answered for each photo of a set: its tables, and the scores that need more than a mean."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.metrics import confusion_matrix

from ..datasets.photos.groups import inseparable
from ..datasets.photos.photo import Photo
from ..scoring.calibration import Reliability
from ..scoring.classes import ClassCounts, Rows, average_precisions, class_counts, is_multi_label
from ..scoring.intervals import mean_interval

Table = Iterator[Sequence[Any]]
_MOST_COLUMNS = 2000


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

    @functools.cached_property
    def by_class(self) -> ClassCounts:
        return class_counts(self.rows, len(self.class_names))

    @property
    def reliability(self) -> Reliability | None:
        return Reliability.of(self.rows["confidence"], self.is_right) if "confidence" in self.rows else None

    def scores(self) -> dict[str, Any]:
        scores: dict[str, Any] = {"macro_top1": float(np.nanmean(self.by_class.recall))} if self.has_one_label else {}
        scores[f"{self.SCORE}_interval"] = mean_interval(self.is_right, inseparable(self.photos))
        return scores | ({"calibration_error": self.reliability.error} if self.reliability else {})

    def label(self, row: int) -> str:
        return "; ".join(self.class_names[each] for each in np.atleast_1d(self.rows["labels"][row]) if each >= 0)

    def predicted(self, row: int) -> str:
        return self.class_names[self.rows["predicted"][row]]

    def confidence(self, row: int) -> float | None:
        """A plugin's task may give none."""
        return round(float(self.rows["confidence"][row]), 4) if "confidence" in self.rows else None

    def answer(self, row: int) -> str:
        sureness = "" if (confidence := self.confidence(row)) is None else f" ({confidence:.0%})"
        return f"{self.predicted(row) or 'nothing'}{sureness}"

    def top_scores(self) -> np.ndarray | None:
        """The probability of each image's likeliest class."""
        return self.rows.get("confidence")

    def tables(self) -> dict[str, Table]:
        of_classes = {"per_class.csv": self._by_class(), "confusion.csv": self._confusions()}
        return {"predictions.csv": self._by_photo()} | (of_classes if self.has_one_label else {})

    def _by_photo(self) -> Table:
        yield "id", "label", "predicted", "score", "correct", "group"
        is_right = self.is_right
        for row in sorted(range(len(self.photos)), key=lambda row: self.photos[row].name):
            answer = self.predicted(row), self.confidence(row), int(is_right[row])
            yield self.photos[row].name, self.label(row), *answer, self.photos[row].group

    def _by_class(self) -> Table:
        counts = self.by_class
        yield "class_index", "label", "examples", "correct", "accuracy", "precision", "recall"
        shares = map(_in_cells, (counts.recall, counts.precision, counts.recall))
        yield from zip(itertools.count(), self.class_names, counts.examples, counts.correct, *shares, strict=False)

    def _confusions(self) -> Table:
        labels, predicted, names = self.rows["labels"], self.rows["predicted"], self.class_names
        if len(names) > _MOST_COLUMNS:  # A matrix would be nearly all zeros, and too wide for a spreadsheet.
            pairs = collections.Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
            yield "true label", "predicted label", "examples"
            yield from ((names[true], names[guess], count) for (true, guess), count in sorted(pairs.items()))
        else:
            matrix = confusion_matrix(labels, predicted, labels=range(len(names) + 1))  # It warns of a lone class.
            yield "true \\ predicted", *names
            yield from ((name, *row) for name, row in zip(names, matrix[:-1, :-1].tolist(), strict=True))


class MultiLabelPredictions(Predictions):
    """An answer is right if it names all of an image's classes and no other."""

    SCORE = "exact_match"

    def predicted(self, row: int) -> str:
        return "; ".join(self.class_names[each] for each in np.flatnonzero(self.rows["logits"][row] >= 0).tolist())

    def top_scores(self) -> np.ndarray:
        return expit(self.rows["logits"].max(axis=1))

    def tables(self) -> dict[str, Table]:
        return {"predictions.csv": self._by_photo(), "per_class.csv": self._by_class()}

    def _by_class(self) -> Table:
        counts, ranked = self.by_class, average_precisions(self.rows["labels"], self.rows["logits"])
        yield "class_index", "label", *ClassCounts._fields, "f1", "average_precision", "precision", "recall"
        shares = map(_in_cells, (counts.f1, np.array(ranked), counts.precision, counts.recall))
        yield from zip(itertools.count(), self.class_names, *counts, *shares, strict=False)


def _in_cells(shares: np.ndarray) -> list[str]:
    return ["" if np.isnan(each) else f"{each:.4f}" for each in shares]


def of(photos: Sequence[Photo], rows: Rows, class_names: Sequence[str]) -> Predictions | None:
    """None if there are no answers, as a plugin's task need not give any."""
    if is_multi_label(rows) and MultiLabelPredictions.SCORE in rows:
        return MultiLabelPredictions(photos, rows, class_names)
    return Predictions(photos, rows, class_names) if {"predicted", Predictions.SCORE} <= rows.keys() else None
