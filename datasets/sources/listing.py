"""What every format with named fields is read as: columns, and an entry for each image."""

import dataclasses
import itertools
import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ...base.errors import UserError
from ...base.files.tables import plain_name
from ...base.files.text import trimmed
from ..images.origins import Origin

SAMPLE_ROWS = 200  # The columns are chosen by this many rows from the start.
Cell = str | tuple[str, ...]
Fields = Mapping[str, Any]
Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Column:
    number: int  # From 0.
    heading: str
    sample: Sequence[Cell]
    class_names: Sequence[str] = ()  # If the file declares them. Its cells then hold these names.
    is_numbered: bool = True  # Fields with names have no order that a user could count.

    @property
    def plain_heading(self) -> str:
        return plain_name(self.heading)

    @property
    def as_flag(self) -> str:
        return shlex.quote(self.heading) if self.heading else str(self.number + 1)

    def __str__(self) -> str:
        shown = repr(self.heading or (self.sample[0] if self.sample else ""))
        return f"{self.number + 1} {shown}" if self.is_numbered else shown


class Entry(NamedTuple):
    number: int  # Of its line or row, from 1.
    cells: Sequence[Cell]  # One for each column.
    name: str = ""
    origin: Origin = ""
    fault: str = ""  # Completes "line 3 ...".


@dataclasses.dataclass(frozen=True)
class Listing:
    path: str
    columns: Sequence[Column]
    entries: Iterable[Entry]
    images_from: str  # For the notice about the columns.
    image_column: Column | None = None
    unit: str = "line"


class NoLabels(UserError):
    """Usual for a test set, which is then left out."""


def as_cell(value: Any) -> Cell:
    """A typed value as the text that a CSV would hold."""
    if isinstance(value, list):
        return tuple(str(as_cell(each)) for each in value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        return trimmed(value.decode(errors="backslashreplace"))
    return str(int(value)) if isinstance(value, float) and value.is_integer() else trimmed(str(value))


def flattened(fields: Fields) -> dict[str, Any]:
    """The fields of a nested object become parent.child."""
    flat = {name: value for name, value in fields.items() if not isinstance(value, dict)}
    for parent in (name for name in fields if name not in flat):
        flat |= {f"{parent}.{name}": value for name, value in fields[parent].items()}
    return flat


def columns_of(rows: Sequence[Fields]) -> list[Column]:
    """Any row may bring a field of its own, as when only held-out rows name their split."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    return [
        Column(n, heading, [as_cell(row.get(heading)) for row in rows[:SAMPLE_ROWS]], is_numbered=False)
        for n, heading in enumerate(headings)
    ]


def cells_of(fields: Fields, columns: Sequence[Column]) -> list[Cell]:
    return [as_cell(fields.get(column.heading)) for column in columns]


def with_sample(rows: Iterator[Item]) -> tuple[list[Item], Iterator[Item]]:
    """The first rows, and all rows."""
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    return sample, itertools.chain(sample, rows)
