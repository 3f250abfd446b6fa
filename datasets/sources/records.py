"""Reads TFRecord files that training cannot use as they are, such as those with text labels or raw pixels."""

import functools
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from ...base.errors import UserError
from ...settings.build import BuildSettings
from ..images.opening import PILLOW_ERRORS, open_image
from ..images.origins import Spool
from ..records import schema, tfrecord
from ..records.class_names import class_names_beside
from ..records.foreign import HEIGHT_KEYS, WIDTH_KEYS
from .columns import LABEL_HEADING
from .listing import Fields, Listing, as_cell, columns_of, stored_entries, with_class_names

_DEPTHS = ("depth", "channels", "image/channels", "image/depth")
_NAMES = (schema.ID_KEY, "image/filename", "file_name", "filename")
_NOT_LABELS = (*HEIGHT_KEYS, *WIDTH_KEYS, *_DEPTHS, *_NAMES, "format", "image/format", "image/colorspace")
_LONGEST_TEXT = 1000


def read_records(path: str, settings: BuildSettings, spool: Spool) -> Listing:
    key = _image_key(path, next(_examples(path), {}), settings.path_column)
    stored = class_names_beside([path]).get(path)
    rows = [_without_image(example, key) for example in _examples(path)]
    keys = {name for row in rows for name in row}
    names = {name: stored.names for name in keys if stored and LABEL_HEADING.fullmatch(name.rpartition("/")[2])}
    rows = [with_class_names(row, names, path, "Mend the labels.txt beside it.") for row in rows]
    columns = columns_of(rows, names, without=_NOT_LABELS)
    named = ((next((str(as_cell(row[name])) for name in _NAMES if name in row), ""), row) for row in rows)
    entries = stored_entries(path, "record", columns, named, spool, functools.partial(_contents, path, key))
    images_from = f"images come from {key!r}{f', class names from {stored.origin}' if stored else ''}"
    return Listing(path, columns, entries, images_from, unit="record")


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


def _without_image(example: Fields, key: str) -> Fields:
    long = [name for name, value in example.items() if isinstance(value, bytes) and len(value) > _LONGEST_TEXT]
    return {name: example[name] for name in sorted(example.keys() - {key, *long})}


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
        content = value if isinstance(value := example.get(key), bytes) else b""
        if content and (shape := _shape(example, key)) and not _is_encoded(content):
            pixels, png = np.frombuffer(content, np.uint8).reshape(shape), io.BytesIO()
            Image.fromarray(pixels[..., 0] if shape[2] == 1 else pixels).save(png, "PNG", compress_level=1)
            content = png.getvalue()
        yield content
