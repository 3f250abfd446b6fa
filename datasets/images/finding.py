"""Finds the image files that --images names, and prepares them for a model."""

import io
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from ...base.console import counted, notice
from ...base.errors import UsageError, UserError, listing, reason
from ...base.files import storage
from ..building.encoding import is_usable_as_it_is
from ..preprocessing.chain import Preprocessing
from ..sources.class_folders import image_files_below, is_sidecar
from .deep_pixels import Levels
from .origins import Origin
from .reading import ImageInput, Picture, UnreadableImage, read_picture


def path_of(image: ImageInput) -> str | None:
    return image if isinstance(image, str) else None


def raise_unreadable(images: Sequence[ImageInput], problems: Mapping[int, str], outcome: str) -> None:
    """The keys of `problems` are positions in `images`."""
    if lines := [f"{path_of(images[number]) or f'image {number}'}: {problem}" for number, problem in problems.items()]:
        raise UserError(f"{counted(len(lines), 'image')} got no {outcome}. Mend or remove:{listing(lines, 100)}")


def find_photos(patterns: Sequence[str], flag: str = "images") -> list[str]:
    """The paths of the photos, each once, in the order given. Folders are searched to any depth, as by `build`."""
    paths: list[str] = []
    for pattern in patterns:
        matches = [pattern] if os.path.exists(pattern) else _matching(pattern)
        found = [path for match in matches for path in _files(match, was_named=match == pattern)]
        if others := sorted(filter(os.path.isfile, set(matches).difference(found))):
            notice(f"left out files that are not images ({len(others):,}):{listing(others, most=5)}")
        if not found:
            problem = f"there is no image file in {pattern}" if matches else f"no file or folder matches {pattern}"
            raise UserError(f"--{flag}: {problem}. Give local files, folders or globs.")
        paths += found
    return list(dict.fromkeys(paths))


def as_inputs(images: Any) -> list[ImageInput]:
    """One image or several, from Python. A folder or a glob stands for its photos, and repeats are kept."""
    if isinstance(images, io.IOBase):  # Iterating would give its lines.
        raise UsageError("An open file is no image. Give its path, or the bytes from its `read()`.")
    is_one = isinstance(images, str | os.PathLike | bytes | Image.Image) or getattr(images, "ndim", 4) < 4
    inputs: list[ImageInput] = []
    for image in [images] if is_one or not isinstance(images, Iterable) else images:
        if isinstance(image, str | os.PathLike):
            inputs += find_photos([os.path.expanduser(image)])
        elif isinstance(image, bytes | Image.Image):
            inputs.append(image)
        elif hasattr(image, "__array__"):
            inputs.append(np.asarray(image))
        else:
            raise UsageError(f"An image must be a path, bytes, a Pillow image or an array, not {type(image).__name__}.")
    return inputs


def picture_reader(white_level: float) -> Callable[[ImageInput | Origin], Picture]:
    """Reads a model's images, and warns of the first that comes out nearly black or loses its highlights."""
    poor_fits = itertools.count()

    def read(image: ImageInput | Origin) -> Picture:
        picture = read_picture(image, white_level)
        if picture.levels and picture.levels.is_poor_fit and next(poor_fits) == 0:
            _note_poor_fit(image if isinstance(image, str) else "an image", picture.levels)
        return picture

    return read


def host_preprocessor(preprocessing: Preprocessing, white_level: float) -> Callable[[ImageInput], tf.Tensor | str]:
    """Gives the host's part of preprocessing for an image, or the reason why it cannot be read."""
    on_host = tf.function(lambda encoded: preprocessing(encoded, tf.zeros([3], tf.int32)), autograph=False)
    traced = on_host.get_concrete_function(tf.TensorSpec([], tf.string))
    read = picture_reader(white_level)

    def prepare(image: ImageInput) -> tf.Tensor | str:
        try:
            picture = read(image)
            with tf.device("CPU:0"):
                return traced(tf.constant(_as_record(picture)))
        except (UnreadableImage, tf.errors.InvalidArgumentError) as error:
            return reason(error)

    return prepare


def _note_poor_fit(place: str, levels: Levels) -> None:
    notice(
        f"{place} has values up to {levels.peak:g}, but {levels.white:g} is taken for white, and others may be like "
        "it. Give the --white_level that the model's records were built with. An index keeps its first one."
    )


def _matching(pattern: str) -> list[str]:
    with storage.failing_as(f"Cannot list {pattern}", "Check --images and your access to it."):
        return [path or "." for path in storage.matching(pattern, recursive=True)] if storage.is_local(pattern) else []


def _files(path: str, was_named: bool) -> list[str]:
    if not os.path.isdir(path):
        return [path] if was_named or not is_sidecar(Path(path)) else []
    try:
        return [str(each) for each in image_files_below(Path(path))]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None


def _as_record(picture: Picture) -> bytes:
    """A JPEG goes through the same decoder as in training; anything else is passed on without loss."""
    if is_usable_as_it_is(picture):
        return picture.content
    picture.rgb.save(content := io.BytesIO(), "BMP")
    return content.getvalue()
