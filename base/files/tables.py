"""Reads the rows of a CSV file, however a spreadsheet or a script saved it, and writes tables for spreadsheets."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..console import counted, notice, ranges
from ..errors import UserError, listing
from .text import SAVE_AS_UTF8, find_encoding, trimmed

SEPARATORS = (",", ";", "\t", "|", " ")
NAME_THE_ENCODING = f"{SAVE_AS_UTF8}, or name its encoding with --csv_encoding"
_ROWS_SHOWN = 10


class Row(NamedTuple):
    line: int
    cells: list[str]  # Trimmed, and without the empty ones at the end.


class Table:
    def __init__(self, path: str, encoding: str = "", remedy: str = SAVE_AS_UTF8) -> None:
        """`remedy` is what the command's user can do about a wrong encoding."""
        self.path, self._remedy = path, remedy
        with open(path, "rb") as file:
            self._encoding = encoding or find_encoding(file, path, remedy)

    def lines(self) -> Iterator[str]:
        try:
            with open(self.path, encoding=self._encoding, newline="") as file:
                yield from (line.lstrip("\ufeff") for line in file)
        except UnicodeError:
            raise UserError(f"{self.path} is not {self._encoding} text. To read it, {self._remedy}.") from None

    def rows(self, separator: str) -> Iterator[Row]:
        """The rows that are not blank."""
        line, reader = 1, csv.reader(self.lines(), delimiter=separator, skipinitialspace=True)
        try:
            for raw in reader:
                cells = [trimmed(cell) for cell in raw]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{self.path}, line {line}, cannot be read: {error}. Is a quotation mark left open?"
            ) from None

    def refuse_open_quote(self, row: Row, separator: str, is_data: Callable[[str], bool] = bool) -> None:
        """A quoted note may span lines, but none of them may look like a row: several cells, one of them data."""
        for text in (text for cell in row.cells if "\n" in cell or "\r" in cell for text in cell.splitlines()):
            if separator in text and any(is_data(cell.strip(' "')) for cell in text.split(separator)):
                raise UserError(
                    f"{self.path}, line {row.line}, has a quotation mark left open, which swallows {text[:100]!r}. "
                    "Close or remove it."
                )


def note_rows(path: str, what: str, rows: Sequence[Row]) -> None:
    """Prints a notice with the first few rows and the line numbers of all."""
    shown = [f"line {row.line}: {', '.join(row.cells)[:100]}" for row in rows[:_ROWS_SHOWN]]
    if rest := [row.line for row in rows[_ROWS_SHOWN:]]:
        shown.append(f"and at {ranges(rest)}")
    if rows:
        notice(f"{path}: {what} ({counted(len(rows), 'row')}):{listing(shown)}")


def plain_name(heading: str) -> str:
    """Makes one name of Image Path, image_path and imagePath."""
    return re.sub(r"[\W_]", "", heading.casefold())


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts with one of these characters as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """A table whose text stays text in a spreadsheet."""
    cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text := io.StringIO()).writerows(cells)
    return text.getvalue().encode(errors="backslashreplace")
