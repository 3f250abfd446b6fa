"""Changes an index: adds photos, follows those that moved, and drops those that are gone."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..base.console import counted, notice, progress_bar
from ..base.errors import UserError, listing
from ..base.files import storage
from ..base.files.locking import Lease, locked
from ..base.files.text import normalized, trimmed
from ..base.parallel import in_threads
from ..base.signals import deferring_stop
from ..datasets.images.origins import Origin, StoredImage
from ..datasets.images.reading import UnreadableImage, read_image_bytes, read_picture
from ..datasets.photos.photo import Photo
from ..inference.describer import Describer
from . import index_store
from .index_parts import NO_FILE, Entry
from .index_store import Descriptors, Manifest
from .staleness import CHANGED, MISSING, digest_of, doubtful_folders, staleness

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

    def __init__(self, folder: str, manifest: Manifest, stored: Descriptors, lease: Lease) -> None:
        self._folder, self._manifest, self._stored, self._lease = folder, manifest, stored, lease
        self.changes = Changes()
        self.unreadable: dict[str, str] = {}  # The reason, by path.
        self._entries: list[Entry] = []
        self._vectors: list[np.ndarray] = []
        self._removed: list[str] = []
        self._has_written = False
        self._followed: set[int] = set()  # The rows of photos that were found in a new place.
        self._misfiled: list[Entry] = []  # Those of them that left their class's folder, and kept its label.
        self._saved_at = time.monotonic()

    def add(self, photos: Sequence[Photo], describer: Describer) -> None:
        """A photo without a label keeps the one that it has."""
        distinct = {path_in_index(photo): photo for photo in photos}
        due = [(entry, photo) for path, photo in distinct.items() if (entry := self._unless_stored(path, photo))]
        waiting: list[Entry] = []

        def unknown(advance: Callable[[], object]) -> Iterator[Photo]:
            find = self._stored.finder()
            for entry, content in in_threads(lambda each: self._read(each[0], each[1].origin), due):
                if isinstance(content, UnreadableImage):
                    self.unreadable[entry.path] = str(content)
                elif not self._reuse(entry, find(entry.digest)):
                    waiting.append(entry)
                    yield Photo.of(content)
                    continue
                advance()

        with progress_bar("Indexing", len(due), unit=" photos") as bar, contextlib.ExitStack() as stack:
            stack.callback(self._save)  # Ctrl-C loses no descriptor.
            for number, outcome in describer.as_ready(unknown(bar.update)) if due else ():
                if isinstance(outcome, str):
                    self.unreadable[waiting[number].path] = outcome
                else:
                    self.changes.added += 1
                    self._put(waiting[number], outcome)
                bar.update()

    def named(self, places: Sequence[str]) -> list[str]:
        """The paths to remove for these photos or folders."""
        found = {place: paths_within(self._stored, place) for place in places}
        if unknown := [place for place, paths in found.items() if not paths]:
            raise UserError(
                f"Nothing was removed, since {self._folder} has no photo at or below these paths. "
                f"Write them as `search` does:{listing(unknown)}"
            )
        return [path for paths in found.values() for path in paths]

    def remove(self, paths: Iterable[str]) -> None:
        self._removed += (known := [path for path in dict.fromkeys(paths) if self._stored.get(path)])
        self.changes.removed += len(known)
        self._save()

    def prune(self, describer: Describer, source: str = "") -> None:
        """Describes edited photos again, and drops deleted ones. `source` has just been read."""
        states = {entry.path: staleness(entry) for entry in self._stored if entry.size != NO_FILE}
        present = [path for path, state in states.items() if state in ("", CHANGED)]
        self.add([Photo.of(path) for path in present], describer)
        missing = [path for path, state in states.items() if state == MISSING]
        doubtful = {
            folder: paths
            for folder, paths in doubtful_folders(missing, present).items()
            if not _is_of_class(folder, self._stored[paths[0]].label, source)
        }
        kept = {path for paths in doubtful.values() for path in paths}
        self.remove(path for path in missing if path not in kept)
        if doubtful:
            lines = [f"{folder}: {counted(len(paths), 'photo')}" for folder, paths in doubtful.items()]
            notice(
                f"kept {counted(len(kept), 'missing photo')}, since these folders may be on a disk that is not "
                f"mounted. If they have moved, index the new place. If they are deleted, name them with --remove:"
                f"{listing(lines)}"
            )

    def finish(self) -> None:
        if lines := [f"{entry.path}: {entry.label}" for entry in self._misfiled]:
            notice(
                f"photos that have left their class's folder ({len(lines):,}) keep their old labels. "
                f"To relabel them, run `index` with --source:{listing(lines, most=5)}"
            )
        if self._has_written:
            self._lease.confirm()
            self._stored.tidy()

    def _unless_stored(self, path: str, photo: Photo) -> Entry | None:
        """The photo's entry as far as it is known unread, or None if the index has just that."""
        if not isinstance(photo.origin, str):
            return Entry(path, NO_FILE, 0, label=photo.class_name)
        entry = Entry(path, 0, 0, label=photo.class_name)
        with contextlib.suppress(OSError):  # Reading it will say what is wrong.
            status = os.stat(path)
            entry = entry._replace(size=status.st_size, time=status.st_mtime_ns)
        old = self._stored.get(path)
        return None if old and old[:3] == entry[:3] and old.digest and photo.class_name in (None, old.label) else entry

    def _read(self, entry: Entry, image: Origin) -> tuple[Entry, Origin | UnreadableImage]:
        """The digest and the descriptor come from the same bytes, even if the file changes meanwhile."""
        try:
            if isinstance(content := read_image_bytes(image) if isinstance(image, str | StoredImage) else image, bytes):
                return entry._replace(digest=digest_of(content)), content
            pixels = read_picture(image, self._manifest.white_level).rgb
            return entry._replace(digest=digest_of(repr(pixels.size).encode() + pixels.tobytes())), pixels
        except UnreadableImage as error:
            return entry, error

    def _reuse(self, entry: Entry, alike: list[int]) -> bool:
        """Stores the entry if its descriptor is known. `alike` are the rows with its content."""
        old = self._stored.get(entry.path)
        if old and (old.digest == entry.digest or (not old.digest and old[:3] == entry[:3])):
            self.changes.relabelled += entry.label not in (None, old.label)
            if entry._replace(label=entry.label or old.label) != old:
                self._put(entry, self._stored.vectors_at([self._stored.row_of(entry.path)])[0])
            return True
        if not alike:
            return False
        if former := self._former(alike):
            if not entry.label:
                entry = entry._replace(label=former.label)
                if entry.label in _folders_of(former.path) - _folders_of(entry.path):
                    self._misfiled.append(entry)
            self.changes.moved += 1
        else:
            self.changes.added += 1
        self._put(entry, self._stored.vectors_at(alike[:1])[0])
        return True

    def _former(self, alike: list[int]) -> Entry | None:
        """The entry that this photo had before it was moved. If its file is still there, this is a copy."""
        for row in alike:
            former = self._stored.entry_at(row)
            if row not in self._followed and (state := staleness(former)) in (MISSING, CHANGED):
                self._followed.add(row)
                if state == MISSING:  # Otherwise another photo has taken its name.
                    self._removed.append(former.path)
                return former
        return None

    def _put(self, entry: Entry, vector: np.ndarray) -> None:
        old = self._stored.get(entry.path)
        self._entries.append(entry._replace(label=entry.label or (old.label if old else None)))
        self._vectors.append(vector)
        if time.monotonic() - self._saved_at > _SECONDS_PER_PART or len(self._entries) >= _MOST_ROWS_PER_PART:
            self._save()

    def _save(self) -> None:
        with deferring_stop() as request:
            if self._entries or self._removed:
                self._lease.confirm()
                if not self._has_written:  # Raises the format's version: an earlier release would miss removals.
                    index_store.write_manifest(self._folder, self._manifest)
                    self._has_written = True
                self._stored.add(self._entries, self._vectors, self._removed)
                self._entries, self._vectors, self._removed = [], [], []
        request.honour()
        self._saved_at = time.monotonic()


def _folders_of(path: str) -> set[str]:
    """Their names, as labels are spelled."""
    return set(map(normalized, Path(path).parts[:-1]))


def _is_of_class(folder: str, label: str | None, source: str) -> bool:
    """Whether it is the source's folder for that label, or lies in it. Then it was emptied, and is no mount point."""
    root = os.path.abspath(source)
    if not source or not Path(folder).is_relative_to(root) or os.path.islink(folder):
        return False
    return any(normalized(name) == label for name in Path(folder).relative_to(root).parts)


def path_in_index(photo: Photo) -> str:
    return os.path.abspath(photo.origin) if isinstance(photo.origin, str) else photo.name


def paths_within(stored: Descriptors, place: str) -> list[str]:
    """Those that have this name or path, or lie below it. It need not exist any more."""
    path = os.path.abspath(os.path.expanduser(place))
    if exact := [each for each in (place, path, trimmed(place)) if stored.get(each)]:  # `Index.add` trims names.
        return exact[:1]
    return [entry.path for entry in stored if place and entry.path.startswith(os.path.join(path, ""))]
