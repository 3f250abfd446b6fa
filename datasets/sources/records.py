"""Reads TFRecord files that training cannot use as they are, such as those with text labels or raw pixels."""

import dataclasses
import functools
import io
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ...base.errors import UserError
from ...settings.build import BuildSettings
from ..images.opening import PILLOW_ERRORS, open_image
from ..images.origins import Spool, SpooledImage
from ..records import schema, tfrecord
from ..records.class_names import class_names_beside
from ..records.foreign import HEIGHT_KEYS, WIDTH_KEYS
from .columns import LABEL_HEADING
from .listing import Column, Entry, Fields, Listing, as_cell, cells_of, columns_of

_DEPTHS = ("depth", "channels", "image/channels", "image/depth")
_NAMES = (schema.ID_KEY, "image/filename", "file_name", "filename")
_NOT_LABELS = (*HEIGHT_KEYS, *WIDTH_KEYS, *_DEPTHS, *_NAMES, "format", "image/format", "image/colorspace")
_LONGEST_TEXT = 1000


def read_records(path: str, settings: BuildSettings, spool: Spool) -> Listing:
    key = _image_key(path, next(_examples(path), {}), settings.path_column)
    stored = class_names_beside([path]).get(path)
    names = stored.names if stored else []
    rows = list(_without_image(path, key, names))
    columns = columns_of([{name: row[name] for name in sorted(row) if name not in _NOT_LABELS} for row in rows])
    columns = [
        dataclasses.replace(each, class_names=names) if _is_label_key(each.heading) else each for each in columns
    ]
    images_from = f"images come from {key!r}{f', class names from {stored.origin}' if stored else ''}"
    return Listing(path, columns, _entries(path, key, rows, columns, spool), images_from, unit="record")


def _entries(path: str, key: str, rows: Sequence[Fields], columns: Sequence[Column], spool: Spool) -> Iterator[Entry]:
    shard = functools.partial(_contents, path, key)
    for number, row in enumerate(rows, start=1):
        own_name = next((str(as_cell(row[name])) for name in _NAMES if name in row), "")
        name = "/".join(filter(None, (os.path.basename(path), str(number), own_name)))
        origin = SpooledImage(f"{path}, record {number}", spool, shard, number - 1)
        yield Entry(number, cells_of(row, columns), name, origin)


def _examples(path: str) -> Iterator[dict[str, Any]]:
    """A feature with one value is that value, and any other a list."""
    number = 1
    try:
        for frame in tfrecord.frames(tfrecord.plain_chunks(path, tfrecord.container_of(path))):
            features = schema.features_of(frame).items()
            lists = {key: getattr(each, each.WhichOneof("kind") or "bytes_list").value[:] for key, each in features}
            yield {key: values[0] if len(values) == 1 else values for key, values in lists.items()}
            number += 1
    except tfrecord.BrokenShard as error:
        raise UserError(f"The shard {path} {error} at record {number}. Copy it again.") from None
    except schema.BadRecord as error:
        raise UserError(f"Record {number} of {path} {error}. Copy or write the file again.") from None


def _without_image(path: str, key: str, names: Sequence[str]) -> Iterator[Fields]:
    for example in _examples(path):
        yield {
            name: _named(value, names, path) if names and _is_label_key(name) else value
            for name, value in example.items()
            if name != key and not (isinstance(value, bytes) and len(value) > _LONGEST_TEXT)
        }


def _is_label_key(key: str) -> bool:
    return bool(LABEL_HEADING.fullmatch(key.rpartition("/")[2]))


def _named(label: Any, names: Sequence[str], path: str) -> Any:
    if isinstance(label, list):
        return [_named(each, names, path) for each in label]
    if isinstance(label, int) and label >= len(names):
        raise UserError(
            f"{path} has the label {label}, but the labels.txt beside it ends at {len(names) - 1}. Mend it."
        )
    return (names[label] if label >= 0 else None) if isinstance(label, int) else label


def _image_key(path: str, first: Fields, asked: str) -> str:
    keys = [key for key, value in sorted(first.items()) if isinstance(value, bytes)]
    if asked:
        found = [key for key in keys if key == asked]
    else:
        found = [key for key in keys if _is_encoded(first[key])] or [key for key in keys if _shape(first, key)]
        found = [schema.IMAGE_KEY] if schema.IMAGE_KEY in found else found
    if len(found) != 1:
        raise UserError(
            f"{path}: it is not clear which key holds the image. The keys are {', '.join(sorted(first))}. Choose with "
            "--path_column. It must hold an image file, or one byte a value beside the keys height and width."
        )
    return found[0]


def _is_encoded(content: bytes) -> bool:
    try:
        open_image(content)
    except Image.DecompressionBombError:
        return True
    except PILLOW_ERRORS:
        return False
    return True


def _shape(example: Fields, key: str) -> tuple[int, int, int] | None:
    """If the feature has the size of raw pixels."""
    height, width, depth = (
        next((example[name] for name in names if isinstance(example.get(name), int)), 0)
        for names in (HEIGHT_KEYS, WIDTH_KEYS, _DEPTHS)
    )
    depths = (depth,) if depth else (1, 3)  # Four bytes a pixel might be a float.
    fitting = (each for each in depths if 0 < each <= 4 and height * width * each == len(example[key]))
    return next(((height, width, each) for each in fitting if height > 0 and width > 0), None)


def _contents(path: str, key: str) -> Iterator[bytes]:
    for example in _examples(path):
        if not isinstance(content := example.get(key), bytes):
            yield b""
        elif (shape := _shape(example, key)) and not _is_encoded(content):
            pixels = np.frombuffer(content, np.uint8).reshape(shape)
            Image.fromarray(pixels[..., 0] if shape[2] == 1 else pixels).save(
                png := io.BytesIO(), "PNG", compress_level=1
            )
            yield png.getvalue()
        else:
            yield content
