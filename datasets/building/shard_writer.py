"""Writes labelled images as shards, each with its index."""

import os
from collections.abc import Mapping, Sequence

import tensorflow as tf

from base import storage
from base.console import counted, notice, progress_bar
from base.faults import Fault
from base.parallel import in_threads
from datasets import containers, index_files, schema
from datasets.building.encoding import SoundImage, encode
from datasets.limits import MAX_RECORD_BYTES, OVER_MAX_BYTES
from datasets.patterns import shard_name
from datasets.record_keys import Keys
from datasets.scanning import scan
from settings.build import BuildSettings

_SHARD_BYTES = 128 * 2**20


def write_splits(
    splits: Mapping[str, Sequence[SoundImage]], labels: Mapping[str, int], folder: str, settings: BuildSettings
) -> None:
    def record_of(image: SoundImage) -> bytes:
        source = image.source
        label = None if source.class_name is None else labels[source.class_name]
        record = schema.serialize(encode(image, settings.max_side), os.fsencode(source.name), label)
        if len(record) > MAX_RECORD_BYTES:
            raise Fault(f"The record of {source.origin} would be {OVER_MAX_BYTES}. Shrink it with --max_side.")
        return record

    shards: dict[str, Sequence[SoundImage]] = {}
    for split, images in splits.items():
        shards |= _cut(split, images, settings.num_shards)
    with progress_bar("Writing records", sum(map(len, shards.values())), unit=" images") as bar:
        for name, images in shards.items():
            with tf.io.TFRecordWriter(os.fsencode(os.path.join(folder, name))) as writer:
                for record in in_threads(record_of, images):
                    writer.write(record)
                    bar.update()
            storage.flush_to_disk(os.path.join(folder, name))
            if images[0].source.class_name is not None:
                _write_index(os.path.join(folder, name))


def _cut(split: str, images: Sequence[SoundImage], num_shards: int) -> dict[str, Sequence[SoundImage]]:
    if num_shards > len(images):
        notice(f"{split} has only {counted(len(images), 'image')}, so it gets that many shards, not {num_shards}.")
    total = min(len(images), num_shards or 1 + sum(image.size_bytes for image in images) // _SHARD_BYTES)
    return {
        shard_name(split, number, total): images[number * len(images) // total : (number + 1) * len(images) // total]
        for number in range(total)
    }


def _write_index(shard: str) -> None:
    """Reading the shard back also proves that it was written whole."""
    index = scan(containers.plain_chunks(shard, containers.PLAIN), Keys())
    if index.damage or index.flaws:
        raise OSError(f"{shard} does not read back as it was written")
    stored = index_files.StoredIndex(index, index_files.file_stamp(shard), containers.PLAIN)
    index_files.save(stored, index_files.path_beside(shard))
