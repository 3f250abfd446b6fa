"""What stood out in the steps on the way. A run logs only some steps, and never the loss of a single photo."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.errors import listing

_STEPS_BACK, _MOST_PHOTOS = 3, 5


class Passed(NamedTuple):
    step: int
    loss: float
    worst_slot: int
    worst_loss: float
    usual_loss: float  # The median of its batch.

    @classmethod
    def of(cls, step: int, loss: float, by_example: np.ndarray) -> "Passed":
        known = np.nan_to_num(by_example, nan=0, posinf=0)
        return cls(step, loss, int(known.argmax()), float(known.max()), float(np.median(known)))


def describe_spikes(passed: Sequence[Passed], ids_at: Callable[[int], Sequence[str]]) -> str:
    """Losses fall as a run goes on, so each is set beside those just before it."""
    losses = np.array([each.loss for each in passed])
    around = np.array([np.median(losses[max(0, n - _STEPS_BACK) : max(1, n)]) for n in range(len(losses))])
    spike = int(np.argmax(losses - around))
    lines = [
        f"step {step}: {ids_at(step)[slot]}, at {worst:.3g} against {usual:.3g}"
        for step, _, slot, worst, usual in sorted(passed, key=lambda each: each.usual_loss - each.worst_loss)[
            :_MOST_PHOTOS
        ]
    ]
    rise = f"Step {passed[spike].step} rose most, from {around[spike]:.3g} to {losses[spike]:.3g}. "
    return (
        rise * bool(losses[spike] > around[spike]) + f"These photos' losses stood out in their batch:{listing(lines)}"
    )
