"""What a record holds: DELF's schema, which `build` writes, and the usual keys in records that others wrote."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf.message import DecodeError

from ...base.errors import suggestion
from .tfrecord import Frame

IMAGE_KEY = "image/encoded"
LABEL_KEY = "image/class/label"
LABEL_SET_KEY = "image/class/labels"  # All of an image's classes, if any. This key makes a set multi-label.
ID_KEY = "image/id"
GROUP_KEY = "image/group"
Features = Mapping[str, Any]
LARGEST_LABEL = 2**30
_IMAGE_KEYS = (IMAGE_KEY, "image", "image_raw", "image/data", "img")
LABEL_KEYS = (LABEL_KEY, LABEL_SET_KEY, "label", "image/label", "labels", "class", "target")
_ID_KEYS = (ID_KEY, "image/filename", "file_name", "filename", "id", "image_id", "image/source_id", "image_name")
_KINDS = {"bytes_list": "bytes", "float_list": "floats", "int64_list": "integers"}


@dataclasses.dataclass(frozen=True)
class EncodedImage:
    content: bytes
    format: str
    height: int
    width: int


def serialize(image: EncodedImage, image_id: bytes, label: int | Collection[int] | None, group: str = "") -> bytes:
    """In a multi-label set, `label` is a collection for every image, even for one with a single class or none."""
    example = tf.train.Example()
    features = example.features.feature
    numbers = {"image/height": image.height, "image/width": image.width, "image/channels": 3}
    if isinstance(label, Collection):
        features[LABEL_SET_KEY].int64_list.CopyFrom(tf.train.Int64List(value=sorted(set(label))))
    elif label is not None:
        numbers[LABEL_KEY] = label
    texts = {
        IMAGE_KEY: image.content,
        "image/format": image.format.encode(),
        "image/colorspace": b"RGB",
        ID_KEY: image_id,
    } | ({GROUP_KEY: os.fsencode(group)} if group else {})
    for key, number in numbers.items():
        features[key].int64_list.value.append(number)
    for key, text in texts.items():
        features[key].bytes_list.value.append(text)
    # Sorted keys, so that building twice gives the same bytes and a run can resume on either.
    return example.SerializeToString(deterministic=True)


class BadRecord(Exception):
    """The text completes "The record ..."."""


class Keys(NamedTuple):
    """An empty key stands for whichever of the common names the records have."""

    image: str = ""
    label: str = ""


def find_keys(samples: Sequence[Features], asked: Keys) -> Keys:
    return Keys(
        _find_key("image", asked.image, _IMAGE_KEYS, "bytes_list", samples),
        _find_key("label", asked.label, LABEL_KEYS, "int64_list", samples),
    )


def features_of(frame: Frame) -> Features:
    if not frame.is_intact:
        raise BadRecord("is corrupt: its checksum does not match")
    return parsed(frame.record)


def parsed(record: bytes) -> Features:
    try:
        return tf.train.Example.FromString(record).features.feature
    except DecodeError:
        raise BadRecord("is not a tf.train.Example") from None


def image_of(features: Features, keys: Keys) -> bytes:
    images = _values(features, keys.image, "bytes_list")
    if len(images) != 1:
        raise BadRecord(f"holds {len(images)} images in '{keys.image}', not one")
    return images[0]


def labels_of(features: Features, keys: Keys) -> Sequence[int]:
    """Each class once: records for detection have a label for each object."""
    labels = list(dict.fromkeys(_values(features, keys.label, "int64_list")))
    for label in labels:
        if abs(label) > LARGEST_LABEL:
            raise BadRecord(f"has the label {label}, which is an id and not a class number")
    return labels


def id_in(features: Features) -> str | int | None:
    """The record's id as `build` had it, or its file name."""
    present = (features[key] for key in _ID_KEYS if key in features)
    found = next((value for each in present for value in (*each.bytes_list.value, *each.int64_list.value)), None)
    return os.fsdecode(found) if isinstance(found, bytes) else found


def group_in(features: Features) -> bytes:
    return b"".join(features[GROUP_KEY].bytes_list.value) if GROUP_KEY in features else b""


def _find_key(what: str, asked: str, common: Sequence[str], kind: str, samples: Sequence[Features]) -> str:
    """A key with the right kind of values goes first: records often have the class both as text and as a number."""
    present = sorted({key for features in samples for key in features})
    if found := [key for key in ([asked] if asked else common) if key in present]:
        fitting = (
            key for key in found for each in samples if key in each and each[key].WhichOneof("kind") in (kind, None)
        )
        return next(fitting, found[0])
    lack = f"no key '{asked}'" if asked else f"none of the usual keys for the {what}"
    hint = suggestion(asked, present) if asked else ""
    raise BadRecord(f"has {lack}. Its keys are: {', '.join(present)}.{hint} Name the right one with --{what}_key")


def _values(features: Features, key: str, kind: str) -> Any:
    if key not in features:
        raise BadRecord(f"has no '{key}', only: {', '.join(sorted(features))}")
    feature = features[key]
    values = getattr(feature, kind).value
    if not values and (actual := feature.WhichOneof("kind")) not in (kind, None):
        raise BadRecord(f"holds {_KINDS[actual]} in '{key}', not {_KINDS[kind]}")
    return values
