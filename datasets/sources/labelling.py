"""Reads the labels and the split in the cells of a row."""

import re
import sys
from collections.abc import Sequence

from ...base.files.text import normalized
from ...settings.build import BuildSettings
from ..photos.splits import TEST, TRAIN, split_called
from .columns import MARKS, TRUTHS, YES_OR_NO_HEADING, Choice
from .listing import Cell, Column

# What spreadsheets, R, pandas and SQL write for a missing value. "none" and "null" can be real classes.
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "\\N")
_FORMULA_ERROR = re.compile(r"#[A-ZÄÖÜ¡¿][A-Z_/0]*[!?]|#NV|#{3,}|Err:5\d\d")  # #REF!, #DIV/0!, and in other languages.
_NO_TEXT = re.compile(r"[\0\ud800-\udfff]")  # JSON can spell these.
SPACE = "space"


class RowReader:
    """Its methods raise a ValueError whose text completes "line 3 ..."."""

    def __init__(self, choice: Choice, settings: BuildSettings) -> None:
        self._choice, first = choice, choice.labels[0]
        self._separator, self._is_split_named = settings.label_separator, bool(settings.split_column)
        self._declared, self._positions = frozenset(first.class_names), _vector_positions(first)
        self._headings = [normalized(" ".join(column.heading.split())) for column in choice.labels]
        # Those that the file names, whether or not they have images.
        self.class_names = self._headings if len(self._headings) > 1 else self._positions or first.class_names
        rows = zip(*(column.sample for column in choice.labels), strict=False)
        self._has_blanks = any(len({cell == "" for cell in row}) > 1 for row in rows)
        self._splits = _split_words(choice.split) if choice.split else {}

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
        elif self._positions:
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
        if cell.casefold() in self._splits:
            return self._splits[cell.casefold()]
        if known := split_called(cell):
            return known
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


def _vector_positions(column: Column) -> list[str]:
    """The classes of a column that holds lists such as [0, 1, 0]. None for any other."""
    cells = column.sample
    is_binary = {each for cell in cells for each in cell} == {"0", "1"} and not column.class_names
    are_vectors = is_binary and all(isinstance(cell, tuple) and len(cell) == len(cells[0]) > 1 for cell in cells)
    return list(map(str, range(len(cells[0])))) if are_vectors else []


def _split_words(column: Column) -> dict[str, str]:
    """What yes and no mean in a column such as is_valid, or a blank in one that marks only held-out rows."""
    if match := YES_OR_NO_HEADING.fullmatch(column.plain_heading):
        yes, no = split_called(match[1]), TEST if match[1] == TRAIN else TRAIN
        return {word: yes if is_true else no for word, is_true in TRUTHS.items()}
    cells = list(map(str, column.sample))
    return {"": ""} if "" in cells and TRAIN not in map(split_called, cells) else {}


def _marked(names: Sequence[str], marks: Sequence[str]) -> tuple[str, ...] | None:
    if all(map(is_missing, marks)):
        return None
    if len(marks) != len(names):
        raise ValueError(f"has {len(marks)} one-hot values, not {len(names)}")
    for name, mark in zip(names, marks, strict=True):
        if mark.casefold() not in MARKS:
            raise ValueError(f"has {mark[:100]!r} for the class {name!r}, not 0 or 1")
    return tuple(dict.fromkeys(name for name, mark in zip(names, marks, strict=True) if MARKS[mark.casefold()]))
