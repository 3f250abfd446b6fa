"""Expands file patterns: globs, and `name@N` for a numbered set of shards."""

import glob
import os
import re

from ...base.errors import UserError
from ...base.files import storage
from ...base.files.paths import absolute
from ...base.parallel import in_threads
from .class_names import LABELS_FILE, RELABELING_FILE
from .shard_names import SHARD_NAME, require_whole_sets

_SHARD_SET = re.compile(r"(?P<stem>.+)@(?P<total>\d{1,6})(?P<suffix>\.[\w.]+)?")
BUILD_JOURNAL = ".building/journal.json"  # Exists only while old and new files lie side by side.
_COMPANIONS = (LABELS_FILE, RELABELING_FILE, "dataset_info.json", "features.json")


def expand(patterns: tuple[str, ...], flag: str) -> list[str]:
    """Every file that the patterns name, once. Each pattern must name at least one."""
    paths: set[str] = set()
    for pattern in patterns:
        with storage.failing_as(f"Cannot list {pattern}", f"Check --{flag} and your access to it."):
            paths.update(map(absolute, _expand_one(pattern, flag)))
    for folder in sorted(set(map(os.path.dirname, paths))):
        if storage.exists(os.path.join(folder, BUILD_JOURNAL)):
            raise UserError(
                f"A build is replacing the records in {folder}, or was killed while it did. "
                "Wait for it, or run that `build` command again, which completes it."
            )
    require_whole_sets(paths - set(map(absolute, patterns)), flag, storage.list_names)
    return sorted(paths)


def _expand_one(pattern: str, flag: str) -> list[str]:
    if storage.exists(pattern) and not storage.is_folder(pattern):
        return [pattern]
    found = [path for path in storage.matching(_as_glob(pattern)) if os.path.basename(path) not in _COMPANIONS]
    are_folders = in_threads(storage.is_folder, found, storage.LOOKUP_THREADS)
    if matches := [path for path, is_folder in zip(found, are_folders, strict=True) if not is_folder]:
        return matches
    raise UserError(f"--{flag}: no file matches {pattern}. {_what_is_there(pattern)}")


def _as_glob(pattern: str) -> str:
    if not (shard_set := _SHARD_SET.fullmatch(pattern)):
        return pattern
    folder, stem = os.path.split(shard_set["stem"])
    numbers = f"{'[0-9]' * 5}*-of-{int(shard_set['total']):05d}"
    return os.path.join(folder, f"{glob.escape(stem)}-{numbers}{shard_set['suffix'] or ''}")


def _what_is_there(pattern: str) -> str:
    folder = pattern if storage.is_folder(pattern) else os.path.dirname(pattern) or "."
    shards = filter(None, map(SHARD_NAME.fullmatch, storage.list_names(folder)))
    if stems := sorted({shard["stem"] for shard in shards}):
        return "That folder has " + ", ".join(f"'{os.path.join(folder, stem)}-*'" for stem in stems) + "."
    return "Check the path, or make records from images with `build --source=FOLDER --output_directory=FOLDER`."
