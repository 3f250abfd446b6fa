"""Whether one model is better than another on the same photos, when those come in groups."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

_FALSE_ALARMS, _POWER = 0.05, 0.8


class Difference(NamedTuple):
    mean: float
    interval: list[float]
    # How many more photos would probably tell the models apart, if the difference is what it seems. None if it is 0.
    more_photos: int | None

    @property
    def is_clear(self) -> bool:
        return not self.interval[0] <= 0 <= self.interval[1]


def paired_difference(gains: np.ndarray, groups: np.ndarray, comparisons: int = 1) -> Difference:
    """`gains` has one model's score on each photo less the other's. The intervals of all `comparisons` hold together
    95 times in 100, by Bonferroni's rule.

    The variance is that of equal models, whose groups' sums would have any sign, as in McNemar's test. Agreement on a
    few photos proves little, so it counts one more photo for each side.
    """
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    mean, error = float(gains.mean()), math.sqrt(np.square(sums).sum() + 2) / len(gains)
    freedom = max(1, len(sums) - 1)
    reach = float(stdtrit(freedom, 1 - _FALSE_ALARMS / 2 / comparisons))
    interval = [max(-1.0, mean - reach * error), min(1.0, mean + reach * error)]
    if abs(mean) > reach * error or abs(mean) < 1e-6:
        return Difference(mean, interval, 0 if abs(mean) > reach * error else None)
    factor = 1.0
    for _ in range(20):  # More photos bring more groups, which narrow the interval twice over.
        quantiles = stdtrit(factor * freedom, [1 - _FALSE_ALARMS / 2 / comparisons, _POWER])
        factor = math.sqrt(factor * max(1.0, (quantiles.sum() * error / mean) ** 2))
    return Difference(mean, interval, max(1, int(float(f"{(factor - 1) * len(gains):.2g}"))))
