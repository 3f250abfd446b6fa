"""Reads the labels and the split in the cells of a row."""

import re
import sys
from collections.abc import Sequence

from ...base.files.text import normalized
from ...settings.build import BuildSettings
from ..photos.splits import split_called
from .columns import MARKS, TRUTHS, Choice
from .listing import Cell

# What spreadsheets, R, pandas and SQL write for a missing value. "none" and "null" can be real classes.
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "\\N")
_FORMULA_ERROR = re.compile(r"#[A-ZÄÖÜ¡¿][A-Z_/0]*[!?]|#NV|#{3,}|Err:5\d\d")  # #REF!, #DIV/0!, and in other languages.
_NO_TEXT = re.compile(r"[\0\ud800-\udfff]")  # JSON can spell these.
SPACE = "space"


class RowReader:
    """Its methods raise a ValueError whose text completes "line 3 ..."."""

    def __init__(self, choice: Choice, settings: BuildSettings) -> None:
        self._choice, self._is_vector, self._by_truth = choice, choice.is_vector, choice.splits_by_truth
        self._separator, self._is_split_named = settings.label_separator, bool(settings.split_column)
        self._positions = [str(n) for n in range(len(choice.labels[0].sample[0]))] if self._is_vector else []
        self._headings = [normalized(" ".join(column.heading.split())) for column in choice.labels]
        self._marks_only_held_out = choice.marks_only_held_out
        self._has_blanks = any(
            len({cell == "" for cell in row}) > 1 for row in zip(*(x.sample for x in choice.labels), strict=False)
        )
        self._declared = frozenset(choice.labels[0].class_names)

    @property
    def class_names(self) -> Sequence[str]:
        """Those that the file names, whether or not they have images."""
        return self._headings if len(self._headings) > 1 else self._positions or self._choice.labels[0].class_names

    def labels(self, cells: Sequence[Cell]) -> tuple[str, ...] | None:
        """None if the row is unlabelled, which differs from having none of the classes."""
        if len(self._headings) > 1:
            marks = [str(cells[column.number]) for column in self._choice.labels]
            return () if self._has_blanks and not any(marks) else _marked(self._headings, marks)
        cell = cells[self._choice.labels[0].number]
        if isinstance(cell, str):
            if cell in self._declared:
                return (sys.intern(cell),)
            if is_missing(cell) and (cell or not self._separator):
                return None
            cell = parts_of(cell, self._separator) if self._separator else (cell,)
        elif self._is_vector:
            return _marked(self._positions, cell)
        if any("\n" in label or "\r" in label for label in cell):
            raise ValueError("has a line break in its label. Is a quotation mark left open?")
        if odd := next(filter(_NO_TEXT.search, cell), ""):
            raise ValueError(f"has a character in its label that no text file can hold: {odd[:100]!r}")
        return tuple(dict.fromkeys(sys.intern(normalized(label)) for label in cell if label))

    def split(self, cells: Sequence[Cell]) -> str:
        if not self._choice.split:
            return ""
        cell = str(cells[self._choice.split.number])
        if self._by_truth and cell.casefold() in TRUTHS:
            return self._by_truth[TRUTHS[cell.casefold()]]
        if known := split_called(cell):
            return known
        if not cell and self._marks_only_held_out:
            return ""
        if is_missing(cell):
            raise ValueError(f"has no split in column {self._choice.split}")
        if not self._is_split_named:
            flag = f"--split_column={self._choice.split.as_flag}"
            raise ValueError(f"has the unknown split {cell[:100]!r}. To keep it under that name, add {flag}")
        return sys.intern(re.sub(r"\W", "_", cell[:100]))  # The pattern train-* must not match train-extra.

    def group(self, cells: Sequence[Cell]) -> str:
        """An image without one stands alone."""
        cell = str(cells[self._choice.group.number]) if self._choice.group else ""
        return "" if is_missing(cell) else sys.intern(normalized(cell).encode(errors="backslashreplace").decode())


def is_missing(cell: str) -> bool:
    return cell in _MISSING or bool(_FORMULA_ERROR.fullmatch(cell))


def parts_of(cell: str, separator: str) -> tuple[str, ...]:
    """pandas writes a list as ['a', 'b']."""
    is_list = cell.startswith("[") and cell.endswith("]")
    parts = (cell[1:-1] if is_list else cell).split(None if separator in (SPACE, " ") else separator)
    return tuple(filter(None, (part.strip().strip("'\"" if is_list else "") for part in parts)))


def _marked(names: Sequence[str], marks: Sequence[str]) -> tuple[str, ...] | None:
    if all(map(is_missing, marks)):
        return None
    if len(marks) != len(names):
        raise ValueError(f"has {len(marks)} one-hot values, not {len(names)}")
    for name, mark in zip(names, marks, strict=True):
        if mark.casefold() not in MARKS:
            raise ValueError(f"has {mark[:100]!r} for the class {name!r}, not 0 or 1")
    return tuple(dict.fromkeys(name for name, mark in zip(names, marks, strict=True) if MARKS[mark.casefold()]))
