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
    total, squares, freedom = float(sums.sum()), float(np.square(sums).sum()), max(1, len(sums) - 1)
    level = 1 - _FALSE_ALARMS / 2 / comparisons
    mean, reach = total / len(gains), float(stdtrit(freedom, level)) * math.sqrt(squares + 2) / len(gains)
    interval = [max(-1.0, mean - reach), min(1.0, mean + reach)]
    if abs(mean) > reach or abs(mean) < 1e-6:
        return Difference(mean, interval, 0 if abs(mean) > reach else None)
    factor = 1.0  # Of the photos, at which the expected total clears the interval with room to spare.
    while factor * abs(total) < stdtrit(factor * freedom, [level, _POWER]).sum() * math.sqrt(factor * squares + 2):
        factor *= 1.02
    return Difference(mean, interval, max(1, int(float(f"{(factor - 1) * len(gains):.2g}"))))
