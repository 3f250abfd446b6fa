"""The scores of Google Landmarks and of Revisited Oxford and Paris, as fractions."""

import collections
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from ..retrieval.expansion import CANDIDATES, expanded_ranking, mean_of
from ..retrieval.neighbours import nearest
from ..retrieval.recognition import VOTERS, Recognition, recognise

DEPTH = 100
NO_LABEL = -1
Described = Mapping[str, np.ndarray]  # `descriptors`, `labels` and `fingerprints`, with a row per image.


def average_precision_at_100(is_hit: Sequence[bool] | np.ndarray, relevant: int) -> float:
    ranks = np.flatnonzero(is_hit[:DEPTH]) + 1
    return float(np.sum(np.arange(1, len(ranks) + 1) / ranks) / min(relevant, DEPTH))


def first_hits(ranking: Sequence[Hashable], relevant: Collection[Hashable]) -> list[bool]:
    """A repeated id uses up its rank and earns nothing."""
    firsts = {each: rank for rank, each in reversed(list(enumerate(ranking)))}
    return [each in relevant and firsts[each] == rank for rank, each in enumerate(ranking)]


def score_by_label(queries: Described, index: Described, expand: int = 0) -> dict[str, float]:
    """The same label means relevant. A query's own image does not count, nor does a query with nothing to find."""
    owns, precisions, recalls = _own_rows(queries, index), [], []
    rankings, counts = _rankings(owns, queries, index, expand), _relevant_counts(owns, queries, index)
    for ranking, label, relevant in zip(rankings, queries["labels"].tolist(), counts, strict=True):
        if relevant:
            is_hit = index["labels"][ranking] == label
            precisions.append(average_precision_at_100(is_hit, relevant))
            recalls.append(is_hit[0])
    scores = {"map@100": float(np.mean(precisions)), "recall@1": float(np.mean(recalls))} if precisions else {}
    return {"queries": len(precisions)} | scores


def findable(queries: Described, index: Described) -> np.ndarray:
    """Whether the index has another image with each query's label."""
    return np.array(_relevant_counts(_own_rows(queries, index), queries, index)) > 0


def recognitions(queries: Described, index: Described) -> list[Recognition]:
    """What `search` would call each query, if the index had no copy of it. --expand has no part in the vote."""
    rankings = _rankings_without(_own_rows(queries, index), queries["descriptors"], index["descriptors"], VOTERS)
    return [
        recognise(
            [None if label == NO_LABEL else label for label in index["labels"][ranking[:VOTERS]].tolist()],
            (index["descriptors"][ranking[:VOTERS]] @ query).tolist(),
        )
        for query, ranking in zip(queries["descriptors"], rankings, strict=True)
    ]


def _own_rows(queries: Described, index: Described) -> list[list[int]]:
    rows = collections.defaultdict(list)
    for row, fingerprint in enumerate(index["fingerprints"]):
        rows[fingerprint.tobytes()].append(row)
    return [rows.get(fingerprint.tobytes(), []) for fingerprint in queries["fingerprints"]]


def _relevant_counts(owns: Sequence[list[int]], queries: Described, index: Described) -> list[int]:
    labels, in_index = index["labels"], collections.Counter(index["labels"].tolist())
    return [
        in_index[label] - int(np.count_nonzero(labels[own] == label)) if label >= 0 else 0
        for label, own in zip(queries["labels"].tolist(), owns, strict=True)
    ]


def _rankings(owns: Sequence[list[int]], queries: Described, index: Described, expand: int) -> list[np.ndarray]:
    searched = (owns, queries["descriptors"], index["descriptors"])
    return _expanded_rankings(*searched, expand) if expand else _rankings_without(*searched, DEPTH)


def _expanded_rankings(
    owns: Sequence[list[int]], queries: np.ndarray, index: np.ndarray, neighbours: int
) -> list[np.ndarray]:
    mean = mean_of([index])
    candidates = (rows[:CANDIDATES] for rows in _rankings_without(owns, queries, index, CANDIDATES, mean))
    return [
        rows[expanded_ranking(query, index[rows], mean, neighbours)[0]] if len(rows) else rows
        for query, rows in zip(queries, candidates, strict=True)
    ]


def _rankings_without(
    owns: Sequence[list[int]], queries: np.ndarray, index: np.ndarray, depth: int, mean: np.ndarray | None = None
) -> list[np.ndarray]:
    """Each query's best rows, without copies of itself.

    A query with many copies is searched separately, so that the others need few extra results.
    """
    groups = collections.defaultdict(list)
    for number, own in enumerate(owns):
        groups[own[0] if len(own) > depth else None].append(number)
    rankings: dict[int, np.ndarray] = {}
    for first_copy, numbers in groups.items():
        if first_copy is None:
            rows, _ = nearest(queries[numbers], [index], depth + max(len(owns[n]) for n in numbers), mean=mean)
            rankings |= {n: ranking[~np.isin(ranking, owns[n])] for n, ranking in zip(numbers, rows, strict=True)}
        else:
            skipped = np.isin(np.arange(len(index)), own := owns[numbers[0]])
            rows, _ = nearest(queries[numbers], [index], max(1, min(depth, len(index) - len(own))), skipped, mean)
            rankings |= dict(zip(numbers, rows, strict=True))
    return [rankings[number] for number in range(len(owns))]


def global_average_precision(answers: Mapping[str, tuple[str, float]], truths: Mapping[str, Collection[str]]) -> float:
    """Each image has at most one answer, a landmark with its score. An answer on an image without one is wrong."""
    ordered = sorted(answers, key=lambda image: (-answers[image][1], image, answers[image][0]))
    ranks = np.flatnonzero([answers[image][0] in truths[image] for image in ordered]) + 1
    return float(np.sum(np.arange(1, len(ranks) + 1) / ranks) / sum(map(bool, truths.values())))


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
