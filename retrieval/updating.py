"""Changes the entries of an index. A descriptor is computed only for content that the index does not have."""

import contextlib
import dataclasses
import itertools
import os
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..base.console import progress_bar
from ..base.errors import UserError, listing
from ..base.files import storage
from ..base.files.locking import Lease, locked
from ..base.files.text import trimmed
from ..base.parallel import in_threads
from ..base.signals import deferring_stop
from ..datasets.images.origins import Origin, StoredImage
from ..datasets.images.reading import UnreadableImage, read_image_bytes, read_picture
from ..datasets.photos.photo import Photo
from ..datasets.sources.class_folders import image_files_below
from ..inference.describer import Describer
from .index_parts import NO_FILE, Entry
from .index_store import Descriptors
from .staleness import CHANGED, MISSING, digest_of, stale_among, staleness, stamped, upwards

_SECONDS_PER_PART = 60  # A killed process loses at most this much work.
_MOST_ROWS_PER_PART = 20_000


@dataclasses.dataclass
class Changes:
    added: int = 0  # New or edited.
    moved: int = 0
    relabelled: int = 0
    removed: int = 0


@contextlib.contextmanager
def writing_to(folder: str) -> Iterator[Lease]:
    with (
        storage.failing_as(f"Cannot write the index in {folder}", "Free some space, or choose another --index_path."),
        storage.folder_unless_unused(folder),
        locked(folder) as lease,
    ):
        storage.discard_temporaries(folder)
        yield lease


class Update:
    """Within `writing_to`. Each change is on the disk when its method returns."""

    def __init__(self, stored: Descriptors, describer: Describer, lease: Lease) -> None:
        self.stored, self._describer, self._lease = stored, describer, lease
        self.sources, self.removed = dict(stored.manifest.sources), dict(stored.manifest.removed)
        self.changes = Changes()
        self.unreadable: dict[str, str] = {}  # The reason, by path.
        self._entries: list[Entry] = []
        self._vectors: list[np.ndarray] = []
        self._dropped: list[str] = []
        self._followed: set[int] = set()  # The rows of photos that were found in a new place.
        self._unchanged: set[str] = set()  # Paths whose files were just found to be as they were.
        self._just_excluded: set[str] = set()  # Their copies may be wanted, and not yet indexed.
        self._saved_at = time.monotonic()

    def add(self, photos: Iterable[Photo]) -> None:
        """Photos that are named one by one. They come in even if they were removed before."""
        by_path = {path_in_index(photo): photo for photo in photos}
        above = {each for folder in set(map(os.path.dirname, by_path)) for each in upwards(folder)}
        whole = {x for x in above & self.removed.keys() if by_path.keys() >= set(map(str, image_files_below(Path(x))))}
        self.removed = {path: why for path, why in self.removed.items() if path not in whole and path not in by_path}
        sources = {path: self.stored[path].source for path in by_path if path in self.stored.paths}
        self.put({path: (photo, sources.get(path, "")) for path, photo in by_path.items()})

    def put(self, photos: Mapping[str, tuple[Photo, str]], listed: Container[str] = ()) -> None:
        """Takes each photo and its source by its path. `listed` are all paths that the sources have now."""
        entries = ((_entry_of(path, photo, source), photo) for path, (photo, source) in photos.items())
        due = [(entry, photo) for entry, photo in entries if not self._has(entry)]
        self._unchanged |= photos.keys() - {entry.path for entry, _ in due}
        self._describer.settle_white_level([photo for _, photo in due])
        removals = {why[0]: path for path, why in self.removed.items() if listed and path not in self._just_excluded}
        waiting: list[Entry] = []

        def unknown(advance: Callable[[], object]) -> Iterator[Photo]:
            find = self.stored.finder()
            for entry, content in in_threads(lambda each: self._read(each[0], each[1].origin), due):
                if isinstance(content, UnreadableImage):
                    self.unreadable[entry.path] = str(content)
                elif not self._settle(entry, find(entry.digest), removals.get(entry.digest, ""), listed):
                    waiting.append(entry)
                    yield Photo.of(content)
                    continue
                advance()

        with progress_bar("Indexing", len(due), unit=" photos") as bar, contextlib.ExitStack() as stack:
            stack.callback(self._save)  # Ctrl-C loses no descriptor.
            for number, outcome in self._describer.as_ready(unknown(bar.update)) if due else ():
                if isinstance(outcome, str):
                    self.unreadable[waiting[number].path] = outcome
                else:
                    self.changes.added += 1
                    self._store(waiting[number], outcome)
                bar.update()

    def remove(self, places: Sequence[str]) -> None:
        """Photos or folders, which no update brings back, or sources, which are forgotten."""
        paths = {place: os.path.abspath(os.path.expanduser(place)) for place in places}
        found = {place: self._at(place, path) for place, path in paths.items()}
        known = {*self.sources, *self.removed}
        if unknown := [place for place, path in paths.items() if not found[place] and path not in known]:
            raise UserError(
                f"Nothing was removed, since {self.stored.folder} has no photo at or below these paths. "
                f"Write them as `search` does:{listing(unknown)}"
            )
        forgotten = {source for source in self.sources for path in paths.values() if is_within(source, path)}
        self.sources = {source: flags for source, flags in self.sources.items() if source not in forgotten}
        for place, path in paths.items():
            is_lost = not os.path.lexists(path) and path not in self.stored.paths  # Then it may come back.
            entries = (self.stored[each] for each in found[place] if not is_lost)
            is_covered = any(is_within(path, source) for source in self.sources)
            if there := [x for x in entries if (is_covered or x.source not in forgotten) and staleness(x) != MISSING]:
                self.removed |= {each.path: [each.digest, ""] for each in there if os.path.isabs(each.path)}
                self.removed |= {path: ["", ""]} if os.path.isdir(path) else {}
        of_sources = [each.path for each in self.stored if each.source in forgotten] if forgotten else []
        self.drop(itertools.chain(*found.values(), of_sources))

    def exclude(self, photos: Sequence[Photo], source: str) -> None:
        """They take the place of those that an earlier --exclude of this source has named."""
        digests = zip(photos, in_threads(self.digest_of, photos), strict=True)
        self._just_excluded.update(each.name for each in photos)
        self.removed = {path: why for path, why in self.removed.items() if why[1] != source}
        self.removed = {each.name: [digest, source] for each, digest in digests} | self.removed
        self.drop(each.name for each in photos)

    def digest_of(self, photo: Photo) -> str:
        return self._read(Entry("", 0, 0), photo.origin)[0].digest

    def drop(self, paths: Iterable[str]) -> None:
        self._dropped += (known := [path for path in dict.fromkeys(paths) if path in self.stored.paths])
        self.changes.removed += len(known)
        self._save()

    def stale(self) -> dict[str, str]:
        return stale_among(self.stored[path] for path in self.stored.paths if path not in self._unchanged)

    def finish(self) -> None:
        self._lease.confirm()
        with contextlib.suppress(OSError):  # The change is made, whether or not there is room to tidy up.
            self.stored.tidy()

    def _at(self, place: str, path: str) -> list[str]:
        if exact := [each for each in (place, path, trimmed(place)) if each in self.stored.paths]:
            return exact[:1]
        folder = os.path.join(path, "")
        return [each for each in self.stored.paths if each.startswith(folder)] if place else []

    def _has(self, entry: Entry) -> bool:
        """Whether the index has just this, as far as can be told without reading the photo."""
        old = self.stored.get(entry.path)
        return bool(old and entry.file and old == entry._replace(digest=old.digest, label=entry.label or old.label))

    def _read(self, entry: Entry, image: Origin) -> tuple[Entry, Origin | UnreadableImage]:
        """The digest and the descriptor come from the same bytes, even if the file changes meanwhile."""
        try:
            if isinstance(content := read_image_bytes(image) if isinstance(image, str | StoredImage) else image, bytes):
                return entry._replace(digest=digest_of(content)), content
            pixels = read_picture(image, self._describer.model.white_level).rgb
            return entry._replace(digest=digest_of(repr(pixels.size).encode() + pixels.tobytes())), pixels
        except UnreadableImage as error:
            return entry, error

    def _settle(self, entry: Entry, alike: list[int], removal: str, listed: Container[str]) -> bool:
        """False if the photo must be described. `alike` are the rows with its content, and `removal` a path."""
        old = self.stored.get(entry.path)
        if old and (old.digest == entry.digest or (not old.digest and old[:3] == entry[:3])):
            self.changes.relabelled += entry.label not in (None, old.label)
            if entry._replace(label=entry.label or old.label) != old:
                self._store(entry, self.stored.vector_of(entry.path))
        elif former := self._former(alike, listed):
            self.changes.moved += 1
            self._store(entry._replace(label=entry.label or former.label), self.stored.vectors_at(alike[:1])[0])
        elif removal and not (alike and removal in listed):  # A removed photo under a new name.
            self.removed[entry.path] = self.removed[removal]
            self._dropped += [entry.path] * bool(old)
        elif alike:
            self.changes.added += 1
            self._store(entry, self.stored.vectors_at(alike[:1])[0])
        else:
            return False
        return True

    def _former(self, alike: list[int], listed: Container[str]) -> Entry | None:
        """The entry that this photo had before it was moved. If that is still right, this is a copy."""
        for row in (row for row in alike if row not in self._followed):
            former = self.stored.entry_at(row)
            is_unlisted = former.source and listed and former.path not in listed
            if (state := MISSING if is_unlisted else staleness(former)) in (MISSING, CHANGED):
                self._followed.add(row)
                self._dropped += [former.path] * (state == MISSING)  # Otherwise another photo has taken its name.
                return former
        return None

    def _store(self, entry: Entry, vector: np.ndarray) -> None:
        old = self.stored.get(entry.path)
        self._entries.append(entry._replace(label=entry.label or (old.label if old else None)))
        self._vectors.append(vector)
        if time.monotonic() - self._saved_at > _SECONDS_PER_PART or len(self._entries) >= _MOST_ROWS_PER_PART:
            self._save()

    def _save(self) -> None:
        before, level = self.stored.manifest, self._describer.model.white_level
        manifest = dataclasses.replace(before, white_level=level, sources=self.sources, removed=self.removed)
        with deferring_stop() as request:
            if self._entries or self._dropped or vars(manifest) != vars(before):
                self._lease.confirm()
                self.stored.add(self._entries, self._vectors, self._dropped, manifest)
                self._entries, self._vectors, self._dropped = [], [], []
        request.honour()
        self._saved_at = time.monotonic()


def _entry_of(path: str, photo: Photo, source: str) -> Entry:
    entry = Entry(path, 0 if isinstance(photo.origin, str) else NO_FILE, 0, "", photo.class_name, source)
    with contextlib.suppress(OSError, ValueError):  # Reading it will say what is wrong.
        return entry if entry.size == NO_FILE else stamped(entry)
    return entry


def path_in_index(photo: Photo) -> str:
    return os.path.abspath(photo.origin) if isinstance(photo.origin, str) else photo.name


def is_within(path: str, place: str) -> bool:
    return path == place or path.startswith(os.path.join(place, ""))
