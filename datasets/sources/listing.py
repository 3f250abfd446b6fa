"""What every format with named fields is read as: columns, and an entry for each image."""

import dataclasses
import math
import os
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...base.errors import UserError
from ...base.files.tables import plain_name
from ...base.files.text import trimmed
from ..images.origins import Contents, Origin, Spool, SpooledImage

SAMPLE_ROWS = 200  # The columns are chosen by this many rows from the start.
Cell = str | tuple[str, ...]
Fields = Mapping[str, Any]
ClassNames = Mapping[str, Sequence[str]]  # Of each field that holds class numbers.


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


def with_class_names(fields: Fields, class_names: ClassNames, path: str, remedy: str) -> Fields:
    def named(label: Any, names: Sequence[str]) -> Any:
        if isinstance(label, list):
            return [named(each, names) for each in label]
        if not (isinstance(label, int) or (isinstance(label, float) and label.is_integer())):
            return label
        if label >= len(names):
            raise UserError(f"{path} has the label {int(label)}, but names only {len(names):,} classes. {remedy}")
        return names[int(label)] if label >= 0 else None  # The Hub marks a hidden label with -1.

    return {**fields, **{key: named(fields[key], names) for key, names in class_names.items() if key in fields}}


def columns_of(rows: Sequence[Fields], names: ClassNames | None = None, without: Collection[str] = ()) -> list[Column]:
    """Any row may bring a field of its own, as when only held-out rows name their split."""
    headings = dict.fromkeys(heading for row in rows for heading in row if heading not in without)
    samples = {heading: [as_cell(row.get(heading)) for row in rows[:SAMPLE_ROWS]] for heading in headings}
    return [Column(n, x, samples[x], (names or {}).get(x, ()), is_numbered=False) for n, x in enumerate(headings)]


def cells_of(fields: Fields, columns: Sequence[Column]) -> list[Cell]:
    return [as_cell(fields.get(column.heading)) for column in columns]


def stored_entries(
    path: str, unit: str, columns: Sequence[Column], rows: Iterable[tuple[str, Fields]], spool: Spool, shard: Contents
) -> Iterator[Entry]:
    """For a file that holds an image in each row. Their own names are often alike or absent, so ids have a number."""
    for number, (own_name, fields) in enumerate(rows, start=1):
        name = "/".join(filter(None, (os.path.basename(path), str(number), own_name)))
        origin = SpooledImage(f"{path}, {unit} {number}", spool, shard, number - 1)
        yield Entry(number, cells_of(fields, columns), name, origin)
