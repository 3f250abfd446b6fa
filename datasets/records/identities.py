"""The identities of the photos in records. `build` stores them beside each shard, and others are worked out once.

A record has two: that of the photo which it was made from, and that of its own pixels. They differ where `build` has
shrunk a photo, or has encoded it anew to turn it upright.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...base.console import counted, progress_bar, say
from ...base.errors import UserError, reason
from ...base.files import storage
from ...base.files.arrays import DAMAGE, read_arrays, write_arrays
from ...base.parallel import in_threads
from ..images.reading import UnreadableImage, read_picture
from ..photos.learnt import Learnt
from ..photos.photo import identity_of
from .class_names import INDEX_FOLDER
from .record_set import Part, RecordSet
from .schema import BadRecord, features_of, image_of
from .tfrecord import BrokenShard, Frame

FORMAT_VERSION = 1
LONG_WAIT = 10_000  # Records.


class Identities(NamedTuple):
    pairs: np.ndarray  # A row for each record. Zeros if it cannot be read.
    side: int = 0  # The longest of any image whose original is unknown.
    white_level: float = 0.0  # By which `build` read the photos of more than 8 bits.

    def as_learnt(self) -> Learnt:
        return Learnt.of(self.pairs, frozenset({self.side} - {0}))


def path_beside(shard: str) -> str:
    folder, name = os.path.split(shard)
    return os.path.join(folder, INDEX_FOLDER, f"{name}.identities.npz")


def save(path: str, digest: str, found: Identities) -> None:
    write_arrays(path, FORMAT_VERSION, digest=digest, pairs=found.pairs, side=found.side, white=found.white_level)


def of_built_shard(shard: str) -> np.ndarray:
    return read_arrays(path_beside(shard), FORMAT_VERSION)["pairs"]


def white_level_in(shards: Iterable[str]) -> float:
    """Of the first that `build` has noted one for."""
    stored = (read_arrays(path, FORMAT_VERSION) for path in map(path_beside, shards) if storage.exists(path))
    return next((float(each["white"]) for each in stored if each.get("white")), 0.0)


def stored_identities(records: RecordSet) -> Identities | None:
    """None if some would have to be worked out."""
    parts = list(in_threads(_load, records.parts, storage.LOOKUP_THREADS))
    return _joined(list(filter(None, parts))) if all(parts) else None


def identities_in(records: RecordSet, is_stopping: Callable[[], object] = bool) -> Identities:
    """Raises InterruptedError once `is_stopping`. The shards that are done by then stay done."""
    parts = list(zip(records.parts, in_threads(_load, records.parts, storage.LOOKUP_THREADS), strict=True))
    if (count := sum(len(part.positions) for part, found in parts if not found)) >= LONG_WAIT:
        say(f"Decoding {counted(count, 'record')} once, to tell the photos that are learnt from the others.")
    with progress_bar("Identifying", count, hidden=not count, unit=" records") as bar:
        return _joined([found or _work_out(part, bar.update, is_stopping) for part, found in parts])


def _joined(parts: list[Identities]) -> Identities:
    pairs, sides, levels = zip(*parts, strict=True)
    return Identities(np.concatenate(pairs), max(sides), max(levels))


def _path_in_cache(part: Part) -> str:
    name = hashlib.sha256(ascii((part.digest, part.keys.image)).encode()).hexdigest()
    return os.path.join(storage.cache_folder("identities"), f"{name}.npz")


def _load(part: Part) -> Identities | None:
    for path in (path_beside(part.path), _path_in_cache(part)):
        with contextlib.suppress(*storage.ABSENT, *DAMAGE):
            if (stored := read_arrays(path, FORMAT_VERSION))["digest"] == part.digest:
                return Identities(stored["pairs"], int(stored["side"]), float(stored.get("white", 0)))
    return None


def _work_out(part: Part, advance: Callable[[], object], is_stopping: Callable[[], object]) -> Identities:
    def identify(frame: Frame) -> tuple[int, int]:
        try:
            rgb = read_picture(image_of(features_of(frame), part.keys)).rgb
        except (BadRecord, UnreadableImage):
            return 0, 0
        return identity_of(rgb), max(rgb.size)

    pairs, longest = np.zeros((len(part.positions), 2), np.uint64), 0
    try:
        for row, (identity, side) in enumerate(in_threads(identify, part.frames())):
            if is_stopping():
                raise InterruptedError
            pairs[row], longest = identity, max(longest, side)
            advance()
    except InterruptedError:
        raise
    except (BrokenShard, *storage.FILE_ERRORS) as error:
        raise UserError(
            f"Cannot read {part.plain_path} to its end: {reason(error)}. Restore it, and try again."
        ) from None
    with contextlib.suppress(*storage.FILE_ERRORS):
        save(_path_in_cache(part), part.digest, Identities(pairs, longest))
    return Identities(pairs, longest)
