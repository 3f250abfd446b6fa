"""Reads records in Python, for the commands that work on single photos."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence

from ...base.errors import reason
from ...base.files import storage
from ...base.parallel import in_threads
from ..images.origins import StoredImage
from ..photos.photo import Photo
from .record_set import READ_ERRORS, RecordSet
from .schema import Features, Keys, features_of, group_in, id_in, image_of
from .tfrecord import BrokenShard, Frame


@dataclasses.dataclass(frozen=True, slots=True)
class RecordImage(StoredImage):
    records: RecordSet
    number: int

    def __str__(self) -> str:
        return self.records.describe(self.number)

    def read(self, most: int) -> bytes:
        try:
            return image_of(features_of(self.records.frame_of(self.number)), self.records.locate(self.number)[0].keys)
        except READ_ERRORS as defect:
            raise ValueError(f"the record {reason(defect)}") from None


def numbered_frames(records: RecordSet, damage: list[str]) -> Iterator[tuple[int, Frame, Keys]]:
    """All records in order. Adds to `damage` what has happened to a shard since it was indexed."""
    for part, first in zip(records.parts, records.part_starts.tolist(), strict=False):
        read, problem = 0, "is cut short"
        try:
            for frame in part.frames():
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
        features: Features = {}
        with contextlib.suppress(*READ_ERRORS):  # Reading its image will say what is wrong.
            features = features_of(records.frame_of(number))
        name = f"{os.path.basename(part.path)}:{position}" if (found := id_in(features)) in (None, "") else str(found)
        first, *others = records.class_names_of(number) or [""]
        origin, group = RecordImage("", records, number), os.fsdecode(group_in(features))
        return Photo(name, first, origin, 0, split, group, tuple(others))

    return list(in_threads(photo_at, numbers, 1 if all(records.reads_locally) else storage.LOOKUP_THREADS))
