"""Tells layers that they are being traced for training on a CPU, where they may use faster equivalent kernels.

Validation, exports, accelerators and XLA keep the standard kernels. Layers choose by shape alone, never by timing,
since the kernels round differently and a resumed run must make the same choice.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

_IS_ON = contextvars.ContextVar("cpu_tuning", default=False)


@contextlib.contextmanager
def tuning_for_cpu(is_on: bool = True) -> Iterator[None]:
    token = _IS_ON.set(is_on)
    try:
        yield
    finally:
        _IS_ON.reset(token)


def may_tune(values: tf.Tensor) -> bool:
    return _IS_ON.get() and values.dtype == tf.float32 and values.shape.is_fully_defined()
