"""How well a score tells known photos from those of no known class, and where to cut it."""

import math
from typing import Any

import numpy as np
from scipy.special import stdtrit

from .intervals import auroc_interval

_DIGITS = 6  # As `predict` and `search` print their scores.


def separation(known: np.ndarray, groups: np.ndarray, unknown: np.ndarray, keep: float) -> dict[str, Any]:
    """`groups` are those of the known photos. There is no `min_score` unless the score surely beats guessing."""
    known, unknown = known.astype(float), unknown.astype(float)
    wins, losses = _wins(known, unknown), _wins(-unknown, -known)
    auroc = float(wins.mean())
    interval = auroc_interval(auroc, (wins, groups), (losses, np.arange(len(unknown))))
    least = min_score(known, groups, keep) if interval[0] > 0.5 else None
    return {
        "unknown_examples": len(unknown),
        "unknown_auroc": auroc,
        "unknown_auroc_interval": interval,
        "min_score": least,
        "unknown_rejected": None if least is None else float(np.mean(unknown < least)),
    }


def min_score(known: np.ndarray, groups: np.ndarray, keep: float) -> float:
    """The highest that is expected to keep that share of new known photos, which is lower than for these ones.

    A new group may fall below all that were seen, so it takes the first places of the ranking, as in conformal
    prediction. With too few groups for that, the bound is that of a normal distribution.
    """
    count = len(np.unique(groups))
    size = len(known) / count
    rank = math.floor(round((1 - keep) * (len(known) + size) - size, 9))
    least = np.sort(known)[np.clip(rank, 0, len(known) - 1)]
    if rank < 0:
        reach = stdtrit(count - 1, keep) * math.sqrt((count + 1) / (count - 1)) if keep < 1 and count > 1 else math.inf
        least = max(0.0, min(least, known.mean() - reach * known.std()))
    # A little lower, since the last bits of a score depend on the batch that its photo is in.
    return max((math.floor(least * 10**_DIGITS) - 1) / 10**_DIGITS, 0.0)


def _wins(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of the others that each score is above. A tie counts half."""
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / 2 / len(others)
