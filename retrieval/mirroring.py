"""Makes an index mirror the sources that it remembers. A source that cannot be seen loses none of its photos."""

import dataclasses
import functools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..base.console import counted, notice
from ..base.errors import UserError, listing
from ..datasets.photos.finding import find_photos
from ..datasets.photos.photo import Photo
from ..datasets.photos.splits import SEARCHED
from ..settings.build import SourceFlags
from .index_parts import NO_FILE
from .photos import source_photos
from .staleness import CHANGED, MISSING, doubtful_folders, staleness
from .updating import Update, is_within, path_in_index

_SPLIT = "split"
_SHARD = re.compile(r".*\.(parquet|tar|tgz|gz|xz|bz2|tfrec\w*|records?)(?=/)|.*-of-\d+(?=/)")


@dataclasses.dataclass(frozen=True)
class Listed:
    """What a source holds now."""

    flags: dict[str, str]
    photos: list[Photo]
    excluded: list[Photo] | None  # None without an --exclude.


def list_source(path: str, flags: dict[str, str], exclude: str = "") -> Listed:
    """Among the `flags` of a source that was read before is the split that it gave."""
    if not flags:
        return Listed(flags, find_photos([path]), None)
    reading: dict[str, Any] = {name: value for name, value in flags.items() if name != _SPLIT}
    photos, excluded = source_photos(SourceFlags(exclude=exclude, **reading), SEARCHED)
    if flags.get(_SPLIT) in SEARCHED and photos[0].split not in ("", *SEARCHED):
        raise UserError(f"{path} has lost its {flags[_SPLIT]} split.")
    return Listed(flags | {_SPLIT: photos[0].split}, photos, excluded if exclude else None)


def typed_flags(flags: Mapping[str, str]) -> list[str]:
    return [f"--{name}={shlex.quote(value)}" for name, value in flags.items() if name not in ("source", _SPLIT)]


def mirror(update: Update, named: Mapping[str, Listed], prune: bool) -> None:
    """`named` sources have just been read, and are remembered from now on. `prune` covers photos of no source too."""
    failures: dict[str, UserError] = {}
    listings: dict[str, Listed] = {}
    for source in (source for source in update.sources if source not in named):
        try:
            listings[source] = list_source(source, update.sources[source])
        except UserError as error:
            failures[source] = error
    for source, listed in named.items():
        update.sources.pop(source, None)  # Where sources disagree, the one that was named last is right.
        update.sources[source] = listed.flags
        if source in update.removed:
            update.removed = {x: why for x, why in update.removed.items() if not is_within(x, source)}
        if listed.excluded is not None:
            update.exclude(listed.excluded, source)
    photos = _by_path(listings | dict(named))
    edited = (x.path for x in (update.stored if prune else ()) if not x.source and staleness(x) in ("", CHANGED))
    loose = {x: (Photo.of(x), "") for x in edited if update.stored[x].size != NO_FILE}
    find, out, paths = update.stored.finder(), _removed_among(photos, update), photos.keys() | loose.keys()
    update.put(loose | {path: each for path, each in photos.items() if path not in out}, paths)
    if freed := [path for path in out if _has_another_photo(update, path, photos[path][0], find)]:
        update.put({path: photos[path] for path in freed}, paths)
    if count := len(_removed_among(photos, update)):
        notice(f"left out {counted(count, 'photo')} that --remove or --exclude has named.")
    _drop_gone(update, photos, failures, prune)


def _by_path(listings: Mapping[str, Listed]) -> dict[str, tuple[Photo, str]]:
    ranked = sorted(listings.items(), key=lambda each: bool(each[1].flags))  # Those with labels overrule.
    return {path_in_index(photo): (photo, source) for source, listed in ranked for photo in listed.photos}


def _removed_among(paths: Iterable[str], update: Update) -> set[str]:
    @functools.lru_cache(2**12)
    def is_removed(path: str) -> bool:
        return path in update.removed or ((folder := os.path.dirname(path)) != path and is_removed(folder))

    return {path for path in paths if path not in update.stored.paths and is_removed(path)}


def _has_another_photo(update: Update, path: str, photo: Photo, find: Callable[[str], list[int]]) -> bool:
    """Whether one that the index had has taken a removed photo's name, or that has moved on. An edit is neither.

    The removal then holds by content alone.
    """
    if not (digest := update.removed.get(path, [""])[0]) or (now := update.digest_of(photo)) == digest:
        return False
    if is_other := bool(find(now)) or sum(why[0] == digest for why in update.removed.values()) > 1:
        update.removed[digest] = update.removed.pop(path)
    return is_other


def _drop_gone(update: Update, listed: Mapping[str, object], failures: Mapping[str, UserError], prune: bool) -> None:
    entries, stale = list(update.stored), update.stale()
    files = {each.path for each in entries if each.size != NO_FILE}
    missing = {path for path, state in stale.items() if state == MISSING}
    gone = [
        each.path
        for each in entries
        if (each.source not in failures if each.source else prune)
        and (each.path in missing or (each.source and each.path not in listed))
    ]
    lost = [path for path in gone if path in missing]
    doubtful = doubtful_folders(lost, filter(os.path.isfile, files | listed.keys())) if lost else {}
    shards = {match[0] for path in listed if path not in files and (match := _SHARD.match(path))}
    for path in (path for path in gone if path not in files):
        if (match := _SHARD.match(path)) and match[0] not in shards:
            doubtful.setdefault(match[0], []).append(path)
    kept = {path for paths in doubtful.values() for path in paths}
    unseen = {each.source for each in entries} & failures.keys()
    for moved in failures.keys() - unseen:  # All its photos were found elsewhere.
        del update.sources[moved]
    update.drop(path for path in gone if path not in kept)
    problems = {source: str(failures[source]) for source in sorted(unseen)}
    for folder, paths in doubtful.items():
        problems[folder] = f"{folder} has lost {counted(len(paths), 'photo')} and holds no other."
    if problems:
        lines = [f"{problem}\n  {shlex.quote(f'--remove={place}')}" for place, problem in problems.items()]
        raise UserError(
            "The index keeps the photos of these places, which may be on a disk that is not mounted. Mount it, name "
            f"their new place with --source or --images, or drop them with the flag that is shown:{listing(lines)}"
        )
