"""The descriptors of an index: the parts that its manifest lists, of which the later overrule."""

import bisect
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.files import storage
from .expansion import CANDIDATES, expanded_ranking, mean_of
from .index_parts import Entry, Part, read_part, write_part
from .manifest import PARTS, Manifest, last_change, require_manifest, write_manifest
from .neighbours import nearest

_PART_FILE = re.compile(r"(\d{6,})\.(json|npy)")
_MOST_OUTDATED = 0.2  # The share of rows that every search may multiply in vain.
_SMALL_PART, _MOST_SMALL_PARTS = 4096, 32
_PART_BYTES = 2**26


class Descriptors:
    """The rows of all parts, joined. A photo's newest row counts, unless a later part removes the photo.

    Only the holder of the folder's lock may call `add` and `tidy`. Readers need no lock.
    """

    manifest: Manifest

    def __init__(self, folder: str) -> None:
        self.folder, self._seen = folder, b"?"
        self._mean: np.ndarray | None = None  # This and the next are found when a search first needs them.
        self._mask: np.ndarray | None = None
        self._forget()
        self.refresh()

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Entry]:
        return map(self.entry_at, self.rows())

    def __getitem__(self, path: str) -> Entry:
        return self.entry_at(self._rows[path])

    def get(self, path: str) -> Entry | None:
        return self[path] if path in self._rows else None

    @property
    def paths(self) -> Collection[str]:
        return self._rows.keys()

    def rows(self) -> list[int]:
        """Those that count, in order."""
        return list(self._rows.values())

    def vector_of(self, path: str) -> np.ndarray:
        return self.vectors_at([self._rows[path]])[0]

    def entry_at(self, row: int) -> Entry:
        part, place = self._locate(row)
        return part.entry(place)

    def vectors_at(self, rows: Sequence[int]) -> np.ndarray:
        vectors = [part.descriptors[place] for part, place in map(self._locate, rows)]
        return np.array(vectors, np.float32).reshape(len(rows), self._width or 0)

    @property
    def has_labels(self) -> bool:
        return self._labelled > 0

    def finder(self) -> Callable[[str], list[int]]:
        """Gives the rows that count now and have a digest. They stay valid through `add`, though not through `tidy`."""
        rows = np.array(self.rows(), int)
        digests = np.concatenate([np.zeros(0, "S1"), *(part.digests for part in self._parts)])[rows]
        rows, digests = rows[order := np.argsort(digests, kind="stable")], digests[order]

        def find(digest: str) -> list[int]:
            return rows[digests.searchsorted(digest.encode()) : digests.searchsorted(digest.encode(), "right")].tolist()

        return find

    def refresh(self) -> None:
        """Takes in what has been written since."""
        with storage.failing_as(f"Cannot read {self.folder} now", "Check your access to it, and try again."):
            while (change := last_change(self.folder)) != self._seen:
                try:
                    self._load(require_manifest(self.folder))
                    self._seen = change
                except UserError:
                    if last_change(self.folder) == change:  # Otherwise a writer has just tidied that part away.
                        raise

    def add(
        self,
        entries: Sequence[Entry],
        descriptors: Sequence[np.ndarray],
        removed: Sequence[str] = (),
        manifest: Manifest | None = None,
    ) -> None:
        """One change, which counts once the manifest is replaced. So a kill leaves it either whole or undone."""
        if self.manifest.parts is None:  # Or a kill could leave a file that seems to be half of a part.
            self._commit(self._parts, self.manifest)
        new = [self._write(entries, descriptors, removed)] if entries or removed else []
        self._commit([*self._parts, *new], manifest or self.manifest)

    def tidy(self) -> None:
        """Keeps searches fast, when many rows no longer count or many small parts have been added."""
        small = sum(1 for _ in itertools.takewhile(lambda part: len(part) < _SMALL_PART, reversed(self._parts)))
        try:
            if len(self) < (1 - _MOST_OUTDATED) * self._starts[-1]:
                self._rewrite(0)
            elif small > _MOST_SMALL_PARTS:
                self._rewrite(len(self._parts) - small)
        finally:
            self._discard_unlisted()

    def search(self, queries: np.ndarray, k: int, expand: int = 0) -> list[list[tuple[str, float]]]:
        if not self._rows:
            return [[] for _ in queries]
        vectors, outdated = [part.descriptors for part in self._parts], self._outdated()
        if expand:
            self._mean = mean = mean_of(vectors, outdated) if self._mean is None else self._mean
            rows, scores = nearest(queries, vectors, min(max(k, CANDIDATES), len(self)), outdated, mean)
            for query, own_rows, own_scores in zip(queries, rows[:, :CANDIDATES], scores[:, :CANDIDATES], strict=True):
                order, own_scores[:] = expanded_ranking(query, self.vectors_at(own_rows.tolist()), mean, expand)
                own_rows[:] = own_rows[order]
        else:
            rows, scores = nearest(queries, vectors, min(k, len(self)), outdated)
        paths = ([self._paths[row] for row in each] for each in rows[:, :k].tolist())
        return [list(zip(*each, strict=True)) for each in zip(paths, scores[:, :k].tolist(), strict=True)]

    def _outdated(self) -> np.ndarray | None:
        if self._mask is None and len(self) < self._starts[-1]:
            self._mask = np.ones(self._starts[-1], bool)
            self._mask[self.rows()] = False
        return self._mask

    def _locate(self, row: int) -> tuple[Part, int]:
        number = bisect.bisect_right(self._starts, row) - 1
        return self._parts[number], row - self._starts[number]

    def _load(self, manifest: Manifest) -> None:
        listed = dict.fromkeys(self._on_disk()) if manifest.parts is None else manifest.parts
        if [*listed.items()][: len(self._parts)] != [(part.name, part.checksum) for part in self._parts]:
            self._forget()
        for name, checksum in [*listed.items()][len(self._parts) :]:
            self._take(read_part(self._listing(name), self._width, checksum))
        if manifest.parts is None:  # What such an index has dropped although the file is there, a user has removed.
            dropped = {x for part in self._parts for x in part.removed if x not in self._rows and os.path.isfile(x)}
            removed = {x: [self.entry_at(row).digest, ""] for row, x in enumerate(self._paths) if x in dropped}
            manifest = dataclasses.replace(manifest, removed=removed)
        self.manifest = manifest

    def _on_disk(self) -> list[str]:
        found = map(_PART_FILE.fullmatch, storage.list_names(os.path.join(self.folder, PARTS)))
        return sorted({each[1] for each in found if each}, key=int)

    def _listing(self, name: str) -> Path:
        return Path(self.folder, PARTS, f"{name}.json")

    def _write(self, entries: Sequence[Entry], descriptors: Sequence[np.ndarray], removed: Sequence[str]) -> Part:
        listing = self._listing(f"{max(map(int, self._on_disk()), default=-1) + 1:06d}")
        listing.parent.mkdir(exist_ok=True)
        write_part(listing, entries, np.array(descriptors, np.float32) if entries else self.vectors_at([]), removed)
        return read_part(listing, self._width)

    def _commit(self, parts: Sequence[Part], manifest: Manifest) -> None:
        if parts:
            storage.flush_to_disk(os.path.join(self.folder, PARTS))  # Their names must survive a power cut.
        write_manifest(self.folder, dataclasses.replace(manifest, parts={each.name: each.checksum for each in parts}))
        self.refresh()

    def _forget(self) -> None:
        self._parts: list[Part] = []
        self._starts = [0]  # The first row of each part, and the number of all.
        self._paths: list[str] = []
        self._rows: dict[str, int] = {}
        self._labelled = 0
        self._width: int | None = None

    def _take(self, part: Part) -> None:
        first = self._starts[-1]
        for path in itertools.chain(part.removed, part.paths):
            if (row := self._rows.pop(path, None)) is not None:
                self._labelled -= self.entry_at(row).label is not None
        self._parts.append(part)
        self._paths += part.paths
        self._starts.append(first + len(part))
        self._rows.update(zip(part.paths, itertools.count(first)))
        self._labelled += sum(label is not None for label in part.labels)
        self._width, self._mean, self._mask = part.descriptors.shape[1], None, None

    def _rewrite(self, first: int) -> None:
        """Replaces the parts from `first` on by what counts of them."""
        old, rows = self._parts[first:], [row for row in self.rows() if row >= self._starts[first]]
        removed = sorted({path for part in old for path in part.removed if first and path not in self._rows})
        step = max(_SMALL_PART, _PART_BYTES // old[0].descriptors.itemsize // old[0].descriptors.shape[1])
        pieces = [rows[start : start + step] for start in range(0, len(rows) or 1, step)]
        new = [self._write([*map(self.entry_at, each)], [*self.vectors_at(each)], removed) for each in pieces]
        self._commit([*self._parts[:first], *new], self.manifest)

    def _discard_unlisted(self) -> None:
        """Also what a kill or a full disk has left."""
        storage.flush_to_disk(self.folder)  # After a power cut, the manifest must not list them.
        storage.discard_temporaries(os.path.join(self.folder, PARTS))
        for name in set(self._on_disk()) - {part.name for part in self._parts}:
            for suffix in (".json", ".npy"):
                self._listing(name).with_suffix(suffix).unlink(missing_ok=True)
