"""Adds up what the micro-batches of a step give: as floats, or as integers, whose sum is the same in any order."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import tensorflow as tf

from ..distribute.buckets import Buckets
from .state import TrainState

Totals = list[tf.Tensor]

_GRADIENT_UNIT = 2.0**-40
_STATISTICS_UNIT = 2.0**-30  # For the loss too. Variances can be in the millions.
_LARGEST_TOTAL = 2.0**62  # In units; half of what int64 holds.


class Sums(NamedTuple):
    """What adds up over micro-batches and replicas."""

    loss: tf.Tensor  # Already divided by the global batch size, as the gradients are.
    gradients: list[tf.Tensor]  # Times the loss scale.
    batch_norm_updates: list[tf.Tensor]  # How far each micro-batch would move the moving statistics.


class Summation(Protocol):
    def zeros(self) -> Totals: ...

    def add(self, totals: Totals | None, sums: Sums, loss_scale: tf.Tensor) -> Totals: ...

    def for_all_reduce(self, totals: Totals) -> Totals: ...

    def read(self, reduced: Totals, loss_scale: tf.Tensor) -> Sums: ...


class FloatSummation:
    def __init__(self, state: TrainState, replicas: int) -> None:
        self._like = Sums(tf.TensorSpec([]), _specs(state.weights.values()), _specs(state.statistics))
        self._shapes = [spec.shape for spec in tf.nest.flatten(self._like)]
        self._buckets = Buckets(self._shapes) if replicas > 1 else None

    def zeros(self) -> Totals:
        return [tf.zeros(shape) for shape in self._shapes]

    def add(self, totals: Totals | None, sums: Sums, loss_scale: tf.Tensor) -> Totals:
        parts = tf.nest.flatten(sums)
        return parts if totals is None else [total + part for total, part in zip(totals, parts, strict=True)]

    def for_all_reduce(self, totals: Totals) -> Totals:
        return self._buckets.pack(totals) if self._buckets else totals

    def read(self, reduced: Totals, loss_scale: tf.Tensor) -> Sums:
        return tf.nest.pack_sequence_as(self._like, self._buckets.unpack(reduced) if self._buckets else reduced)


class IntegerSummation:
    """Rounds each micro-batch's numbers to a fixed grid. The last total counts the parts that did not fit it.

    If one did not, the gradients or the loss read as NaN, just as they would after an overflow of floats.
    """

    def __init__(self, state: TrainState, micro_batches: int, fuses: bool) -> None:
        self._gradients = Buckets([weight.shape for weight in state.weights.values()])
        self._statistics = Buckets([tf.TensorShape([]), *(variable.shape for variable in state.statistics)])
        self._limit = _LARGEST_TOTAL / micro_batches
        # Fused, each is one pass over memory and not four.
        self._add_rounded = tf.function(_add_rounded, autograph=False, jit_compile=True) if fuses else _add_rounded
        self._to_floats = tf.function(_to_floats, autograph=False, jit_compile=True) if fuses else _to_floats

    def zeros(self) -> Totals:
        return [tf.zeros([size], tf.int64) for size in (*self._gradients.sizes, *self._statistics.sizes, 2)]

    def add(self, totals: Totals | None, sums: Sums, loss_scale: tf.Tensor) -> Totals:
        groups = (self._gradients.pack(sums.gradients), self._statistics.pack([sums.loss, *sums.batch_norm_updates]))
        earlier, added, misfits = iter(totals or ()), [], []
        for buckets, unit in zip(groups, _units(loss_scale), strict=True):
            added += [self._add_rounded(next(earlier, None), bucket, 1 / unit) for bucket in buckets]
            # The norm bounds every element, takes one quick pass, and is NaN if any is.
            norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(bucket) for bucket in buckets]))
            misfits.append(tf.cast(~(norm < self._limit * unit), tf.int64))
        return [*added, tf.stack(misfits) + next(earlier, 0)]

    def for_all_reduce(self, totals: Totals) -> Totals:
        return totals

    def read(self, reduced: Totals, loss_scale: tf.Tensor) -> Sums:
        *buckets, misfits = reduced
        units, count = tf.where(misfits > 0, float("nan"), _units(loss_scale)), len(self._gradients.sizes)
        gradients = self._gradients.unpack([self._to_floats(bucket, units[0]) for bucket in buckets[:count]])
        loss, *updates = self._statistics.unpack([self._to_floats(bucket, units[1]) for bucket in buckets[count:]])
        return Sums(loss, gradients, updates)


def _specs(variables: Iterable[tf.Variable]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(variable.shape) for variable in variables]


def _units(loss_scale: tf.Tensor) -> list[tf.Tensor]:
    """Powers of two, like the loss scale, so multiplying by them rounds nothing."""
    return [_GRADIENT_UNIT * loss_scale, tf.constant(_STATISTICS_UNIT)]


def _add_rounded(total: tf.Tensor | None, values: tf.Tensor, per_unit: tf.Tensor) -> tf.Tensor:
    rounded = tf.cast(tf.round(values * per_unit), tf.int64)
    return rounded if total is None else total + rounded


def _to_floats(total: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
    return tf.cast(total, tf.float32) * unit
