"""The folder that `build` writes to: which of its files are ours, and how they are replaced whole or not at all."""

import contextlib
import itertools
import json
import os
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ...base.console import notice
from ...base.errors import UserError
from ...base.files import storage
from ...base.files.locking import Lease, locked
from ..records import identities, schema, shard_index, tfrecord
from ..records.class_names import LABELS_FILE, write_class_names
from ..records.patterns import BUILD_JOURNAL
from ..records.schema import BadRecord, features_of
from ..records.shard_names import SHARD_NAME
from ..records.tfrecord import BrokenShard, frames

_STAGING = os.path.dirname(BUILD_JOURNAL)
_USERS_LABELS = os.path.join(shard_index.INDEX_FOLDER, ".keep_labels")  # Says that `build` did not write labels.txt.
_WRITTEN_LABELS = os.path.join(shard_index.INDEX_FOLDER, ".written_labels")  # A copy, by which edits are noticed.


@contextlib.contextmanager
def staging_in(folder: str) -> Iterator[tuple[str, Lease]]:
    """Locks the folder, and gives an empty one inside it for the new files."""
    staging = os.path.join(folder, _STAGING)
    with storage.folder_unless_unused(folder), locked(folder) as lease:
        if _is_publishing(folder):
            notice(f"completing the build that was cut short in {folder}.")
            _move_in(folder)
        storage.remove(staging)  # Left by a build that was killed before it had changed anything.
        try:
            storage.make_folder(os.path.join(staging, shard_index.INDEX_FOLDER))
            yield staging, lease
        finally:
            if not _is_publishing(folder):
                storage.discard(staging)


def publish(folder: str, replaced: Collection[str]) -> None:
    """Once the journal is written, readers refuse the folder until the staged files have all moved in."""
    old = sorted(set(replaced).difference(_staged_files(folder)))
    storage.write_atomically(os.path.join(folder, BUILD_JOURNAL), json.dumps(old).encode())
    _move_in(folder)


def is_ours(folder: str) -> bool:
    """Whether `build` wrote here before."""
    return bool(storage.list_names(os.path.join(folder, shard_index.INDEX_FOLDER)))


def has_users_labels(folder: str) -> bool:
    """Whether the folder has a labels.txt that was there before the first build, and so must never change."""
    has_labels = storage.exists(os.path.join(folder, LABELS_FILE))
    return has_labels and (not is_ours(folder) or storage.exists(os.path.join(folder, _USERS_LABELS)))


def record_whose_labels(folder: str, staging: str) -> None:
    """For later builds, which would otherwise take a labels.txt beside our shards for our own."""
    if has_users_labels(folder):
        storage.write_atomically(os.path.join(staging, _USERS_LABELS), b"")
    else:
        storage.remove(os.path.join(folder, _USERS_LABELS))


def stage_labels(folder: str, staging: str, names: Sequence[str]) -> None:
    """The labels.txt that these will replace is kept under another name, if the user has edited it."""
    present, written = (os.path.join(folder, name) for name in (LABELS_FILE, _WRITTEN_LABELS))
    if all(map(storage.exists, (present, written))) and storage.read_bytes(present) != storage.read_bytes(written):
        copies = (f"labels.edited{number}.txt" for number in itertools.count(1))
        copy = next(name for name in copies if not storage.exists(os.path.join(folder, name)))
        storage.write_atomically(os.path.join(staging, copy), storage.read_bytes(present))
        notice(f"{present} was edited after the last build, and is now written anew. Your version is kept as {copy}.")
    for name in (LABELS_FILE, _WRITTEN_LABELS):
        write_class_names(os.path.join(staging, name), names)


def shards_in(folder: str) -> dict[str, str]:
    """The split of each file that is named as our shards are."""
    matches = map(SHARD_NAME.fullmatch, storage.list_names(folder))
    return {shard.string: shard["stem"] for shard in matches if shard and not shard["suffix"]}


def shards_to_replace(folder: str, splits: Collection[str], overwrite: bool) -> list[str]:
    shards = shards_in(folder)
    clashing = [name for name, split in shards.items() if split in splits]
    if foreign := [name for name in clashing if not _is_our_shard(folder, name)]:
        raise UserError(
            f"{folder} holds {foreign[0]}, which has no entry in {shard_index.INDEX_FOLDER} and so was not written by "
            "`build`. It stays: choose another --split or --output_directory."
        )
    if clashing and not overwrite:
        raise UserError(
            f"{folder} already holds {shards[clashing[0]]}-* shards. "
            "Add --overwrite to replace them, or choose another --split or --output_directory."
        )
    others = [name for name in storage.list_names(folder) if name not in shards and name.rpartition("-of-")[0]]
    if alike := [name for name in others if name.startswith(tuple(f"{split}-" for split in splits))]:
        notice(f"{alike[0]} stays, and a pattern with * would match it too. Name the shards as SPLIT@COUNT.")
    return clashing


def clear(folder: str) -> None:
    """Removes the shards and the class names that earlier builds wrote."""
    shards = shards_in(folder)
    if is_ours(folder) and not has_users_labels(folder):
        for name in (LABELS_FILE, _WRITTEN_LABELS):
            storage.remove(os.path.join(folder, name))
    for name in [name for name in shards if _is_our_shard(folder, name)]:
        _remove_shard(os.path.join(folder, name))


def _remove_shard(path: str) -> None:
    storage.remove(path)
    storage.remove(shard_index.path_beside(path))
    storage.remove(identities.path_beside(path))


def _is_our_shard(folder: str, name: str) -> bool:
    """Each has its index beside it, except those of Google Landmarks' test set, which has no labels."""
    path = os.path.join(folder, name)
    return storage.exists(shard_index.path_beside(path)) or (is_ours(folder) and not _has_labels(path))


def labels_in(folder: str, shards: Collection[str]) -> set[int] | None:
    """The class numbers that the shards use; None if their indexes cannot tell."""
    paths = filter(_has_labels, (os.path.join(folder, name) for name in shards))
    stored = [shard_index.load(shard_index.path_beside(path)) for path in paths]
    indexes = [each.index for each in stored if each]
    return {label for each in indexes for label in np.unique(each.labels).tolist()} if all(stored) else None


def _has_labels(shard: str) -> bool:
    """False only for a shard whose first record is in our schema and has no label."""
    with contextlib.suppress(BrokenShard, BadRecord, StopIteration):
        features = features_of(next(frames(tfrecord.plain_chunks(shard, tfrecord.PLAIN))))
        is_labelled = schema.LABEL_KEY in features or schema.LABEL_SET_KEY in features
        return is_labelled or not {schema.IMAGE_KEY, schema.ID_KEY} <= features.keys()
    return True


def _is_publishing(folder: str) -> bool:
    return storage.exists(os.path.join(folder, BUILD_JOURNAL))


def _staged_files(folder: str) -> list[str]:
    staging = os.path.join(folder, _STAGING)
    indexes = storage.list_names(os.path.join(staging, shard_index.INDEX_FOLDER))
    names = set(storage.list_names(staging)) - {shard_index.INDEX_FOLDER, os.path.basename(BUILD_JOURNAL)}
    return [*(os.path.join(shard_index.INDEX_FOLDER, name) for name in indexes), *sorted(names)]


def _move_in(folder: str) -> None:
    """Can be repeated after a kill at any point."""
    journal = os.path.join(folder, BUILD_JOURNAL)
    try:
        old = set(json.loads(storage.read_bytes(journal)))
    except (ValueError, TypeError):
        raise UserError(
            f"{journal} is damaged, so that build cannot be completed. Use a new --output_directory."
        ) from None
    storage.make_folder(os.path.join(folder, shard_index.INDEX_FOLDER))
    for name in _staged_files(folder):
        storage.publish(os.path.join(folder, _STAGING, name), os.path.join(folder, name))
    for name in old.intersection(shards_in(folder)):
        _remove_shard(os.path.join(folder, name))
    storage.remove(journal)
