"""per_class.csv and confusion.csv."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from ..scoring.classes import class_scores
from .predictions import MultiLabelPredictions, Predictions

Table = list[Sequence[Any]]
_MOST_COLUMNS = 2000


def class_tables(found: Predictions) -> Iterator[tuple[str, Table]]:
    labels, names = found.rows["labels"], found.class_names
    if isinstance(found, MultiLabelPredictions):
        rows = enumerate(zip(names, *class_scores(labels, found.rows["logits"]), strict=False))
        header = ("class_index", "label", "examples", "predicted", "correct", "f1", "average_precision")
        yield (
            "per_class.csv",
            [header, *((n, *row[:4], *(f"{x:.4f}" if row[1] else "" for x in row[4:])) for n, row in rows)],
        )
    elif found.has_one_label:
        examples, correct = (np.bincount(each, minlength=len(names)) for each in (labels, labels[found.is_right]))
        table: Table = [("class_index", "label", "examples", "correct", "accuracy")]
        for number, (name, count, right) in enumerate(zip(names, examples, correct, strict=True)):
            table.append((number, name, count, right, f"{right / count:.4f}" if count else ""))
        yield "per_class.csv", table
        yield "confusion.csv", _confusions(labels, found.rows["predicted"], names)


def _confusions(labels: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> Table:
    if len(names) > _MOST_COLUMNS:  # A matrix would be nearly all zeros, and too wide for a spreadsheet.
        pairs = sorted(collections.Counter(zip(labels.tolist(), predicted.tolist(), strict=True)).items())
        return [("true label", "predicted label", "examples"), *((names[a], names[b], n) for (a, b), n in pairs)]
    matrix = confusion_matrix(labels, predicted, labels=range(len(names) + 1))[:-1, :-1]  # It warns of a lone class.
    return [("true \\ predicted", *names), *((name, *row) for name, row in zip(names, matrix.tolist(), strict=True))]
