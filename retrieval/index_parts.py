"""One part of an index: N.npy holds descriptors, and N.json says whose they are and which photos were removed."""

import dataclasses
import io
import json
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import UserError, reason
from ..base.files import storage

NO_FILE = -1  # The size of a photo that came from memory or from within an archive.
_DIGEST = "S32"
_MOST_ROUNDING = 1e-4  # In the squared length of a unit vector.
_DAMAGE = (FileNotFoundError, ValueError, TypeError, LookupError, EOFError, OverflowError, TokenError)


class Entry(NamedTuple):
    path: str
    size: int
    time: int  # Of the last modification, in nanoseconds.
    digest: str = ""  # Of the content. Formats 1 and 2 have none.
    label: str | None = None
    source: str = ""  # The remembered source that lists it, if one does.
    file: int = 0  # Tells apart files of equal size and time. See `staleness.stamped`.


@dataclasses.dataclass(frozen=True)
class Part:
    """In columns, since a million entries would take hundreds of megabytes as objects."""

    name: str
    checksum: int  # Of its .json file, which holds that of the descriptors.
    descriptors: np.ndarray
    paths: Sequence[str]
    stamps: np.ndarray  # Size, time and file.
    digests: np.ndarray
    labels: Sequence[str | None]
    sources: Sequence[str]
    removed: Sequence[str]  # Paths of earlier parts that no longer count.

    def __len__(self) -> int:
        return len(self.paths)

    def entry(self, row: int) -> Entry:
        size, time, file = self.stamps[row].tolist()
        return Entry(self.paths[row], size, time, self.digests[row].decode(), self.labels[row], self.sources[row], file)


def write_part(listing: Path, entries: Sequence[Entry], descriptors: np.ndarray, removed: Sequence[str]) -> None:
    sources = {source: number for number, source in enumerate(dict.fromkeys(each.source for each in entries))}
    np.save(content := io.BytesIO(), descriptors)
    storage.write_atomically(str(listing.with_suffix(".npy")), content.getvalue())
    document: dict[str, Any] = {
        "photos": [(*each[:3], each.file, sources[each.source]) for each in entries],
        "sources": [*sources],
        "digests": [each.digest for each in entries],
        "labels": [each.label for each in entries],
        "removed": removed,
    }
    storage.write_atomically(str(listing), json.dumps({"crc32": _checksum(descriptors, document)} | document).encode())


def read_part(listing: Path, width: int | None, checksum: int | None = None) -> Part:
    path = listing.with_suffix(".npy")
    try:
        if checksum not in (None, found := zlib.crc32(content := listing.read_bytes())):
            raise ValueError("it is not the part that was written")
        document = json.loads(content)
        document = {"photos": document, "crc32": None} if isinstance(document, list) else document
        # Small parts are read whole, since each mapping holds a file open.
        vectors = np.asarray(np.load(path, mmap_mode="r" if path.stat().st_size > 2**24 else None, allow_pickle=False))
        _verify(vectors, document, width)
        photos: list[Any] = [[*photo, 0, 0][:5] for photo in document["photos"]]
        sources = document.get("sources", [""])
        return Part(
            listing.stem,
            found,
            vectors,
            [photo[0] for photo in photos],
            np.array([photo[1:4] for photo in photos], np.int64).reshape(len(photos), 3),
            np.array(document.get("digests", [""] * len(photos)), _DIGEST),
            [label and sys.intern(label) for label in document.get("labels", [None] * len(photos))],
            [sources[photo[4]] for photo in photos],
            document.get("removed", []),
        )
    except _DAMAGE as error:
        raise UserError(
            f"{path} or its .json file is damaged or missing: {reason(error)}. Restore both, or index the photos again "
            "with a new --index_path."
        ) from None


def _verify(vectors: np.ndarray, document: dict[str, Any], width: int | None) -> None:
    if vectors.shape != (len(document["photos"]), *([width] if width else vectors.shape[-1:])):
        raise ValueError("the shape of the descriptors is wrong")
    if vectors.dtype != np.float32:
        raise ValueError("the type of the descriptors is wrong")
    if document["crc32"] not in (None, _checksum(vectors, document)):
        raise ValueError("the checksum does not match")
    if document["crc32"] is None and not (np.abs(np.einsum("ij,ij->i", vectors, vectors) - 1) < _MOST_ROUNDING).all():
        raise ValueError("a descriptor is not of unit length")


def _checksum(vectors: np.ndarray, document: dict[str, Any]) -> int:
    text = "\0".join(photo[0] for photo in document["photos"])
    text += "".join(json.dumps(document[key]) for key in ("digests", "labels", "removed") if key in document)
    return zlib.crc32(vectors.data, zlib.crc32(text.encode(errors="surrogatepass")))
