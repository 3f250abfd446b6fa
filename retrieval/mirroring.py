"""Makes an index mirror the sources that it remembers. A source that cannot be seen loses none of its photos."""

import dataclasses
import functools
import os
import shlex
from collections.abc import Mapping

from ..base.console import counted, notice
from ..base.errors import UserError, listing
from ..datasets.photos.finding import find_photos
from ..datasets.photos.photo import Photo
from ..datasets.photos.splits import SEARCHED
from ..settings.build import SourceFlags
from .index_parts import NO_FILE
from .photos import source_photos
from .staleness import CHANGED, MISSING, doubtful_folders, staleness
from .updating import Update, path_in_index


@dataclasses.dataclass(frozen=True)
class Listed:
    """What a source holds now."""

    flags: dict[str, str]
    photos: list[Photo]
    excluded: list[Photo] | None  # None without an --exclude.


def list_source(path: str, flags: dict[str, str], exclude: str = "") -> Listed:
    if not flags:
        return Listed(flags, find_photos([path]), None)
    photos, excluded = source_photos(dataclasses.replace(SourceFlags(exclude=exclude), **flags), SEARCHED)  # type: ignore[arg-type]
    return Listed(flags, photos, excluded if exclude else None)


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
            update.removed = {x: why for x, why in update.removed.items() if not f"{x}/".startswith(f"{source}/")}
        if listed.excluded is not None:
            update.exclude(listed.excluded, source)
    photos = _by_path(listings | dict(named))
    edited = (x.path for x in (update.stored if prune else ()) if not x.source and staleness(x) in ("", CHANGED))
    loose = {x: (Photo.of(x), "") for x in edited if update.stored[x].size != NO_FILE}
    update.put(loose | _without_removed(photos, update), photos.keys() | loose.keys())
    _drop_gone(update, photos, failures, prune)


def _by_path(listings: Mapping[str, Listed]) -> dict[str, tuple[Photo, str]]:
    ranked = sorted(listings.items(), key=lambda each: bool(each[1].flags))  # Those with labels overrule.
    return {path_in_index(photo): (photo, source) for source, listed in ranked for photo in listed.photos}


def _without_removed(photos: dict[str, tuple[Photo, str]], update: Update) -> dict[str, tuple[Photo, str]]:
    @functools.lru_cache(2**12)
    def is_removed(path: str) -> bool:
        return path in update.removed or ((folder := os.path.dirname(path)) != path and is_removed(folder))

    kept = {path: each for path, each in photos.items() if path in update.stored.paths or not is_removed(path)}
    if count := len(photos) - len(kept):
        notice(f"left out {counted(count, 'photo')} that --remove or --exclude has named.")
    return kept


def _drop_gone(update: Update, listed: Mapping[str, object], failures: Mapping[str, UserError], prune: bool) -> None:
    entries = list(update.stored)
    states = {each.path: staleness(each) for each in entries if each.size != NO_FILE}
    gone = [
        each.path
        for each in entries
        if (each.source not in failures if each.source else prune)
        and (states.get(each.path) == MISSING or (each.source and each.path not in listed))
    ]
    present = [path for path in states.keys() | listed.keys() if states.get(path) != MISSING and os.path.isfile(path)]
    doubtful = doubtful_folders((path for path in gone if states.get(path) == MISSING), present)
    kept = {path for paths in doubtful.values() for path in paths}
    unseen = {each.source for each in entries} & failures.keys()
    for moved in failures.keys() - unseen:  # All its photos were found elsewhere.
        del update.sources[moved]
    update.drop(path for path in gone if path not in kept)
    problems = {source: str(failures[source]) for source in sorted(unseen)}
    problems |= {folder: f"{folder} has lost all its {counted(len(x), 'photo')}." for folder, x in doubtful.items()}
    if problems:
        lines = [f"{problem}\n  {shlex.quote(f'--remove={place}')}" for place, problem in problems.items()]
        raise UserError(
            "The index keeps the photos of these places, which may be on a disk that is not mounted. Mount it, name "
            f"their new place with --source or --images, or drop them with the flag that is shown:{listing(lines)}"
        )
