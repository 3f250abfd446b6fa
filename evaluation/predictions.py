"""What a classifier answered for each image of a validation set, and the scores that need more than a mean."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from ..base.errors import raise_together
from ..base.files import storage
from ..datasets.records.contents import numbered_frames, stored_in
from ..datasets.records.record_set import RecordSet
from ..scoring.intervals import accuracy_interval
from ..trainer.evaluation import Rows, is_multi_label
from ..trainer.multi_label import class_scores
from .class_tables import write_class_tables, write_multi_label_table

COLUMNS = ("id", "label", "predicted", "score", "correct", "group")
MARKS = (",".join(COLUMNS).encode(),)


@dataclasses.dataclass(frozen=True)
class Predictions:
    SCORE = "top1"  # The share of the answers that are right.

    records: RecordSet
    numbers: np.ndarray  # Of each row's record.
    rows: Rows
    ids: list[str]
    groups: list[bytes]
    class_names: Sequence[str]

    @classmethod
    def of(cls, records: RecordSet, numbers: np.ndarray, rows: Rows, class_names: Sequence[str]) -> "Predictions":
        """Reads the records again for their ids and groups, which as text cannot travel through the devices."""
        damage: list[str] = []
        with storage.failing_as("Cannot read the data", "Check your access to it."):
            found = [stored_in(records, number, frame)[:2] for number, frame, _ in numbered_frames(records, damage)]
        raise_together(damage, "Some shards changed while they were scored")
        return cls(records, numbers, rows, [found[n][0] for n in numbers], [found[n][1] for n in numbers], class_names)

    @property
    def is_right(self) -> np.ndarray:
        return self.rows[self.SCORE] > 0

    @property
    def has_one_label(self) -> bool:
        return self.rows["labels"].ndim == 1

    def scores(self) -> dict[str, Any]:
        interval = {f"{self.SCORE}_interval": accuracy_interval(self.is_right, self._units())}
        if not self.has_one_label:
            return interval
        classes = np.unique(self.rows["labels"], return_inverse=True)[1]
        return {"macro_top1": float(np.mean(np.bincount(classes, self.is_right) / np.bincount(classes)))} | interval

    def write_class_tables(self, folder: str) -> list[str]:
        if not self.has_one_label:
            return []
        return write_class_tables(folder, self.rows["labels"], self.rows["predicted"], self.class_names)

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
        for row in sorted(range(len(self.ids)), key=self.ids.__getitem__):
            answer = self.predicted(row), self.confidence(row), int(is_right[row])
            yield self.ids[row], self.label(row), *answer, self.groups[row].decode(errors="backslashreplace")

    def _units(self) -> np.ndarray:
        """A number for each group. An image without one stands with its exact copies."""
        numbers: dict[object, int] = {}
        keys = (
            group or tuple(each) for group, each in zip(self.groups, self.rows["fingerprints"].tolist(), strict=True)
        )
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


class MultiLabelPredictions(Predictions):
    """An answer is right if it names all of an image's classes and no other."""

    SCORE = "exact_match"

    def write_class_tables(self, folder: str) -> list[str]:
        scores = class_scores(self.rows["labels"], self.rows["logits"])
        return [write_multi_label_table(folder, scores, self.class_names)]

    def predicted(self, row: int) -> str:
        return "; ".join(self.class_names[each] for each in np.flatnonzero(self.rows["logits"][row] >= 0).tolist())

    def top_scores(self) -> np.ndarray:
        """Of the images that have a class."""
        return expit(self.rows["logits"].max(axis=1))[(self.rows["labels"].reshape(len(self.ids), -1) >= 0).any(axis=1)]

    def confidence(self, row: int) -> float:
        """The probability of that very set of classes."""
        return round(float(np.prod(expit(np.abs(self.rows["logits"][row])))), 4)


def kind_of(rows: Rows) -> type[Predictions] | None:
    """None if there are no answers, as a plugin's task need not give any."""
    if not len(rows.get("labels", ())):
        return None
    if is_multi_label(rows) and MultiLabelPredictions.SCORE in rows:
        return MultiLabelPredictions
    return Predictions if {"predicted", Predictions.SCORE} <= rows.keys() else None
