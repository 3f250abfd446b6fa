"""Shards, or slices of them, as one numbered sequence of records."""

import contextlib
import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ...base.files import storage
from .indexer import Shard
from .schema import LABEL_SET_KEY, BadRecord, Keys, id_in, parsed
from .shard_index import NO_LABEL
from .temporary import source_behind
from .tfrecord import FRAMING_BYTES, BrokenShard, Frame, frames

READ_ERRORS = (BadRecord, BrokenShard, StopIteration, *storage.FILE_ERRORS)


@dataclasses.dataclass(frozen=True)
class Part:
    """A slice of one shard."""

    path: str
    plain_path: str
    keys: Keys
    positions: range
    digest: str

    def frames(self) -> Iterator[Frame]:
        return itertools.islice(frames(storage.read_chunks(self.plain_path)), self.positions.start, self.positions.stop)


class RecordSet:
    """Parts are ranked by their content, so that renaming or moving shards leaves the numbering as it was."""

    def __init__(self, stretches: Sequence[tuple[Shard, slice]], label_offset: int = 0) -> None:
        ranked = sorted(((_part(*each), each[0].index, each[1]) for each in stretches), key=lambda each: each[0].digest)
        self.parts = [part for part, _, _ in ranked]
        self.part_starts = np.cumsum([0] + [len(part.positions) for part in self.parts], dtype=np.int64)
        self.label_offset = label_offset
        self.offsets = np.empty(self.part_starts[-1], np.int64)
        self.sizes = np.empty(len(self), np.int32)
        self.labels = np.full((len(self), max(index.labels.shape[1] for _, index, _ in ranked)), NO_LABEL, np.int32)
        self.groups = np.zeros(len(self), np.uint32)  # As far as the index has them: see `Indexer.needs_groups`.
        self.bad_records: dict[int, str] = {}  # By record number.
        # Whether each row lists all that its image shows, so that an empty one means "none of the classes".
        self.has_label_sets = False
        self.class_names: Sequence[str] = ()  # Of the numbers in `labels`, as far as they have names.
        for (part, index, stretch), start in zip(ranked, self.part_starts.tolist(), strict=False):
            rows, labels = slice(start, start + len(part.positions)), index.labels[stretch]
            self.offsets[rows], self.sizes[rows] = index.offsets[stretch], index.lengths[stretch] + FRAMING_BYTES
            self.labels[rows, : labels.shape[1]] = np.where(labels == NO_LABEL, NO_LABEL, labels + label_offset)
            if index.groups is not None and index.groups.any():
                self.groups[rows] = index.groups[stretch]
            shift = start - part.positions.start
            self.bad_records |= {
                place + shift: defect for place, defect in index.bad_records.items() if place in part.positions
            }
        self.digest = hashlib.sha256("".join(part.digest for part in self.parts if part.positions).encode()).hexdigest()

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def is_local(self) -> bool:
        """Whether the original shards are local. Local copies of remote shards do not count."""
        return all(storage.is_local(part.path) for part in self.parts)

    @property
    def reads_locally(self) -> list[bool]:
        return [storage.is_local(part.plain_path) for part in self.parts]

    @property
    def is_multi_label(self) -> bool:
        return self.has_label_sets or self.labels.shape[1] > 1

    @property
    def was_built_with_label_sets(self) -> bool:
        return any(part.keys.label == LABEL_SET_KEY for part in self.parts if part.positions)

    def require_one_label(self) -> None:
        """Counts each record with no label, or with several, as a bad record."""
        counts = np.count_nonzero(self.labels != NO_LABEL, axis=1).astype(np.int32)
        odd = np.flatnonzero(counts != 1)
        for number in odd.tolist():
            self.bad_records.setdefault(
                number, f"has {counts[number]} labels, not one" if counts[number] else "has no label"
            )
        self.labels[odd] = NO_LABEL
        self.labels = np.ascontiguousarray(self.labels[:, :1])

    def label_views(self) -> Iterator[tuple[Part, np.ndarray]]:
        """Each part with its rows of `labels`, which may be changed in place."""
        for part, start in zip(self.parts, self.part_starts.tolist(), strict=False):
            yield part, self.labels[start : start + len(part.positions)]

    def labelled(self) -> np.ndarray:
        """The numbers of the valid records that have a label or, with label sets, of all valid records."""
        if self.has_label_sets:
            return np.delete(np.arange(len(self)), list(self.bad_records))
        return np.flatnonzero(self.labels[:, 0] != NO_LABEL)

    def class_sizes(self) -> np.ndarray:
        """By class number. Of several labels, a record's first counts."""
        firsts = self.labels[:, 0]
        return np.bincount(firsts[firsts >= 0])

    def class_names_of(self, number: int) -> list[str]:
        names = self.class_names
        return [names[n] if 0 <= n < len(names) else str(n) for n in self.labels[number].tolist() if n != NO_LABEL]

    def key_of(self, number: int) -> str:
        """Identifies a record by content, wherever its shard is moved."""
        part, position = self.locate(number)
        return f"{part.digest[:16]}:{position}"

    def locate(self, number: int) -> tuple[Part, int]:
        """The part that holds a record, and the record's position in that shard."""
        rank = int(np.searchsorted(self.part_starts, number, side="right")) - 1
        return self.parts[rank], self.parts[rank].positions[number - self.part_starts[rank]]

    def frame_of(self, number: int) -> Frame:
        """Raises one of `READ_ERRORS`."""
        with storage.open_file(self.locate(number)[0].plain_path) as file:
            file.seek(int(self.offsets[number]))
            return next(frames([file.read(int(self.sizes[number]))]))

    def describe(self, number: int) -> str:
        """Shard, position and, if it has one, id."""
        (part, position), record_id = self.locate(number), ""
        with contextlib.suppress(*READ_ERRORS):
            if (found := id_in(parsed(self.frame_of(number).record))) is not None:  # Even if its checksum is wrong.
                record_id = repr(found)[:200]
        if record_id and (source := source_behind(part.path)):
            return f"{record_id} in {source}"
        return f"{part.path}, record {position}" + (f" (id {record_id})" if record_id else "")


def _part(shard: Shard, stretch: slice) -> Part:
    whole = range(len(shard.index.lengths))
    positions, digest = whole[stretch], shard.index.digest
    if positions != whole:
        digest = hashlib.sha256(f"{digest}[{positions.start}:{positions.stop}]".encode()).hexdigest()
    return Part(shard.path, shard.plain_path, shard.index.keys, positions, digest)
