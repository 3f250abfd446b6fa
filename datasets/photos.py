"""Finds the image files that --images names, and prepares them for a model."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from base import storage
from base.console import notice
from base.faults import Fault, listing, reason
from base.parallel import in_threads
from datasets.building.class_folders import image_files_below, is_sidecar
from datasets.building.encoding import is_usable_as_it_is
from datasets.image_files import Picture, UnreadableImage, read_picture
from datasets.preprocessing import Preprocessing


class Photo(NamedTuple):
    path: str
    problem: str = ""


def find_photos(patterns: Sequence[str]) -> list[str]:
    """Each once, in the order given. Folders are searched to any depth, as by `build`."""
    paths: list[str] = []
    for pattern in patterns:
        matches = [pattern] if os.path.exists(pattern) else _matching(pattern)
        found = [path for match in matches for path in _files(match, was_named=match == pattern)]
        if others := sorted(filter(os.path.isfile, set(matches).difference(found))):
            notice(f"left out files that are not images ({len(others):,}):{listing(others, most=5)}")
        if not found:
            raise Fault(f"--images: there is no image file in {pattern}. Give local files, folders or globs.")
        paths += found
    return list(dict.fromkeys(paths))


def prepared_batches(
    paths: Iterable[str], preprocessing: Preprocessing, batch_size: int
) -> Iterator[tuple[list[Photo], list[tf.Tensor]]]:
    """Some photos, and the host's part of preprocessing for those among them that can be read."""
    on_host = tf.function(lambda encoded: preprocessing(encoded, tf.zeros([3], tf.int32)), autograph=False)
    traced = on_host.get_concrete_function(tf.TensorSpec([], tf.string))

    def prepare(path: str) -> tuple[Photo, tf.Tensor | None]:
        try:
            with tf.device("CPU:0"):
                return Photo(path), traced(tf.constant(_as_record(read_picture(path))))
        except (UnreadableImage, tf.errors.InvalidArgumentError) as error:
            return Photo(path, reason(error)), None

    prepared = in_threads(prepare, paths)
    while some := list(itertools.islice(prepared, batch_size)):
        yield [photo for photo, _ in some], [image for _, image in some if image is not None]


def _matching(pattern: str) -> list[str]:
    with storage.failing_as(f"Cannot list {pattern}", "Check --images and your access to it."):
        return [path or "." for path in storage.matching(pattern, recursive=True)] if storage.is_local(pattern) else []


def _files(path: str, was_named: bool) -> list[str]:
    if not os.path.isdir(path):
        return [path] if was_named or not is_sidecar(Path(path)) else []
    try:
        return [str(each) for each in image_files_below(Path(path))]
    except OSError as error:
        raise Fault(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None


def _as_record(picture: Picture) -> bytes:
    """A JPEG goes through the same decoder as in training; anything else is passed on without loss."""
    if is_usable_as_it_is(picture):
        return picture.content
    picture.rgb.save(content := io.BytesIO(), "BMP")
    return content.getvalue()
