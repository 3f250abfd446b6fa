"""The index of a shard: where its records lie, their labels and which are bad. Made by a scan, stored as .npz."""

import array
import contextlib
import dataclasses
import hashlib
import itertools
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from ...base.files import storage
from ...base.files.arrays import DAMAGE, read_arrays, write_arrays
from ..images.headers import UnusableImage, read_header
from .class_names import INDEX_FOLDER
from .foreign import refuse_unusable_schema
from .schema import BadRecord, Keys, features_of, find_keys, group_in, image_of, labels_of
from .tfrecord import FRAMING_BYTES, BrokenShard, Frame, frames

NO_LABEL = np.iinfo(np.int32).min
_KEY_SAMPLES = 16
_HOPELESS_RECORDS = 1000
FORMAT_VERSION = 1
_RULES_VERSION = 2  # Raised when records that counted as bad become usable, or get another message.
Stamp = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class ShardIndex:
    keys: Keys
    lengths: np.ndarray
    labels: np.ndarray  # A row per record, padded with NO_LABEL.
    bad_records: dict[int, str]  # What is wrong with the records at these positions.
    damage: str  # Why the shard as a whole cannot be used, if so; the records before the damage are listed.
    digest: str  # Of the lengths and stored checksums, so it holds wherever and however the shard is stored.
    end_checksums: tuple[int, ...]  # Of the first and last record, to recognise a copy cheaply.
    groups: np.ndarray | None = None  # A hash of each record's group, or 0. Earlier releases stored none.

    @property
    def offsets(self) -> np.ndarray:
        framed = self.lengths.astype(np.int64) + FRAMING_BYTES
        return np.cumsum(framed) - framed


def scan(chunks: Iterable[bytes], asked: Keys) -> ShardIndex:
    scanner = _Scanner(asked)
    try:
        scanner.read(frames(chunks))
    except BrokenShard as problem:
        return scanner.index(f"{problem} at record {len(scanner.lengths)}. Copy or build it again")
    except BadRecord as problem:
        return scanner.index(str(problem))
    return scanner.index()


class _Scanner:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.lengths, self._checksums = array.array("i"), array.array("I")
        self._labels, self._label_counts = array.array("i"), array.array("i")
        self._groups = array.array("I")
        self._bad_records: dict[int, str] = {}

    def read(self, stream: Iterator[Frame]) -> None:
        head: list[Frame] = []
        try:
            head.extend(itertools.islice(stream, _KEY_SAMPLES))
        finally:  # A shard may break off among these.
            self._choose_keys(head)
            self._add(head)
        self._add(itertools.islice(stream, _HOPELESS_RECORDS - len(head)))
        if len(self._bad_records) == _HOPELESS_RECORDS:
            raise BadRecord(
                f"starts with {_HOPELESS_RECORDS:,} bad records; the first {self._bad_records[0]}. "
                "Check --image_key and --label_key, or make records from the images with `build`"
            )
        self._add(stream)

    def index(self, damage: str = "") -> ShardIndex:
        lengths, checksums = np.array(self.lengths, "<i4"), np.array(self._checksums, "<u4")
        counts = np.array(self._label_counts)
        labels = np.full((len(counts), counts.max(initial=1)), NO_LABEL, np.int32)
        labels[np.arange(labels.shape[1]) < counts[:, np.newaxis]] = self._labels
        digest = hashlib.sha256(lengths.tobytes() + checksums.tobytes()).hexdigest()
        ends = (*self._checksums[:1], *self._checksums[-1:])
        return ShardIndex(
            self._keys, lengths, labels, self._bad_records, damage, digest, ends, np.array(self._groups, "<u4")
        )

    def _choose_keys(self, head: Sequence[Frame]) -> None:
        samples = []
        for frame in head:
            with contextlib.suppress(BadRecord):
                samples.append(features_of(frame))
        if samples:
            self._keys = find_keys(samples, self._keys)
            refuse_unusable_schema(samples, self._keys)

    def _add(self, stream: Iterable[Frame]) -> None:
        for frame in stream:
            self._groups.append(0)
            labels = self._inspect(frame)
            self._labels.extend(labels)
            self._label_counts.append(len(labels))
            self.lengths.append(len(frame.record))
            self._checksums.append(frame.stored_checksum)

    def _inspect(self, frame: Frame) -> Sequence[int]:
        try:
            features = features_of(frame)
            if not all(self._keys):  # None of the first records could be read.
                self._keys = find_keys([features], self._keys)
            read_header(image_of(features, self._keys))
            self._groups[-1] = zlib.crc32(group_in(features))
            return labels_of(features, self._keys)
        except BadRecord as defect:
            self._bad_records[len(self.lengths)] = str(defect)
        except UnusableImage as defect:
            self._bad_records[len(self.lengths)] = f"holds {defect}"
        return ()


@dataclasses.dataclass(frozen=True)
class StoredIndex:
    index: ShardIndex
    stamp: Stamp  # Of the shard, when it was scanned.
    container: str


def path_beside(shard: str) -> str:
    folder, name = os.path.split(shard)
    return os.path.join(folder, INDEX_FOLDER, f"{name}.npz")


def path_under(folder: str, shard: str, asked: Keys) -> str:
    return os.path.join(folder, INDEX_FOLDER, f"{hashlib.sha256(ascii((shard, *asked)).encode()).hexdigest()}.npz")


def file_stamp(shard: str) -> Stamp:
    """Size and time of modification."""
    if storage.is_local(shard):
        status = os.stat(shard)  # gfile rounds local times to seconds.
        return status.st_size, status.st_mtime_ns
    remote = tf.io.gfile.stat(shard)
    return remote.length, remote.mtime_nsec


def save(stored: StoredIndex, path: str) -> None:
    facts = dict(vars(stored.index))
    facts["flaws"] = facts.pop("bad_records")  # The stored key in format 1.
    arrays = {name: facts.pop(name) for name in ("lengths", "labels", "groups")}
    arrays = {name: each for name, each in arrays.items() if each is not None}
    text = json.dumps(facts | {"stamp": stored.stamp, "container": stored.container, "rules": _RULES_VERSION})
    write_arrays(path, FORMAT_VERSION, compresses=True, facts=np.bytes_(text), **arrays)


def load(path: str) -> StoredIndex | None:
    """An index can be made again, so one that is damaged or of another version counts as absent."""
    try:
        stored = read_arrays(path, FORMAT_VERSION)
        facts = json.loads(stored["facts"].item())
        if (facts["flaws"] or facts["damage"]) and facts.get("rules") != _RULES_VERSION:
            return None
        index = ShardIndex(
            keys=Keys(*facts["keys"]),
            lengths=stored["lengths"],
            labels=stored["labels"],
            bad_records={int(position): defect for position, defect in facts["flaws"].items()},
            damage=facts["damage"],
            digest=facts["digest"],
            end_checksums=tuple(facts["end_checksums"]),
            groups=stored.get("groups"),
        )
        return StoredIndex(index, tuple(facts["stamp"]), facts["container"])
    except (*storage.FILE_ERRORS, *DAMAGE):
        return None
