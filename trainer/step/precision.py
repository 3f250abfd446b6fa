"""Mixed precision: layers compute in 16 bits, while weights, heads and losses stay in float32."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf
import tf_keras

_INITIAL_SCALE = 2.0**15
_LARGEST_SCALE = 2.0**24
GROWTH_STEPS = 2000


@contextlib.contextmanager
def computing_in(precision: str) -> Iterator[None]:
    """Layers made inside keep this precision for good."""
    previous = tf_keras.mixed_precision.global_policy()
    tf_keras.mixed_precision.set_global_policy(precision)
    try:
        yield
    finally:
        tf_keras.mixed_precision.set_global_policy(previous)


class LossScale(tf.Module):
    """Keeps float16 gradients from underflowing. Every checkpoint has one, so a run can change its precision.

    Keras's LossScaleOptimizer would move the optimiser's keys and leave BatchNorm's statistics unprotected.
    """

    def __init__(self) -> None:
        super().__init__(name="loss_scale")
        self.scale = tf.Variable(_INITIAL_SCALE, trainable=False, name="scale")
        self.good_steps = tf.Variable(0, dtype=tf.int64, trainable=False, name="good_steps")

    def adjust(self, finite: tf.Tensor) -> None:
        """Halves the scale after an overflow, and doubles it after a long run without one."""
        scale, good_steps = self.scale.read_value(), tf.where(finite, self.good_steps.read_value() + 1, 0)
        grows = good_steps >= GROWTH_STEPS
        factor = tf.where(finite, tf.where(grows, 2.0, 1.0), 0.5)
        self.scale.assign(tf.clip_by_value(scale * factor, 1.0, _LARGEST_SCALE))
        self.good_steps.assign(tf.where(grows, tf.zeros_like(good_steps), good_steps))
