"""An index on disk: index.json, the model that made it, and parts of descriptors, of which the later overrule."""

import bisect
import contextlib
import dataclasses
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..base.errors import UserError, reason
from ..base.files import storage
from ..base.files.json_data import field, from_json
from .expansion import CANDIDATES, expanded_ranking, mean_of
from .index_parts import Entry, Part, read_part, write_part
from .neighbours import nearest

FORMAT_VERSION = 4  # Version 3 rounds no shapes, version 2 has no digests, labels or removals, and 1 no checksums.
FILE, MODEL_FOLDER, PARTS = "index.json", "model", "parts"
_PART_FILE = re.compile(r"(\d{6,})\.(json|npy)")
_MOST_OUTDATED = 0.2  # The share of rows that every search may multiply in vain.
_SMALL_PART, _MOST_SMALL_PARTS = 4096, 32
_PART_BYTES = 2**26
_MEANT_IF_ABSENT = {"white_level": 0.0, "rounds_shapes": False}


@dataclasses.dataclass(frozen=True)
class Manifest:
    """How the descriptors were made."""

    model: str  # Where it came from, for messages.
    model_digest: str
    scales: list[float]
    max_side: int
    white_level: float = 0.0
    rounds_shapes: bool = False


def write_manifest(folder: str, manifest: Manifest) -> None:
    document = {"format_version": FORMAT_VERSION, **dataclasses.asdict(manifest)}
    storage.write_atomically(os.path.join(folder, FILE), json.dumps(document, indent=2).encode())


def read_manifest(folder: str) -> Manifest | None:
    """None if there is no index. The model is put in place last, so a start that was cut short is none either."""
    path = os.path.join(folder, FILE)
    with storage.failing_as(f"Cannot read {path} now", "Check --index_path and your access to it."):
        if not storage.exists(path):
            return None
        content, names = storage.read_bytes(path), storage.list_names(folder)
    try:
        document = json.loads(content)
        manifest = from_json(Manifest, _MEANT_IF_ABSENT | document if isinstance(document, dict) else document)
        if (version := field(document, "format_version", int)) > FORMAT_VERSION:
            raise UserError(f"{path} has format {version}, from a later evenstep. Upgrade to use it.")
        if not manifest.scales or not all(0 < scale <= 4 for scale in manifest.scales) or manifest.max_side < 0:
            raise ValueError("its scales or its max_side are out of range")
        if not 0 <= manifest.white_level < math.inf:
            raise ValueError("its white_level is out of range")
    except ValueError as error:
        raise UserError(f"{path} is damaged or not evenstep's: {reason(error)}. Choose another --index_path.") from None
    return manifest if MODEL_FOLDER in names or PARTS in names else None


class Descriptors:
    """The rows of all parts, joined. A photo's newest row counts, unless a later part removes the photo.

    Only the holder of the folder's lock may call `add` and `tidy`. Readers need no lock.
    """

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder, PARTS)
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
        return None if (row := self._rows.get(path)) is None else self.entry_at(row)

    def rows(self) -> list[int]:
        """Those that count, in order."""
        return list(self._rows.values())

    def row_of(self, path: str) -> int:
        return self._rows[path]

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

    def is_current(self) -> bool:
        return self._on_disk() == self._seen

    def refresh(self) -> None:
        """Takes in what others have written."""
        with storage.failing_as(f"Cannot read {self._folder} now", "Check your access to it, and try again."):
            while (listings := self._on_disk()) != self._seen:
                if listings[: len(self._seen)] != self._seen:
                    self._forget()
                try:
                    for listing in listings[len(self._seen) :]:
                        self._take(read_part(self._folder / listing[0], self._width))
                        self._seen.append(listing)
                except UserError:
                    if self._on_disk() == listings:  # Otherwise a writer has just tidied that part away.
                        raise

    def add(self, entries: Sequence[Entry], descriptors: Sequence[np.ndarray], removed: Sequence[str] = ()) -> None:
        """One change, which a kill leaves either whole or undone."""
        self._folder.mkdir(exist_ok=True)
        storage.discard_temporaries(str(self._folder))
        listing = self._folder / f"{int(self._parts[-1].listing.stem) + 1 if self._parts else 0:06d}.json"
        vectors = np.array(descriptors, np.float32) if len(entries) else self.vectors_at([])
        write_part(listing, entries, vectors, removed)
        self.refresh()

    def tidy(self) -> None:
        """Keeps searches fast, when many rows no longer count or many small parts have been added."""
        small = sum(1 for _ in itertools.takewhile(lambda part: len(part) < _SMALL_PART, reversed(self._parts)))
        if len(self) < (1 - _MOST_OUTDATED) * self._starts[-1]:
            self._rewrite(0)
        elif small > _MOST_SMALL_PARTS:
            self._rewrite(len(self._parts) - small)

    def search(self, queries: np.ndarray, k: int, expand: int = 0) -> list[list[tuple[str, float]]]:
        if not self._rows:
            return [[] for _ in queries]
        vectors, outdated = [part.descriptors for part in self._parts], self._outdated()
        if expand:
            rows, scores = self._expanded(queries, k, vectors, expand)
        else:
            rows, scores = nearest(queries, vectors, min(k, len(self)), outdated)
        paths = ([self._paths[row] for row in each] for each in rows.tolist())
        return [list(zip(*each, strict=True)) for each in zip(paths, scores.tolist(), strict=True)]

    def _expanded(
        self, queries: np.ndarray, k: int, vectors: list[np.ndarray], neighbours: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._mean is None:
            self._mean = mean_of(vectors, self._outdated())
        rows, scores = nearest(queries, vectors, min(max(k, CANDIDATES), len(self)), self._outdated(), self._mean)
        for query, own_rows, own_scores in zip(queries, rows[:, :CANDIDATES], scores[:, :CANDIDATES], strict=True):
            order, own_scores[:] = expanded_ranking(query, self.vectors_at(own_rows.tolist()), self._mean, neighbours)
            own_rows[:] = own_rows[order]
        return rows[:, :k], scores[:, :k]

    def _outdated(self) -> np.ndarray | None:
        if self._mask is None and len(self) < self._starts[-1]:
            self._mask = np.ones(self._starts[-1], bool)
            self._mask[self.rows()] = False
        return self._mask

    def _locate(self, row: int) -> tuple[Part, int]:
        number = bisect.bisect_right(self._starts, row) - 1
        return self._parts[number], row - self._starts[number]

    def _on_disk(self) -> list[tuple[str, int]]:
        """The listings in order, with their times, which tell those of an index that was made anew."""
        while True:
            found = filter(None, map(_PART_FILE.fullmatch, storage.list_names(str(self._folder))))
            names = sorted((each[0] for each in found if each[2] == "json"), key=len)
            with contextlib.suppress(FileNotFoundError):  # A writer has just tidied it away.
                return [(name, os.lstat(f"{self._folder}/{name}").st_mtime_ns) for name in names]

    def _forget(self) -> None:
        self._seen: list[tuple[str, int]] = []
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
        """Adds again what counts of the parts from `first` on, and deletes those parts.

        The index has the same content at every moment: the copies overrule their originals, and with the oldest part
        going first, no removal is deleted before the row that it overrules.
        """
        old, rows = self._parts[first:], [row for row in self.rows() if row >= self._starts[first]]
        removed = sorted({path for part in old for path in part.removed if first and path not in self._rows})
        step = max(_SMALL_PART, _PART_BYTES // old[0].descriptors.itemsize // old[0].descriptors.shape[1])
        for start in range(0, len(rows) or 1, step):  # At least one part, so that no number is used twice.
            chosen = rows[start : start + step]
            self.add([*map(self.entry_at, chosen)], [*self.vectors_at(chosen)], [] if start else removed)
        _flush_names(self._folder)
        for part in old:
            part.listing.unlink()
        self._discard_unlisted()
        self.refresh()

    def _discard_unlisted(self) -> None:
        """Descriptors without their .json file, also those that an earlier kill left."""
        for found in filter(None, map(_PART_FILE.fullmatch, names := storage.list_names(str(self._folder)))):
            if f"{found[1]}.json" not in names:
                (self._folder / found[0]).unlink()


def _flush_names(folder: Path) -> None:
    """After a power cut, the copies must be there if their originals are not."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
