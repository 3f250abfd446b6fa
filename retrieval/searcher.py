"""An open index with its model: finds the photos that are most like each query, and names the query by their vote."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..base.console import counted, notice, progress_bar
from ..base.errors import UsageError, UserError, listing
from ..base.parallel import in_threads
from ..datasets.images.reading import UnreadableImage
from ..datasets.photos.photo import Photo
from ..inference.describer import LocalFeatures
from ..settings.retrieval import SearchSettings
from .index_parts import NO_FILE, Entry
from .index_store import Descriptors
from .indexing import open_describer
from .manifest import last_change
from .matching import match
from .recognition import VOTERS, recognise
from .staleness import staleness
from .updating import Update, writing_to

_CACHED_PHOTOS = 1500  # Their local features take up to 4 MB each.
_QUERIES_AT_ONCE = 256

Answer = dict[str, Any]
Result = dict[str, Any]
Hits = list[tuple[Entry, float]]


class Searcher:
    def __init__(self, folder: str, plugin: tuple[str, ...] = (), devices: int = 0) -> None:
        self._folder = os.path.abspath(folder)  # A program may change its working directory.
        self._stored = Descriptors(self._folder)
        self._manifest = self._stored.manifest
        self.describer = open_describer(folder, self._manifest, plugin, devices)
        self._lock = threading.Lock()
        # Local features come from the photos themselves, which keeps an index small.
        self._features_of_hit = functools.lru_cache(_CACHED_PHOTOS)(self._features_of_entry)

    @contextlib.contextmanager
    def current(self) -> Iterator[Descriptors]:
        """With all that has been written so far. If the folder is gone, what was loaded goes on answering."""
        with self._lock:
            if last_change(self._folder):
                self._refresh()
            yield self._stored

    @contextlib.contextmanager
    def updating(self) -> Iterator[Update]:
        """Searches in other threads wait for it. Unreadable images are raised once the others are stored."""
        with self._lock, writing_to(self._folder) as lease:
            self._refresh()
            yield (update := Update(self._stored, self.describer, lease))
            update.finish()
        if lines := [f"{path}: {problem}" for path, problem in update.unreadable.items()]:
            raise UserError(f"{counted(len(lines), 'image')} got no entry. Mend or remove:{listing(lines, 100)}")

    def require_labels(self, flag: str) -> None:
        with self.current() as stored:
            if len(stored) and not stored.has_labels:
                raise UsageError(f"--{flag} needs labels, and {self._folder} has none. Add them by `index --source`.")

    def search(self, queries: Sequence[Photo], wanted: SearchSettings, problems: dict[int, str]) -> Iterator[Answer]:
        """A query that cannot be read gets no answer, but an entry in `problems` under its position."""
        if wanted.min_score is not None:
            self.require_labels("min_score")
        with self.current():
            queries = self.describer.model.levelled(queries)
        described = self.describer.readable(queries, problems)
        with progress_bar("Searching", len(queries), hidden=len(queries) == 1, unit=" queries") as bar:
            while vectors := dict(itertools.islice(described, _QUERIES_AT_ONCE)):
                for number, (vote, hits) in zip(
                    vectors, self._find(np.array([*vectors.values()]), wanted), strict=True
                ):
                    results = [_result(entry, score, is_labelled=bool(vote)) for entry, score in hits]
                    if wanted.rerank:
                        query = self._features(queries[number])
                        results[: wanted.rerank] = self._by_inliers(query, hits[: wanted.rerank], results)
                    yield {"query": queries[number].name or None, **vote, "results": results[: wanted.top_k]}
                    bar.update()

    def _find(self, vectors: np.ndarray, wanted: SearchSettings) -> list[tuple[Answer, Hits]]:
        """The vote is always by the plain cosine, so that one threshold holds whatever reorders the results."""
        count = max(wanted.top_k, wanted.rerank)
        with self.current() as stored:

            def nearest(count: int, expand: int = 0) -> list[Hits]:
                return [[(stored[path], x) for path, x in each] for each in stored.search(vectors, count, expand)]

            ranked = nearest(max(count, VOTERS), wanted.expand)
            if len(stored) and not stored.has_labels:
                return [({}, hits[:count]) for hits in ranked]
            plain = nearest(VOTERS) if wanted.expand else ranked
        return [(_vote(voters, wanted.min_score), hits[:count]) for voters, hits in zip(plain, ranked, strict=True)]

    def _by_inliers(self, query: LocalFeatures | None, hits: Hits, results: list[Result]) -> list[Result]:
        def with_inliers(number: int) -> Result:
            other = self._features_of_hit(hits[number][0])
            return results[number] | {"inliers": len(match(query, other).inliers) if query and other else 0}

        return sorted(in_threads(with_inliers, range(len(hits))), key=lambda result: -result["inliers"])

    def _features_of_entry(self, entry: Entry) -> LocalFeatures | None:
        if entry.size == NO_FILE:
            notice(f"{entry.path} is no file of its own, so it gets no inliers.")
            return None
        return self._features(Photo.of(entry.path))

    def _features(self, photo: Photo) -> LocalFeatures | None:
        try:
            return self.describer.local_features(photo)
        except UnreadableImage as error:
            notice(f"{photo.name or 'a query'} cannot be verified, so it gets no inliers: {error}.")
            return None

    def _refresh(self) -> None:
        self._stored.refresh()
        self.describer.settle_white_level([], self._stored.manifest.white_level)
        if self._stored.manifest != self._manifest:
            raise UserError(f"{self._folder} has been made anew with another model or other flags. Open it again.")


def _vote(hits: Hits, min_score: float | None) -> Answer:
    label, score = recognise([entry.label for entry, _ in hits], [score for _, score in hits])
    if score is None:
        return {"label": None, "score": None}
    return {"label": label if min_score is None or round(score, 6) >= min_score else None, "score": round(score, 6)}


def _result(entry: Entry, score: float, is_labelled: bool) -> Result:
    result = {"path": entry.path, "score": round(score, 6)} | ({"label": entry.label} if is_labelled else {})
    return result | ({"stale": state} if (state := staleness(entry)) else {})
