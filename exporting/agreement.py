"""How closely a quantised model follows the float one."""

import enum
from typing import NamedTuple

import numpy as np

from ..classes.targets import YES
from ..settings.export import CLASSIFIER


class Grade(enum.IntEnum):
    POOR, FAIR, CLOSE = range(3)


# The least for FAIR and CLOSE.
_COSINES = (0.98, 0.995)
_SAME_ANSWERS = (0.9, 0.93)
# The most. Near ties flip under the slightest noise, so the answers alone hardly tell a fair model from a close one.
_SHIFTS = (0.06, 0.03)


class Agreement(NamedTuple):
    grade: Grade
    figures: str


def agreement_of(actual: np.ndarray, expected: np.ndarray, kind: str, multi_label: bool) -> Agreement:
    if kind != CLASSIFIER:
        cosine = float(np.sum(actual * expected, axis=1).mean())
        return Agreement(Grade(sum(cosine >= least for least in _COSINES)), f"a mean cosine of {cosine:.4f}")
    is_same = ((actual >= YES) == (expected >= YES)).all(1) if multi_label else actual.argmax(1) == expected.argmax(1)
    same, shift = float(is_same.mean()), float(np.abs(actual - expected).max(axis=1).mean())
    grade = Grade(sum(same >= least and shift <= most for least, most in zip(_SAME_ANSWERS, _SHIFTS, strict=True)))
    return Agreement(grade, f"the same answer for {same:.1%}, and probabilities within {shift:.3f} on average")
