"""An exponential moving average of the weights and of BatchNorm's statistics."""

import contextlib
from collections.abc import Iterator, Mapping

import tensorflow as tf


class Ema:
    """With a decay of 0 it holds nothing and does nothing."""

    def __init__(self, variables: Mapping[str, tf.Variable], decay: float) -> None:
        self._decay = decay
        self._variables = dict(variables) if decay else {}
        self._averages = {
            name: tf.Variable(each.read_value(), trainable=False) for name, each in self._variables.items()
        }

    def __bool__(self) -> bool:
        return bool(self._averages)

    def averages(self) -> list[tf.Variable]:
        return list(self._averages.values())

    def for_checkpoint(self) -> dict[str, dict[str, tf.Variable]]:
        return {"ema": dict(self._averages)} if self else {}

    def restart(self) -> None:
        """From the weights as they are now."""
        for name, average in self._averages.items():
            average.assign(self._variables[name].read_value())

    def update(self, steps_taken: tf.Tensor) -> None:
        """The decay warms up, or the initial weights would linger for thousands of steps."""
        steps = tf.cast(steps_taken, tf.float32)
        pull = 1 - tf.minimum(self._decay, (1 + steps) / (10 + steps))
        for name, average in self._averages.items():
            average.assign_add(pull * (self._variables[name].read_value() - average.read_value()))

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Meanwhile the model has the averages for its weights."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, average in self._averages.items():
            raw = self._variables[name].read_value()
            self._variables[name].assign(average.read_value())
            average.assign(raw)
