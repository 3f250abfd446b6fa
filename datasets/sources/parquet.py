"""Reads Parquet files that hold images, as those on the Hugging Face Hub do, or that list their paths."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from ...base.errors import UserError, reason
from ...base.files.text import normalized
from ...settings.build import BuildSettings
from ..images.origins import Spool
from .image_paths import PATH_HEADING, list_paths
from .listing import SAMPLE_ROWS, ClassNames, Fields, Listing, columns_of, flattened, stored_entries, with_class_names

_IMAGES_AT_ONCE, _LABELS_AT_ONCE = 8, 1024
_BUFFER_BYTES = 2**20  # Without a buffer, pyarrow reads a row group whole.


def read_parquet(path: str, settings: BuildSettings, spool: Spool) -> Listing:
    with _opened(path) as file:
        schema = file.schema_arrow
        if not file.metadata.num_rows:
            raise UserError(f"{path} has no rows. Leave it out of --source.")
    names = _class_names(schema)
    holders = [field for field in schema if _holds_bytes(field.type)]
    wanted = [field.name for field in schema if _is_plain(field.type)]
    image = _image_field(path, holders, wanted, settings.path_column)
    path_field = f"{image.name}.path" if image and _has_child(image.type, "path") else ""
    rows = functools.partial(_rows, path, wanted + [path_field] * bool(path_field), names)
    sample = list(itertools.islice(rows(), SAMPLE_ROWS))
    if not image or (path_field and not next(_contents(path, image))):
        flags = dataclasses.replace(settings, path_column=path_field or settings.path_column)
        return list_paths(path, columns_of(sample, names), enumerate(rows(), start=1), "row", flags)
    columns = columns_of(sample, names, without=(path_field, image.name))
    named = ((os.path.basename(row.get(path_field) or ""), row) for row in rows())
    entries = stored_entries(path, "row", columns, named, spool, functools.partial(_contents, path, image))
    return Listing(path, columns, entries, f"images come from column {image.name!r}", unit="row")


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


def _rows(path: str, wanted: list[str], names: ClassNames) -> Iterator[Fields]:
    """Reads none of the images."""
    with _opened(path) as file:
        for batch in file.iter_batches(_LABELS_AT_ONCE, columns=wanted, use_threads=False):
            for row in pa.table([*map(_without_times, batch.columns)], batch.schema.names).to_pylist():
                yield with_class_names(flattened(row), names, path, "Export it again.")


def _without_times(column: pa.Array) -> pa.Array:
    """As text, since Python's dates end with the year 9999."""
    if pa.types.is_struct(column.type):
        return pa.StructArray.from_arrays([*map(_without_times, column.flatten())], [x.name for x in column.type])
    return column.cast(pa.string()) if pa.types.is_temporal(column.type) else column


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
