"""Where an image's bytes lie if they are not simply a file: within an archive, or set aside in a temporary file."""

import abc
import array
import dataclasses
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np
from PIL import Image

from ...base.errors import UserError, reason

_ON_DISK = "/var/tmp"  # Many systems keep /tmp in memory.
Contents = Callable[[], Iterator[bytes]]  # Gives the images of one shard, in order.


class Spool:
    """Gives any image of shards that can be read only in order, by copying a shard's images when one is first wanted.

    Its file has no name, so even a killed process leaves nothing behind.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bounds: dict[Contents, array.array[int]] = {}
        self._file: BinaryIO | None = None

    def read(self, shard: Contents, number: int) -> bytes:
        if shard not in self._bounds:
            with self._lock:
                if shard not in self._bounds:
                    self._bounds[shard] = self._copy(shard)
        start, end = self._bounds[shard][number : number + 2]
        assert self._file
        return os.pread(self._file.fileno(), end - start, start)  # Threads share no position.

    def _copy(self, shard: Contents) -> "array.array[int]":
        is_usable = "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK)
        folder = _ON_DISK if is_usable else tempfile.gettempdir()
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                weakref.finalize(self, self._file.raw.close)
            bounds = array.array("q", [self._file.tell()])
            for content in shard():
                bounds.append(bounds[-1] + self._file.write(content))
            self._file.flush()
        except OSError as error:
            raise UserError(
                f"Cannot set the source's images aside in {folder}: {reason(error)}. "
                "Name a folder with room for all of them in the environment variable TMPDIR."
            ) from None
        return bounds


@dataclasses.dataclass(frozen=True, slots=True)
class StoredImage(abc.ABC):
    place: str  # For messages.

    def __str__(self) -> str:
        return self.place

    @abc.abstractmethod
    def read(self, most: int) -> bytes: ...


@dataclasses.dataclass(frozen=True, slots=True)
class SpooledImage(StoredImage):
    spool: Spool
    shard: Contents
    number: int

    def read(self, most: int) -> bytes:
        return self.spool.read(self.shard, self.number)[:most]


@dataclasses.dataclass(frozen=True, slots=True)
class ArchivedImage(StoredImage):
    archive: str
    start: int
    size: int

    def read(self, most: int) -> bytes:
        with open(self.archive, "rb") as file:
            file.seek(self.start)
            return file.read(min(self.size, most))


@dataclasses.dataclass(frozen=True, slots=True)
class WithWhiteLevel:
    image: "Origin"
    white_level: float  # The stored value that becomes 255, if the image has more than 8 bits.

    def __str__(self) -> str:
        return str(self.image)


def bare(origin: "Origin") -> "Origin":
    return origin.image if isinstance(origin, WithWhiteLevel) else origin


# A path, a file's content, pixels in memory, or one of the above.
Origin = str | bytes | Image.Image | np.ndarray | StoredImage | WithWhiteLevel
