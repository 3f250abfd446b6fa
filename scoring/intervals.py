"""The confidence interval of an accuracy, when the examples come in groups that tend to be right or wrong together."""

import math

import numpy as np
from scipy.special import stdtrit

from ..base.console import notice


def accuracy_interval(is_right: np.ndarray, groups: np.ndarray) -> list[float]:
    """Wilson's 95 % interval, for as many independent examples as would vary as much as these groups do."""
    members = np.unique(groups, return_inverse=True)[1]
    sizes, hits = np.bincount(members), np.bincount(members, is_right)
    count, examples = len(sizes), len(members)
    if count < 2:
        notice("all the scored images are of one group, so the interval can say nothing.")
        return [0.0, 1.0]
    share = float(hits.sum() / examples)
    variance = float(np.square(hits - share * sizes).sum()) / examples**2
    # With no variance to go by, assume the worst: that a group is as good as one example.
    independent = share * (1 - share) / variance if variance > 1e-18 else examples**2 / float(np.square(sizes).sum())
    # Student's quantile, because the variance is itself estimated from the groups.
    return _wilson(share, min(independent, examples), float(stdtrit(count - 1 if count < examples else 1e9, 0.975)))


def _wilson(share: float, examples: float, quantile: float) -> list[float]:
    added = quantile**2 / examples
    centre, reach = share + added / 2, math.sqrt(added * share * (1 - share) + added**2 / 4)
    return [max(0.0, min(share, (centre - reach) / (1 + added))), min(1.0, max(share, (centre + reach) / (1 + added)))]
