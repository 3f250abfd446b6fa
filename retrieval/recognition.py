"""Names a query by the vote of its nearest photos."""

import collections
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

JUNK = "-1"  # The label of a photo that counts neither for nor against a query, as in Market-1501.
VOTERS = 10  # The nearest photos that have a say, however many results are asked for.
_VOTES_PER_LABEL = 3  # Otherwise a large class would outvote a new one by its size alone.
_POWER = 8
_LEAST_DISTANCE = 1e-5  # Nearer than this is the same photo, and the rest is rounding.


class Recognition(NamedTuple):
    label: Any  # None if no voter has one.
    score: float | None  # The cosine of the nearest photo with that label.


def recognise(labels: Sequence[Hashable | None], similarities: Sequence[float]) -> Recognition:
    """Takes a query's neighbours, the nearest first. Junk and unlabelled ones abstain, and a tie goes to the nearer.

    A vote's weight is an inverse power of the cosine distance. Only ratios of distances then matter, so the rule suits
    a model whose cosines all lie above 0.9 as well as one whose cosines are spread out.
    """
    voters = collections.defaultdict(list)
    for label, similarity in zip(labels[:VOTERS], similarities[:VOTERS], strict=True):
        if label not in (None, JUNK):
            voters[label].append(float(similarity))
    if not voters:
        return Recognition(None, None)
    winner = max(voters, key=lambda label: sum(map(_weight, voters[label][:_VOTES_PER_LABEL])))
    return Recognition(winner, voters[winner][0])


def _weight(similarity: float) -> float:
    return max(1 - similarity, _LEAST_DISTANCE) ** -_POWER
