"""Writes labelled images as shards, each with its index."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ...base.console import counted, notice, progress_bar
from ...base.errors import UserError
from ...base.files import storage
from ...base.parallel import in_threads
from ...settings.build import BuildSettings
from ..images.headers import MAX_RECORD_BYTES, OVER_MAX_BYTES
from ..images.reading import read_picture
from ..photos.photo import identity_of
from ..records import identities, schema, shard_index, tfrecord
from ..records.identities import Identities
from ..records.schema import Keys
from ..records.shard_index import scan
from ..records.shard_names import shard_name
from .encoding import ValidImage, encode

_SHARD_BYTES = 128 * 2**20


def write_splits(
    splits: Mapping[str, Sequence[ValidImage]], labels: Mapping[str, int], folder: str, settings: BuildSettings
) -> None:
    is_multi_label = bool(settings.label_separator) or any(
        each.source.other_classes or each.source.class_name == "" for images in splits.values() for each in images
    )

    def record_of(image: ValidImage) -> tuple[bytes, tuple[int, int]]:
        source, encoded = image.source, encode(image, settings.max_side, settings.as_in_0_3)
        numbers = [labels[name] for name in source.classes]
        label = None if source.class_name is None else numbers if is_multi_label else numbers[0]
        record = schema.serialize(encoded, os.fsencode(source.name), label, source.group)
        if len(record) > MAX_RECORD_BYTES:
            raise UserError(f"The record of {source.origin!s} would be {OVER_MAX_BYTES}. Shrink it with --max_side.")
        own = source.identities[0]
        return record, (own, own if image.keeps_bytes else identity_of(read_picture(encoded.content).rgb))

    shards: dict[str, Sequence[ValidImage]] = {}
    for split, images in splits.items():
        shards |= _cut(split, images, settings.num_shards)
    with progress_bar("Writing records", sum(map(len, shards.values())), unit=" images") as bar:
        for name, images in shards.items():
            path, pairs = os.path.join(folder, name), np.zeros((len(images), 2), np.uint64)
            with tf.io.TFRecordWriter(os.fsencode(path)) as writer:
                for row, (record, pair) in enumerate(in_threads(record_of, images)):
                    writer.write(record)
                    pairs[row] = pair
                    bar.update()
            storage.flush_to_disk(path)
            if images[0].source.class_name is not None:
                _write_index(path, Identities(pairs, max(each.side for each in images), settings.white_level))


def _cut(split: str, images: Sequence[ValidImage], num_shards: int) -> dict[str, Sequence[ValidImage]]:
    if num_shards > len(images):
        notice(f"{split} has only {counted(len(images), 'image')}, so it gets that many shards, not {num_shards}.")
    total = min(len(images), num_shards or 1 + sum(image.size_bytes for image in images) // _SHARD_BYTES)
    return {
        shard_name(split, number, total): images[number * len(images) // total : (number + 1) * len(images) // total]
        for number in range(total)
    }


def _write_index(shard: str, found: Identities) -> None:
    """Reading the shard back also proves that it was written whole."""
    index = scan(tfrecord.plain_chunks(shard, tfrecord.PLAIN), Keys())
    if index.damage or index.bad_records:
        raise OSError(f"{shard} does not read back as it was written")
    stored = shard_index.StoredIndex(index, shard_index.file_stamp(shard), tfrecord.PLAIN)
    shard_index.save(stored, shard_index.path_beside(shard))
    identities.save(identities.path_beside(shard), index.digest, found)
