"""Reads Parquet files that hold images, as those on the Hugging Face Hub do, or that list their paths."""

import collections
import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...base.errors import UserError, reason
from ...base.files.text import normalized
from ...settings.build import BuildSettings
from ..images.origins import Spool, SpooledImage
from .image_paths import PATH_HEADING, list_paths
from .listing import Column, Entry, Fields, Listing, cells_of, columns_of, flattened, with_sample

_IMAGES_AT_ONCE, _LABELS_AT_ONCE = 8, 1024
_BUFFER_BYTES = 2**20  # Without a buffer, pyarrow reads a row group whole.


def read_parquet(path: str, settings: BuildSettings, spool: Spool) -> Listing:
    with _opened(path) as file:
        schema, total = file.schema_arrow, file.metadata.num_rows
    if not total:
        raise UserError(f"{path} has no rows. Leave it out of --source.")
    names = _class_names(schema)
    holders = [field for field in schema if _holds_bytes(field.type)]
    wanted = [field.name for field in schema if _is_plain(field.type)]
    image = _image_field(path, holders, wanted, settings.path_column)
    path_field = f"{image.name}.path" if image and _has_child(image.type, "path") else ""
    rows = _rows(path, wanted + [path_field] * bool(path_field), names, total)
    if image and (not path_field or next(_contents(path, image))):
        file_listing = _list_stored(path, rows, image, path_field, spool)
    else:
        flags = dataclasses.replace(settings, path_column=path_field or settings.path_column)
        file_listing = list_paths(path, enumerate(rows, start=1), "row", flags)
    columns = [dataclasses.replace(each, class_names=names.get(each.heading, ())) for each in file_listing.columns]
    return dataclasses.replace(file_listing, columns=columns)


def _list_stored(path: str, rows: Iterator[Fields], image: pa.Field, path_field: str, spool: Spool) -> Listing:
    sample, rows = with_sample(rows)
    columns = columns_of(
        [{name: value for name, value in row.items() if name not in (path_field, image.name)} for row in sample]
    )
    entries = _entries(path, rows, columns, image, path_field, spool)
    return Listing(path, columns, entries, f"images come from column {image.name!r}", unit="row")


def _entries(
    path: str, rows: Iterator[Fields], columns: Sequence[Column], image: pa.Field, path_field: str, spool: Spool
) -> Iterator[Entry]:
    shard = functools.partial(_contents, path, image)
    for number, row in enumerate(rows, start=1):
        # The number makes the name unique, as the paths within a file are often alike or absent.
        parts = (os.path.basename(path), str(number), os.path.basename(row.get(path_field) or ""))
        origin = SpooledImage(f"{path}, row {number}", spool, shard, number - 1)
        yield Entry(number, cells_of(row, columns), "/".join(filter(None, parts)), origin)


def _image_field(path: str, holders: Sequence[pa.Field], others: Sequence[str], asked: str) -> pa.Field | None:
    if asked:
        if (named := next((field for field in holders if field.name == asked), None)) or asked in others or not holders:
            return named
    elif len(holders) < 2:
        return next(iter(holders), None)
    elif len(headed := [field for field in holders if PATH_HEADING.fullmatch(field.name.casefold())]) == 1:
        return headed[0]
    flags = " or ".join(f"--path_column={field.name}" for field in holders)
    raise UserError(f"{path}: it is not clear which column holds the images. Choose with {flags}.")


def _rows(path: str, wanted: list[str], names: dict[str, list[str]], total: int) -> Iterator[Fields]:
    """Reads none of the images."""
    if not wanted:
        yield from [{}] * total
        return
    with _opened(path) as file:
        for batch in file.iter_batches(_LABELS_AT_ONCE, columns=wanted, use_threads=False):
            for row in pa.table([*map(_without_times, batch.columns)], batch.schema.names).to_pylist():
                yield flattened(row) | {key: _named(row[key], names[key], path) for key in names if key in row}


def _without_times(column: pa.Array) -> pa.Array:
    """As text, since Python's dates end with the year 9999."""
    if pa.types.is_struct(column.type):
        return pa.StructArray.from_arrays([*map(_without_times, column.flatten())], [x.name for x in column.type])
    return column.cast(pa.string()) if pa.types.is_temporal(column.type) else column


def _named(label: Any, names: Sequence[str], path: str) -> Any:
    if isinstance(label, list):
        return [_named(each, names, path) for each in label]
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    if not isinstance(label, int):
        return label
    if label >= len(names):
        raise UserError(f"{path} has the label {label}, but names only {len(names):,} classes. Export it again.")
    return names[label] if label >= 0 else None  # The Hub marks a hidden label with -1.


def _contents(path: str, image: pa.Field) -> Iterator[bytes]:
    is_struct = pa.types.is_struct(image.type)
    with _opened(path) as file:
        wanted = [f"{image.name}.bytes" if is_struct else image.name]
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(_IMAGES_AT_ONCE, [group], wanted, use_threads=False):
                for value in batch.column(0).to_pylist():
                    yield (value["bytes"] if is_struct and value else value) or b""


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    try:
        with (
            open(path, "rb") as raw,
            pq.ParquetFile(raw, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True) as file,
        ):
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{path} cannot be read as Parquet ({reason(error)}). Download it again.") from None


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Of each column that the Hub's `datasets` library declares as a ClassLabel, or as a list of them."""
    found = {}
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # Then the numbers are the names.
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                found[column] = _distinct([" ".join(normalized(str(name)).split()) for name in feature["names"]])
    return found


def _distinct(names: Sequence[str]) -> list[str]:
    """Two classes may share a name, as the bird and the machine called crane do."""
    counts = collections.Counter(names)
    return [name if name and counts[name] == 1 else f"{name} ({n})".lstrip() for n, name in enumerate(names)]


def _holds_bytes(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return "binary" in str(kind).partition("<")[0] or _has_child(kind, "bytes")


def _has_child(kind: pa.DataType, name: str) -> bool:
    return pa.types.is_struct(kind) and kind.get_field_index(name) >= 0


def _is_plain(kind: pa.DataType) -> bool:
    """Whether a column could hold labels, splits or groups."""
    return not _holds_bytes(kind) and all(_is_plain(kind.field(n).type) for n in range(kind.num_fields))
