"""Which photos count in mAP, and the scores that follow from that. Training and `eval` both take them from here.

A photo of the gallery is relevant to a query if it has the query's class. A query ignores, as if they were not there:

- itself and its copies, which have the same pixels;
- junk, which has the label -1;
- the photos of both its own class and its own group, such as the rest of its burst or of its camera's track.

A query counts only if something relevant is left. Photos that the model has learnt never get here as queries.
"""

import collections
import dataclasses
import functools
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..datasets.photos.photo import Photo
from ..retrieval.expansion import CANDIDATES, expanded_ranking, mean_of
from ..retrieval.neighbours import nearest
from ..retrieval.recognition import JUNK, VOTERS, Recognition, recognise

DEPTH = 100
_QUERIES_AT_ONCE = 1024


class Described(NamedTuple):
    photos: Sequence[Photo]
    descriptors: np.ndarray


@dataclasses.dataclass(frozen=True)
class Searched:
    """The queries that count, each with its ranking of the gallery's rows and its number of relevant photos."""

    queries: Described
    gallery: Described
    rankings: list[np.ndarray]
    relevant: list[int]
    hits: list[np.ndarray]

    @functools.cached_property
    def votes(self) -> list[Recognition]:
        return recognitions(self.queries, self.gallery)

    def by_query(self) -> dict[str, np.ndarray]:
        """Each score is the mean of these."""
        precisions = [average_precision_at_100(*each) for each in zip(self.hits, self.relevant, strict=True)]
        recalls = {f"recall@{k}": np.array([each[:k].any() for each in self.hits], float) for k in (1, 5)}
        return {"map@100": np.array(precisions)} | recalls

    def scores(self) -> dict[str, float]:
        means = {name: float(each.mean()) for name, each in self.by_query().items() if len(each)}
        return {"queries": len(self.hits)} | means


def search(queries: Described, gallery: Described, expand: int = 0) -> Searched:
    labels = np.array([each.class_name or "" for each in gallery.photos], object)
    sizes, ignored = collections.Counter(labels.tolist()), _ignored_rows(queries.photos, gallery.photos)
    relevant = [
        sizes[name] - int(np.sum(labels[own] == name)) if name not in (None, "", JUNK) else 0
        for name, own in zip((each.class_name for each in queries.photos), ignored, strict=True)
    ]
    counted = np.flatnonzero(relevant).tolist()
    asking = Described([queries.photos[n] for n in counted], queries.descriptors[counted])
    rankings = _rankings(asking.descriptors, gallery, [ignored[n] for n in counted], DEPTH, expand)
    hits = [labels[rows] == query.class_name for query, rows in zip(asking.photos, rankings, strict=True)]
    return Searched(asking, gallery, rankings, [relevant[n] for n in counted], hits)


def recognitions(queries: Described, gallery: Described) -> list[Recognition]:
    """What `search` would call each query, if the index lacked what the query ignores. --expand has no part in it."""
    rankings = _rankings(queries.descriptors, gallery, _ignored_rows(queries.photos, gallery.photos), VOTERS)
    labels = [each.class_name or None for each in gallery.photos]
    return [
        recognise([labels[row] for row in rows], (gallery.descriptors[rows] @ query).tolist())
        for query, rows in zip(queries.descriptors, rankings, strict=True)
    ]


def average_precision_at_100(is_hit: Sequence[bool] | np.ndarray, relevant: int) -> float:
    """As Google Landmarks defines it. scikit-learn's divides by the hits alone, and so forgives what was not found."""
    return summed_precision(is_hit[:DEPTH]) / min(relevant, DEPTH)


def summed_precision(is_hit: Sequence[bool] | np.ndarray) -> float:
    """Over the ranks of the hits."""
    ranks = np.flatnonzero(is_hit) + 1
    return float(np.sum(np.arange(1, len(ranks) + 1) / ranks))


def first_hits(ranking: Sequence[Hashable], relevant: Collection[Hashable]) -> list[bool]:
    """A repeated id uses up its rank and earns nothing."""
    firsts = {each: rank for rank, each in reversed(list(enumerate(ranking)))}
    return [each in relevant and firsts[each] == rank for rank, each in enumerate(ranking)]


def _ignored_rows(queries: Sequence[Photo], gallery: Sequence[Photo]) -> list[np.ndarray]:
    """Apart from the junk, which all ignore. Queries with the same ones share an array."""

    def keys_of(photo: Photo) -> tuple[Hashable, ...]:
        return *filter(None, photo.identities), *[(photo.class_name, photo.group)] * bool(photo.group)

    rows = collections.defaultdict(list)
    for row, photo in enumerate(gallery):
        for key in keys_of(photo):
            rows[key].append(row)

    @functools.cache
    def rows_of(keys: tuple[Hashable, ...]) -> np.ndarray:
        return np.unique(np.array([row for key in keys for row in rows.get(key, ())], int))

    return [rows_of(keys_of(query)) for query in queries]


def _rankings(
    queries: np.ndarray, gallery: Described, ignored: Sequence[np.ndarray], depth: int, expand: int = 0
) -> list[np.ndarray]:
    is_junk, index = np.array([each.class_name == JUNK for each in gallery.photos]), gallery.descriptors
    mean, kept = (mean_of([index]), CANDIDATES) if expand else (None, depth)
    rankings = [np.zeros(0, int)] * len(queries)
    # Those that ignore much are searched together, so that the others need few extra results.
    alike = collections.defaultdict(list)
    for number, own in enumerate(ignored if not is_junk.all() else ()):
        alike[(len(own) // kept).bit_length(), number // _QUERIES_AT_ONCE].append(number)
    for numbers in alike.values():
        count = min(kept + max(len(ignored[number]) for number in numbers), int(np.sum(~is_junk)))
        for number, rows in zip(numbers, nearest(queries[numbers], [index], count, is_junk, mean)[0], strict=True):
            rows = rows[~np.isin(rows, ignored[number])][:kept]
            if mean is not None and len(rows):
                rows = rows[expanded_ranking(queries[number], index[rows], mean, expand)[0]]
            rankings[number] = rows[:depth]
    return rankings
