"""Opens shards: finds each one's index or makes it, and the plain file to read its records from."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from ...base.console import notice, progress_bar
from ...base.errors import reason
from ...base.files import storage
from ...base.parallel import in_threads
from . import local_copies, shard_index, tfrecord
from .schema import Keys
from .shard_index import ShardIndex, Stamp, StoredIndex, scan
from .tfrecord import FRAMING_BYTES

_SCANNING_THREADS = 8
_NOT_RECORDS = (
    "is not a TFRecord file, or is corrupt at record 0. "
    "Narrow the pattern to the shards, or make shards from images with `build`"
)


@dataclasses.dataclass(frozen=True)
class Shard:
    path: str
    plain_path: str
    index: ShardIndex


@dataclasses.dataclass
class Indexer:
    copies_remote: bool = False
    shared_folder: str = ""  # Where the chief leaves its indexes, so that a cluster scans its data once.
    shares: bool = False
    needs_groups: bool = False  # Then an index without them is made again.

    def __post_init__(self) -> None:
        self._abandoned = threading.Event()
        self._cache_failure = ""

    def open(self, paths: Sequence[str], asked: Keys) -> dict[str, Shard]:
        found = in_threads(lambda path: self._find(path, asked), paths, storage.LOOKUP_THREADS)
        shards = {shard.path: shard for shard in found if shard}
        if missing := [path for path in paths if path not in shards]:
            size = sum(stamp[0] for stamp in in_threads(shard_index.file_stamp, missing, storage.LOOKUP_THREADS))
            with progress_bar("Indexing records", size, unit="B", unit_scale=True) as bar:
                scanned = in_threads(
                    lambda path: self._make(path, asked, bar.update), missing, _SCANNING_THREADS, self._abandoned
                )
                shards |= {shard.path: shard for shard in scanned}
        if failure := self._cache_failure:
            self._cache_failure = ""
            notice(f"the index is not cached ({failure}). Set EVENSTEP_CACHE_DIR to a writable folder.")
        return shards

    def _find(self, path: str, asked: Keys) -> Shard | None:
        stored = self._stored_for(path, shard_index.file_stamp(path), asked)
        if not stored:
            return None
        shard = self._shard(path, stored)
        return shard if shard.plain_path == path or os.path.exists(shard.plain_path) else None

    def _stored_for(self, path: str, stamp: Stamp, asked: Keys) -> StoredIndex | None:
        """An index with the shard's own stamp needs no look at the shard, so one that had a look is kept with it."""
        beside, cached = shard_index.path_beside(path), shard_index.path_under(storage.cache_folder(""), path, asked)
        shared = [shard_index.path_under(self.shared_folder, path, asked)] if self.shared_folder else []
        candidates = []
        for place in (beside, *shared, cached):
            stored = shard_index.load(place)
            if not stored or not _has_keys(stored.index, asked) or (self.needs_groups and stored.index.groups is None):
                continue
            if stored.stamp == stamp and stamp[1]:
                if place == cached:
                    self._share(stored, path, asked)
                return stored
            if place == beside or not stamp[1]:  # An upload never keeps the time, and some file systems have none.
                candidates.append(stored)
        for stored in candidates:
            if _ends_match(stored, path, stamp[0]):
                self._keep(stored := dataclasses.replace(stored, stamp=stamp), path, asked)
                return stored
        return None

    def _make(self, path: str, asked: Keys, advance: Callable[[int], object]) -> Shard:
        stamp, container = shard_index.file_stamp(path), tfrecord.container_of(path)
        built = shard_index.load(shard_index.path_beside(path))
        if built and container == tfrecord.PLAIN and stamp[0] in built.index.offsets:
            # Cut between two records, it would otherwise look whole.
            problem = f"is cut short at record {built.index.offsets.searchsorted(stamp[0])}. Copy or build it again"
            return Shard(path, path, dataclasses.replace(scan([], asked), damage=problem))
        if container == tfrecord.UNKNOWN:
            return Shard(path, path, dataclasses.replace(scan([], asked), damage=_NOT_RECORDS))
        chunks = self._watched(tfrecord.plain_chunks(path, container), stamp[0], advance)
        if not self._needs_copy(path, container):
            return self._keep(StoredIndex(scan(chunks, asked), stamp, container), path, asked)
        with local_copies.sole_writer(path):
            if made_meanwhile := self._find(path, asked):
                return made_meanwhile
            index = scan(local_copies.copying(path, chunks), asked)
            # A scan with wrong keys must not replace the copy that a run is reading.
            if len(index.lengths) or not index.damage:
                local_copies.keep(path, index.digest)
            return self._keep(StoredIndex(index, stamp, container), path, asked)

    def _watched(self, chunks: Iterable[bytes], size: int, advance: Callable[[int], object]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._abandoned.is_set():
                raise InterruptedError
            advance(min(len(chunk), size))  # An inflated shard is larger than its file.
            size = max(0, size - len(chunk))
            yield chunk

    def _keep(self, stored: StoredIndex, path: str, asked: Keys) -> Shard:
        try:
            shard_index.save(stored, shard_index.path_under(storage.cache_folder(""), path, asked))
        except storage.FILE_ERRORS as error:
            self._cache_failure = reason(error)
        self._share(stored, path, asked)
        return self._shard(path, stored)

    def _share(self, stored: StoredIndex, path: str, asked: Keys) -> None:
        if self.shares and self.shared_folder:
            with contextlib.suppress(*storage.FILE_ERRORS):  # The others can still scan for themselves.
                shard_index.save(stored, shard_index.path_under(self.shared_folder, path, asked))

    def _needs_copy(self, path: str, container: str) -> bool:
        return container != tfrecord.PLAIN or (self.copies_remote and not storage.is_local(path))

    def _shard(self, path: str, stored: StoredIndex) -> Shard:
        is_copied = self._needs_copy(path, stored.container)
        return Shard(path, local_copies.path_for(path, stored.index.digest) if is_copied else path, stored.index)


def _has_keys(index: ShardIndex, asked: Keys) -> bool:
    return all(wanted in ("", key) for wanted, key in zip(asked, index.keys, strict=True))


def _ends_match(stored: StoredIndex, path: str, size: int) -> bool:
    """Reading a whole bucket again costs too much, so compare the size and the first and last records."""
    if storage.is_local(path) or stored.stamp[0] != size or stored.container != tfrecord.PLAIN:
        return False
    return _end_checksums(path, stored.index, size) == stored.index.end_checksums


def _end_checksums(path: str, index: ShardIndex, size: int) -> tuple[int, ...]:
    checksums = []
    with storage.open_file(path) as file:
        for end in (int(index.lengths[0]) + FRAMING_BYTES, size) if len(index.lengths) else ():
            file.seek(end - 4)
            checksums.append(int.from_bytes(file.read(4), "little"))
    return tuple(checksums)
