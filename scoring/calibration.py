"""Whether an answer with a score of 0.9 is right nine times in ten, and the temperature that makes it so."""

import math
from typing import NamedTuple

import numpy as np

from ..classes.targets import TEMPERATURES

_BINS = 10


class Reliability(NamedTuple):
    """A value for each tenth of the scores' range that has answers."""

    answers: np.ndarray
    mean_score: np.ndarray
    share_right: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_right: np.ndarray) -> "Reliability":
        bins = np.unique(np.minimum(scores * _BINS, _BINS - 1).astype(int), return_inverse=True)[1]
        answers = np.bincount(bins)
        return cls(answers, np.bincount(bins, scores) / answers, np.bincount(bins, is_right) / answers)

    @property
    def error(self) -> float:
        """The expected calibration error (Guo et al., 2017)."""
        return float(np.average(np.abs(self.mean_score - self.share_right), weights=self.answers))


def fitted_temperature(tempered: np.ndarray, is_right: np.ndarray) -> float:
    """From each answer's score at each of `TEMPERATURES`: the one with the least log loss on "this answer is right".

    A few photos that are all right would ask for scores of 1. So the targets are Platt's, which stay short of 0 and 1,
    and a prior draws the result towards 1.
    """
    right, wrong = np.count_nonzero(is_right), np.count_nonzero(is_right == 0)
    targets = np.where(is_right, (right + 1) / (right + 2), 1 / (wrong + 2))[:, np.newaxis]
    scores, logarithms = tempered.astype(np.float64).clip(1e-6, 1 - 1e-6), np.log(TEMPERATURES)
    losses = -targets * np.log(scores) - (1 - targets) * np.log1p(-scores)
    totals = np.array([math.fsum(each) for each in losses.T]) + 2 * logarithms**2
    if not 0 < (best := int(totals.argmin())) < len(totals) - 1:
        return TEMPERATURES[best]
    left, middle, after = totals[best - 1 : best + 2]  # The parabola through these has its minimum between them.
    shift = (left - after) / (2 * (left - 2 * middle + after))
    return math.exp(logarithms[best] + shift * (logarithms[1] - logarithms[0]))
