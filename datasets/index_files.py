"""Stores shard indexes: beside the shards that `build` writes, and in the cache for any others."""

import dataclasses
import hashlib
import io
import json
import os
import zipfile
import zlib

import numpy as np
import tensorflow as tf

from base import storage
from datasets.record_keys import Keys
from datasets.scanning import ShardIndex

FORMAT_VERSION = 1
INDEX_FOLDER = "record_index"  # A folder, so that no pattern for the shards matches the files in it.
Stamp = tuple[int, ...]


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
    arrays = {name: facts.pop(name) for name in ("lengths", "labels")}
    text = json.dumps(facts | {"stamp": stored.stamp, "container": stored.container})
    content = io.BytesIO()
    np.savez_compressed(content, format_version=FORMAT_VERSION, facts=np.bytes_(text), **arrays)
    storage.make_folder(os.path.dirname(path))
    storage.write_atomically(path, content.getvalue())


def load(path: str) -> StoredIndex | None:
    """An index can be made again, so one that is damaged or of another version counts as absent."""
    try:
        with np.load(io.BytesIO(storage.read_bytes(path)), allow_pickle=False) as stored:
            if stored["format_version"] != FORMAT_VERSION:
                return None
            facts = json.loads(stored["facts"].item())
            index = ShardIndex(
                keys=Keys(*facts["keys"]),
                lengths=stored["lengths"],
                labels=stored["labels"],
                flaws={int(position): flaw for position, flaw in facts["flaws"].items()},
                damage=facts["damage"],
                digest=facts["digest"],
                end_checksums=tuple(facts["end_checksums"]),
            )
            return StoredIndex(index, tuple(facts["stamp"]), facts["container"])
    except (
        *storage.FILE_ERRORS,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        return None
