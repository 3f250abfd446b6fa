"""95 % intervals of scores from 0 to 1, when photos come in groups that tend to be right or wrong together."""

import math

import numpy as np
from scipy.special import stdtrit

# A few groups that are nearly all right say little about how errors cluster. The estimate therefore leans towards the
# worst case, which in turn lets it count for more degrees of freedom. Both numbers come from simulations.
_WEIGHT_OF_WORST_CASE, _ADDED_FREEDOM = 0.03, 2


def mean_interval(values: np.ndarray, groups: np.ndarray) -> list[float]:
    """`values` has a score for each photo, and `groups` a number or a name."""
    count = len(np.unique(groups))
    return wilson(float(np.mean(values)), _variance_ratio(values, groups), count) if count > 1 else [0.0, 1.0]


def auroc_interval(auroc: float, *sides: tuple[np.ndarray, np.ndarray]) -> list[float]:
    """As DeLong's. Each side has the share of the pairs that each of its photos wins, and their groups."""
    if (count := min(len(np.unique(groups)) for _, groups in sides)) < 2:
        return [0.0, 1.0]
    return wilson(auroc, min(sum(_variance_ratio(*side) for side in sides), 1 / count), count)


def wilson(share: float, variance_ratio: float, groups: int) -> list[float]:
    """Wilson's interval, for as many independent answers as would vary so much: one over the ratio."""
    added = float(stdtrit(groups - 1 + _ADDED_FREEDOM, 0.975)) ** 2 * variance_ratio
    centre, reach = share + added / 2, math.sqrt(added * share * (1 - share) + added**2 / 4)
    return [max(0.0, min(share, (centre - reach) / (1 + added))), min(1.0, max(share, (centre + reach) / (1 + added)))]


def _variance_ratio(values: np.ndarray, groups: np.ndarray) -> float:
    """The variance of the mean, by leaving out one group at a time, over that of one right or wrong answer."""
    members = np.unique(groups, return_inverse=True)[1]
    sizes, sums, mean = np.bincount(members), np.bincount(members, values), float(np.mean(values))
    count, spread = len(sizes), mean * (1 - mean)
    variance = (count - 1) / count * float(np.square((sums - mean * sizes) / (len(values) - sizes)).sum())
    worst = float(np.square(sizes).sum()) / len(values) ** 2  # A group is as good as one photo.
    evidence = (count * spread) ** 2 if variance > 1e-18 else 0.0
    return (evidence * variance / (spread or 1) + _WEIGHT_OF_WORST_CASE * worst) / (evidence + _WEIGHT_OF_WORST_CASE)
