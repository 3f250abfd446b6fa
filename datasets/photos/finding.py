"""Finds the image files that --images names, or that a program gives."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...base.console import counted, notice
from ...base.errors import UsageError, UserError, listing
from ...base.files import storage
from ..sources.class_folders import image_files_below, is_sidecar
from .photo import Photo


def raise_unreadable(photos: Sequence[Photo], problems: Mapping[int, str], outcome: str) -> None:
    """The keys of `problems` are positions in `photos`."""
    if lines := [f"{photos[number].name or f'image {number}'}: {problem}" for number, problem in problems.items()]:
        raise UserError(f"{counted(len(lines), 'image')} got no {outcome}. Mend or remove:{listing(lines, 100)}")


def find_photos(patterns: Sequence[str], flag: str = "images") -> list[Photo]:
    """Each once, in the order given. Folders are searched to any depth, as by `build`."""
    paths: list[str] = []
    for pattern in patterns:
        if "\0" in pattern:
            raise UserError(
                f"--{flag}: {pattern!r} is no path, as it holds a zero byte. Give a file's content as bytes."
            )
        matches = [pattern] if os.path.exists(pattern) else _matching(pattern)
        found = [path for match in matches for path in _files(match, was_named=match == pattern)]
        if others := sorted(filter(os.path.isfile, set(matches).difference(found))):
            notice(f"left out files that are not images ({len(others):,}):{listing(others, most=5)}")
        if not found:
            problem = f"there is no image file in {pattern}" if matches else f"no file or folder matches {pattern}"
            raise UserError(f"--{flag}: {problem}. Give local files, folders or globs.")
        paths += found
    return list(map(Photo.of, dict.fromkeys(paths)))


def as_photos(images: Any) -> list[Photo]:
    """One image or several, from Python. A folder or a glob stands for its photos, and repeats are kept."""
    if isinstance(images, io.IOBase):  # Iterating would give its lines.
        raise UsageError("An open file is no image. Give its path, or the bytes from its `read()`.")
    is_one = isinstance(images, str | os.PathLike | bytes | Image.Image) or getattr(images, "ndim", 4) < 4
    inputs: list[Photo] = []
    for image in [images] if is_one or not isinstance(images, Iterable) else images:
        if isinstance(image, str | os.PathLike):
            inputs += find_photos([os.path.expanduser(image)])
        elif isinstance(image, bytes | Image.Image):
            inputs.append(Photo.of(image))
        elif hasattr(image, "__array__"):
            inputs.append(Photo.of(np.asarray(image)))
        else:
            raise UsageError(f"An image must be a path, bytes, a Pillow image or an array, not {type(image).__name__}.")
    return inputs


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
