"""per_class.csv and confusion.csv."""

import collections
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..base.files import storage
from ..base.files.tables import csv_bytes
from ..trainer.multi_label import ClassScores

_MOST_COLUMNS = 2000
_MARKS = (b"class_index,label,examples,", b"true label,predicted label,", b"true \\ predicted,")  # Our headers.


def write_class_tables(folder: str, labels: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> list[str]:
    pairs = collections.Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
    examples = np.bincount(labels, minlength=len(names))
    per_class: list[Sequence[Any]] = [("class_index", "label", "examples", "correct", "accuracy")]
    for number, (name, count) in enumerate(zip(names, examples, strict=True)):
        per_class.append(
            (number, name, count, pairs[number, number], f"{pairs[number, number] / count:.4f}" if count else "")
        )
    confusion: list[Sequence[Any]] = [("true label", "predicted label", "examples")]
    if len(names) > _MOST_COLUMNS:  # A matrix would be nearly all zeros, and too wide for a spreadsheet.
        confusion += [(names[true], names[guess], count) for (true, guess), count in sorted(pairs.items())]
    else:
        confusion = [("true \\ predicted", *names)]
        confusion += [(name, *(pairs[true, guess] for guess in range(len(names)))) for true, name in enumerate(names)]
    return [_write(folder, "per_class.csv", per_class), _write(folder, "confusion.csv", confusion)]


def write_multi_label_table(folder: str, scores: ClassScores, names: Sequence[str]) -> str:
    header = ("class_index", "label", "examples", "predicted", "correct", "f1", "average_precision")
    rows = [
        (number, name, *counts, *(f"{share:.4f}" if counts[0] else "" for share in (f1, precision)))
        for number, (name, f1, *counts, precision) in enumerate(zip(names, scores.f1, *scores, strict=True))
    ]
    return _write(folder, "per_class.csv", [header, *rows])


def _write(folder: str, name: str, rows: Iterable[Sequence[Any]]) -> str:
    storage.write_output(path := os.path.join(folder, name), csv_bytes(rows), "output", _MARKS)
    return path
