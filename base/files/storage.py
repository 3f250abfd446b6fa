"""Files, local or on any file system that `tf.io.gfile` knows.

A path is never a pattern here, and only "no such file" counts as absent: every other failure is raised.
"""

import contextlib
import itertools
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from ..errors import UserError, reason
from ..parallel import in_threads
from . import paths

FILE_ERRORS = (OSError, tf.errors.OpError)
ABSENT = (FileNotFoundError, NotADirectoryError, tf.errors.NotFoundError)
TEMPORARY_NAME = re.compile(r"\.writing-[0-9a-f]{32}")
LOOKUP_THREADS = 32  # For questions about many files. They mostly wait for a bucket.
_CHUNK_BYTES, _CHUNK_THREADS = 2**21, 16


def is_local(path: str) -> bool:
    """Every access asks this first, so it also refuses a path that no file system serves."""
    scheme, is_url, _ = path.partition("://")
    if is_url and scheme not in (known := tf.io.gfile.get_registered_schemes()):
        raise UserError(
            f"Cannot use {path}: this TensorFlow has no {scheme}:// file system, only "
            f"{', '.join(f'{each}://' for each in sorted(known) if each)}. "
            "Mount the storage as a folder and give that path, or copy the files to a disk or to gs://."
        )
    return not is_url


def exists(path: str) -> bool:
    return _is_folder_or_none(path) is not None


def is_folder(path: str) -> bool:
    return bool(_is_folder_or_none(path))


def _is_folder_or_none(path: str) -> bool | None:
    """`os.path` and `gfile.isdir` would take an outage for an absence."""
    try:
        return stat.S_ISDIR(os.stat(path).st_mode) if is_local(path) else tf.io.gfile.stat(path).is_directory
    except ABSENT:
        return None


def list_names(folder: str) -> list[str]:
    """The sorted names in a folder; none if it does not exist."""
    if not is_folder(folder):
        return []
    return sorted(os.listdir(folder) if is_local(folder) else (n.rstrip("/") for n in tf.io.gfile.listdir(folder)))


def files_below(folder: str) -> Iterator[str]:
    """At any depth, relative to the folder."""
    for name in list_names(folder):
        path = os.path.join(folder, name)
        yield from (f"{name}/{inner}" for inner in files_below(path)) if is_folder(path) else [name]


def open_file(path: str, mode: str = "rb") -> Any:
    return open(path, mode) if is_local(path) else tf.io.gfile.GFile(path, mode)


def read_bytes(path: str, most: int = -1) -> bytes:
    if most < 0 and not is_local(path):
        return b"".join(read_chunks(path))
    return _read_at(path, 0, most)


def read_chunks(path: str) -> Iterator[bytes]:
    """A whole file. gfile waits for a request every 512 KiB, so several threads read a remote one."""
    if is_local(path):
        with open_file(path) as file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
    else:
        starts = range(0, tf.io.gfile.stat(path).length or 1, _CHUNK_BYTES)
        yield from filter(None, in_threads(lambda start: _read_at(path, start, _CHUNK_BYTES), starts, _CHUNK_THREADS))


def _read_at(path: str, start: int, most: int) -> bytes:
    with open_file(path) as file:
        if start:  # A pipe cannot seek.
            file.seek(start)
        return file.read(most)


def make_folder(path: str) -> None:
    if is_local(path):
        os.makedirs(path or ".", exist_ok=True)
    else:
        tf.io.gfile.makedirs(path)


@contextlib.contextmanager
def folder_unless_unused(path: str) -> Iterator[None]:
    """Makes the folder, and removes it afterwards if it was new and is still empty."""
    is_new = not exists(path)
    make_folder(path)
    try:
        yield
    finally:
        with contextlib.suppress(*FILE_ERRORS):
            if is_new and not list_names(path):
                (os.rmdir if is_local(path) else remove)(path)


def rename(source: str, target: str) -> None:
    """Replaces a file, or an empty folder, at the target."""
    if is_local(source):
        os.replace(source, target)
    else:
        tf.io.gfile.rename(source, target, overwrite=True)


def copy(source: str, target: str) -> None:
    chunks = read_chunks(source)
    first = next(chunks, b"")  # A source that cannot be read must not cost the target.
    with open_file(target, "wb") as duplicate:
        for chunk in itertools.chain([first], chunks):
            duplicate.write(chunk)


def remove(path: str) -> None:
    """Removes a file, or a folder with all that it holds, if it is there."""
    with contextlib.suppress(*ABSENT):
        if not is_local(path):
            (tf.io.gfile.rmtree if is_folder(path) else tf.io.gfile.remove)(path)
        else:
            (shutil.rmtree if is_folder(path) and not os.path.islink(path) else os.remove)(path)


def discard(path: str) -> None:
    """Like `remove`, but ignores errors. For temporary files."""
    with contextlib.suppress(*FILE_ERRORS):
        remove(path)


@contextlib.contextmanager
def temporary_path(folder: str) -> Iterator[str]:
    """An unused name in the folder. Whatever has that name afterwards is discarded."""
    path = os.path.join(folder, f".writing-{uuid.uuid4().hex}")
    try:
        yield path
    finally:
        discard(path)


def discard_temporaries(folder: str) -> None:
    """Removes the temporary files that a killed process left. The caller must hold the folder's lock."""
    for name in filter(TEMPORARY_NAME.fullmatch, list_names(folder)):
        discard(os.path.join(folder, name))


def publish(staged: str, path: str) -> None:
    """Puts a finished file or folder in place. A reader, or a crash, sees the old one or the new, and never a mix."""
    for each in [os.path.join(staged, name) for name in files_below(staged)] if is_folder(staged) else [staged]:
        flush_to_disk(each)
    rename(staged, path)


@contextlib.contextmanager
def publishing(path: str) -> Iterator[str]:
    """Gives a place to write to, which is published unless the block fails."""
    with temporary_path(os.path.dirname(path)) as staged:
        yield staged
        publish(staged, path)


def write_atomically(path: str, content: bytes) -> None:
    with publishing(path) as staged, open_file(staged, "wb") as file:
        file.write(content)


def flush_to_disk(path: str) -> None:
    """Makes a local file, or the names in a folder, survive a power cut. A bucket has a file once it is closed."""
    if is_local(path):
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def cache_folder(name: str) -> str:
    """The path of a folder in evenstep's cache."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("EVENSTEP_CACHE_DIR") or os.path.join(home, "evenstep"), name)


@contextlib.contextmanager
def failing_as(what: str, remedy: str) -> Iterator[None]:
    """Turns a file system's error into a UserError."""
    try:
        yield
    except FILE_ERRORS as error:
        raise UserError(f"{what}: {reason(error)}. {remedy}") from None


def matching(pattern: str, recursive: bool = False) -> list[str]:
    """What a glob matches, on any file system."""
    return paths.matching(pattern, recursive, exists, list_names)
