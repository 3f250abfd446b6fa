"""The ground truth of Revisited Oxford and Paris (Radenović et al., 2018), and its three protocols."""

import dataclasses
import io
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..base.errors import UserError, reason
from .plain_pickle import read_plain_pickle
from .retrieval import first_hits

# The groups that are positive, and those that are ignored.
_PROTOCOLS = {
    "easy": (("easy",), ("junk", "hard")),
    "medium": (("easy", "hard"), ("junk",)),
    "hard": (("hard",), ("junk", "easy")),
}


@dataclasses.dataclass(frozen=True)
class Query:
    groups: dict[str, set[str]]  # Names of images that are easy, hard and junk.
    box: tuple[int, ...]  # Left, top, right, bottom.


@dataclasses.dataclass(frozen=True)
class GroundTruth:
    images: list[str]
    queries: dict[str, Query]

    def score(self, rankings: Mapping[str, Sequence[str]]) -> dict[str, dict[str, float]]:
        """The folder of the data set also holds the query photos, which are no part of the database."""
        outsiders, results = self.queries.keys() - set(self.images), {}
        for protocol, kinds in _PROTOCOLS.items():
            rows = []
            for name, query in self.queries.items():
                positives, ignored = (set().union(*(query.groups[each] for each in kind)) for kind in kinds)
                if positives:
                    rows.append(revisited_scores(rankings.get(name, ()), positives, ignored | outsiders))
            if rows:
                results[protocol] = {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
        return results


def revisited_scores(ranking: Sequence[str], positives: Collection[str], ignored: Collection[str]) -> dict[str, float]:
    """For one query: trapezoid AP, and precision and recall at 1, 5 and 10. Ignored images take up no rank."""
    ranks = np.flatnonzero(first_hits([name for name in ranking if name not in ignored], positives))
    before = np.arange(len(ranks))
    heights = np.where(ranks == 0, 1, before / np.maximum(ranks, 1)) + (before + 1) / (ranks + 1)
    scores = {"map": float(heights.sum() / 2 / len(positives))}
    for k in (1, 5, 10):
        # Precision stops at the last positive. In a ranking that is cut short, that lies past its end.
        depth = min(k, ranks[-1] + 1) if len(ranks) == len(positives) else k
        scores[f"mp@{k}"] = float(np.sum(ranks < depth) / depth)
        scores[f"mr@{k}"] = float(np.sum(ranks < k) / len(positives))
    return scores


def read_ground_truth(path: str) -> GroundTruth:
    try:
        content = Path(path).read_bytes()
        if content.startswith(b"MATLAB"):
            import scipy.io

            return _from_lists(scipy.io.loadmat(io.BytesIO(content), simplify_cells=True), first_index=1)
        return _from_lists(read_plain_pickle(content), first_index=0)
    except Exception as error:  # SciPy has many ways to fail on a damaged file.
        problem = f"it lacks {error}" if isinstance(error, KeyError) else reason(error)
        raise UserError(
            f"{path} cannot be read as ground truth: {problem}. Name a file such as gnd_roxford5k.mat."
        ) from None


def _from_lists(data: Mapping[str, Any], first_index: int) -> GroundTruth:
    images, names = ([str(name).strip() for name in np.atleast_1d(data[key])] for key in ("imlist", "qimlist"))
    by_number = dict(enumerate(images, start=first_index))
    queries = {}
    for name, truth in zip(names, [data["gnd"]] if isinstance(data["gnd"], dict) else data["gnd"], strict=True):
        groups = {kind: {by_number[int(n)] for n in np.ravel(truth[kind])} for kind in ("easy", "hard", "junk")}
        queries[name] = Query(groups, tuple(round(float(each)) for each in np.ravel(truth["bbx"])))
    return GroundTruth(images, queries)
