"""Reads records in Python, for the commands that work on single photos."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from ...base.errors import reason
from ...base.files import storage
from ...base.parallel import in_threads
from ..images.origins import StoredImage
from ..photos.photo import Photo
from . import tfrecord
from .record_set import RecordSet
from .schema import BadRecord, Features, Keys, features_of, group_in, image_of, name_in
from .tfrecord import BrokenShard, Frame, frames

_DEFECTS = (BadRecord, BrokenShard, StopIteration, *storage.FILE_ERRORS)


@dataclasses.dataclass(frozen=True, slots=True)
class RecordImage(StoredImage):
    records: RecordSet
    number: int

    def __str__(self) -> str:
        return self.records.describe(self.number)

    def read(self, most: int) -> bytes:
        try:
            return image_of(self.features(), self.records.locate(self.number)[0].keys)
        except _DEFECTS as defect:
            raise ValueError(f"the record {reason(defect)}") from None

    def features(self) -> Features:
        records = self.records
        with storage.open_file(records.locate(self.number)[0].plain_path) as file:
            file.seek(int(records.offsets[self.number]))
            return features_of(next(frames(iter([file.read(int(records.sizes[self.number]))]))))


def numbered_frames(records: RecordSet, damage: list[str]) -> Iterator[tuple[int, Frame, Keys]]:
    """All records in order. Adds to `damage` what has happened to a shard since it was indexed."""
    for part, first in zip(records.parts, records.part_starts.tolist(), strict=False):
        if not part.positions:
            continue
        stream = frames(tfrecord.plain_chunks(part.plain_path, tfrecord.PLAIN))
        read, problem = 0, "is cut short"
        try:
            for frame in itertools.islice(stream, part.positions.start, part.positions.stop):
                yield first + read, frame, part.keys
                read += 1
        except BrokenShard as error:
            problem = str(error)
        if read < len(part.positions):
            damage.append(f"{part.plain_path} {problem} at record {part.positions[read]}. Copy or build it again.")


def photos_in(records: RecordSet, numbers: Sequence[int], split: str = "") -> list[Photo]:
    """Reads these records for their ids and groups. One without an id is named by its shard and position."""

    def photo_at(number: int) -> Photo:
        part, position = records.locate(number)
        origin, features = RecordImage("", records, number), dict[str, Any]()
        with contextlib.suppress(*_DEFECTS):  # Reading its image will say what is wrong.
            features = dict(origin.features())
        name = name_in(features) or f"{os.path.basename(part.path)}:{position}"
        first, *others = records.class_names_of(number) or [""]
        return Photo(name, first, origin, 0, split, os.fsdecode(group_in(features)), tuple(others))

    return list(in_threads(photo_at, numbers, 1 if all(records.reads_locally) else storage.LOOKUP_THREADS))
