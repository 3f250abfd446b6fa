"""Reads every record of a set again and decodes its image as training would."""

import collections
import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ...base.parallel import in_threads
from ..images.decoding import decode_image
from ..images.headers import UnusableImage, read_header
from ..images.opening import PILLOW_ERRORS, open_image
from ..images.reading import turn_of
from ..preprocessing.chain import Preprocessing, describe_failure
from ..records.contents import numbered_frames
from ..records.identities import identities_in
from ..records.record_set import RecordSet
from ..records.schema import BadRecord, Keys, features_of, group_in, image_of
from ..records.tfrecord import Frame


class _Facts(NamedTuple):
    kind: str
    sides: tuple[int, int]
    group: int
    is_turned: bool
    is_transparent: bool


@dataclasses.dataclass
class Inspection:
    records: RecordSet
    bad_records: dict[int, str]
    sides: np.ndarray  # Width and height of each record's image; zero for a bad record.
    identities: np.ndarray  # Of each record's photo.
    groups: np.ndarray  # Hashes of the groups' names; zero for a record without one.
    kinds: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    turned: int = 0
    transparent: int = 0
    damage: list[str] = dataclasses.field(default_factory=list)

    @property
    def valid(self) -> np.ndarray:
        return np.flatnonzero(self.sides[:, 0])


Inspections = Mapping[str, Inspection]  # By the title of their set.


def inspect(records: RecordSet, preprocessing: Preprocessing, advance: Callable[[], object]) -> Inspection:
    decode = _decoder(preprocessing)
    sides, groups = np.zeros((len(records), 2), np.int32), np.zeros(len(records), np.uint64)
    found = Inspection(records, dict(records.bad_records), sides, identities_in(records).pairs[:, 0], groups)

    def examine(item: tuple[int, Frame, Keys]) -> tuple[int, _Facts | str]:
        number, frame, keys = item
        return number, records.bad_records.get(number) or _examine(frame, keys, decode)

    for number, outcome in in_threads(examine, numbered_frames(records, found.damage)):
        if isinstance(outcome, str):
            found.bad_records[number] = outcome
        else:
            sides[number], groups[number] = outcome.sides, outcome.group
            found.kinds[outcome.kind] += 1
            found.turned += outcome.is_turned
            found.transparent += outcome.is_transparent
        advance()
    return found


def _examine(frame: Frame, keys: Keys, decode: Callable[[tf.Tensor], tuple[tf.Tensor, ...]]) -> _Facts | str:
    try:
        content = image_of(features := features_of(frame), keys)
        header = read_header(content)
        decode(tf.constant(content))
    except BadRecord as defect:
        return str(defect)
    except UnusableImage as defect:
        return f"holds {defect}"
    except tf.errors.OpError as error:
        return describe_failure(error)
    sides = header.width, header.height
    group = int.from_bytes(hashlib.sha256(name).digest()[:8]) if (name := group_in(features)) else 0
    try:
        image = open_image(content)
        kind = f"{header.format} {image.mode}"
        return _Facts(kind, sides, group, turn_of(image) is not None, image.has_transparency_data)
    except PILLOW_ERRORS:  # TensorFlow has decoded it, so training can use it.
        return _Facts(header.format, sides, group, False, False)


def _decoder(preprocessing: Preprocessing) -> Callable[[tf.Tensor], tuple[tf.Tensor, ...]]:
    def decode(encoded: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Decodes the whole image, and also runs the preprocessing string, whose crops may not fit."""
        with tf.device("CPU:0"):
            return decode_image(encoded, 3), preprocessing(encoded, tf.zeros([3], tf.int32))

    return tf.function(decode, autograph=False).get_concrete_function(tf.TensorSpec([], tf.string))
