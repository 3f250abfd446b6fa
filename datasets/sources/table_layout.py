"""Works out a table's separator, where its data begins, and which columns hold the path and the label."""

import dataclasses
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence

from ...base.console import notice
from ...base.errors import UserError
from ...base.files.tables import SEPARATORS, Row, Table, plain_name
from ...settings.build import BuildSettings
from .source import is_number

_SAMPLE_ROWS = 200
_PATH_HEADING = re.compile(r"(relative|rel|full)?(image|img|photo|picture)?(file)?(path|name)?s?")
_LABEL_HEADING = re.compile(r"(image|img)?(label|class|category|target|species|landmark|tag)(e?s|name|id|index|idx)?")
_IMAGE_NAME = re.compile(r".*\.(jpe?g|jfif|png|webp|bmp|gif|tiff?|avif|heic|p[bgp]m)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Layout:
    separator: str
    header: Row | None
    first_line: int
    width: int
    path_column: int
    label_column: int


def find_file(folder: str, cell: str) -> str | None:
    """The name that a cell stands for on this system. It may have been written on Windows or macOS."""
    spellings = (unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD"))
    names = map(os.path.expanduser, itertools.chain([cell], spellings))
    return next((name for name in names if os.path.isfile(os.path.join(folder, name))), None)


def is_path(folder: str, cell: str) -> bool:
    return bool(_IMAGE_NAME.fullmatch(cell) or find_file(folder, cell))


def find_layout(table: Table, folder: str, settings: BuildSettings) -> Layout:
    guesses = [_Guess(table, separator, folder, settings) for separator in SEPARATORS]
    best = max(guesses, key=lambda guess: guess.evidence)
    best.refuse_open_quotes()
    if not any(best.evidence):
        raise UserError(
            f"{table.path} has no rows of an image's path and its label. --source takes such a CSV, "
            "a folder with one folder of images per class, or an IDX images file."
        )
    return best.layout()


class _Guess:
    """The start of the table, as one separator makes it look."""

    def __init__(self, table: Table, separator: str, folder: str, settings: BuildSettings) -> None:
        self._table, self._path, self._separator = table, table.path, separator
        self._folder, self._settings, self._is_path = folder, settings, functools.partial(is_path, folder)
        self._rows = list(itertools.islice(table.rows(separator), _SAMPLE_ROWS))
        rows = [row for row in self._rows if sum(map(bool, row.cells)) > 1]
        data = [row for row in rows if any(map(self._is_path, row.cells))]
        above = [row for row in rows if not data or row.line < data[0].line]
        # Take the last row that looks like a header, since a title above it may hold the same words.
        self._header = next((row for row in reversed(above) if self._is_header(row)), None)
        if not self._header and data and above and len(above[-1].cells) >= len(data[0].cells):
            self._header = above[-1]
        self._data = data or [row for row in rows if self._header and row.line > self._header.line]
        existing = sum(any(find_file(folder, cell) for cell in row.cells) for row in data)
        self.evidence = (existing, bool(self._header and self._is_header(self._header)), len(data))

    def refuse_open_quotes(self) -> None:
        for row in self._rows:
            self._table.refuse_open_quote(row, self._separator, self._is_path)

    def layout(self) -> Layout:
        if not self._data:
            raise UserError(f"{self._path} has a header but no rows. List one image and its label a row.")
        path_column = self._path_column()
        label_column = self._label_column(path_column)
        first_line = self._header.line + 1 if self._header else self._data[0].line
        if self._header and not self._is_header(self._header):
            notice(f"{self._path}, line {self._header.line}, is taken for the header: {self._columns()}.")
        elif not self._header:
            # Only a title may be passed over; a row with a path has lost its label.
            first_line = next(row.line for row in self._rows if any(map(self._is_path, row.cells)))
        width = len(self._header.cells) if self._header else min(len(row.cells) for row in self._data)
        width = max(width, path_column + 1, label_column + 1)
        self._note_columns(path_column, label_column, width)
        return Layout(self._separator, self._header, first_line, width, path_column, label_column)

    def _note_columns(self, path: int, label: int, width: int) -> None:
        used = f"paths come from column {self._column(path)}, and labels from column {self._column(label)}."
        if others := ", ".join(self._column(n) for n in range(width) if n not in (path, label)):
            used += f" Not used: {others}. Choose otherwise with --path_column or --label_column."
        notice(f"{self._path}: {used}")

    def _path_column(self) -> int:
        if self._settings.path_column:
            return self._named_column("path_column")
        width = max(len(row.cells) for row in self._data)
        existing = [sum(bool(find_file(self._folder, cell)) for cell in self._cells(n)) for n in range(width)]
        looks = existing if any(existing) else [sum(map(self._is_path, self._cells(n))) for n in range(width)]
        candidates = [column for column in range(width) if looks[column] * 2 > max(looks)] or list(range(width))
        return self._only(candidates, _PATH_HEADING, "path")

    def _label_column(self, path_column: int) -> int:
        if self._settings.label_column:
            return self._named_column("label_column")
        width = len(self._header.cells) if self._header else min(len(row.cells) for row in self._data)
        candidates = [n for n in range(width) if n != path_column and (any(self._cells(n)) or self._heading(n))]
        return self._only(candidates, _LABEL_HEADING, "label")

    def _only(self, candidates: Sequence[int], heading: re.Pattern[str], what: str) -> int:
        if len(candidates) > 1:
            candidates = [n for n in candidates if self._heading(n) and heading.fullmatch(self._heading(n))]
        if len(candidates) != 1:
            raise UserError(
                f"{self._path}: it is not clear which column holds the {what}. The columns are {self._columns()}. "
                f"Choose with --{what}_column, by name or number."
            )
        return candidates[0]

    def _named_column(self, flag: str) -> int:
        asked = getattr(self._settings, flag)
        width = max(len(row.cells) for row in self._data)
        if matches := [column for column in range(width) if self._heading(column) == plain_name(asked) != ""]:
            return matches[0]
        if is_number(asked) and 1 <= int(asked) <= width:
            return int(asked) - 1
        raise UserError(f"--{flag}={asked} is no column of {self._path}, whose columns are {self._columns()}.")

    def _is_header(self, row: Row) -> bool:
        names = set(map(plain_name, row.cells)) - {""}
        asked = {plain_name(self._settings.path_column), plain_name(self._settings.label_column)}
        is_known = any(map(_PATH_HEADING.fullmatch, names)) and any(map(_LABEL_HEADING.fullmatch, names))
        return is_known or any(not is_number(name) for name in names & asked)

    def _heading(self, column: int) -> str:
        return plain_name(self._header.cells[column]) if self._header and column < len(self._header.cells) else ""

    def _cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self._data if column < len(row.cells)]

    def _column(self, column: int) -> str:
        """Its number, with its heading or else its first cell."""
        cells = (self._header or self._data[0]).cells
        return f"{column + 1} {cells[column] if column < len(cells) else ''!r}"

    def _columns(self) -> str:
        return ", ".join(map(self._column, range(len((self._header or self._data[0]).cells))))
