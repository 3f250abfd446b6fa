"""Chains of elementwise ops. On a CPU each op is a pass over memory, so there XLA makes one loop of a chain."""

import functools
from collections.abc import Callable

import tensorflow as tf

from .tuning import may_tune

_LEAST_VALUES = 2**16  # Below this, a call to XLA costs more than it saves.


def pays_to_fuse(values: tf.Tensor) -> bool:
    return may_tune(values) and values.shape.num_elements() >= _LEAST_VALUES


def fused_on_cpu(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """For a function of tensors, with any constants as keywords. Its backward pass computes the forward one again."""

    @tf.function(autograph=False, jit_compile=True)
    def forward(*tensors: tf.Tensor, **constants: float) -> tf.Tensor:
        return function(*tensors, **constants)

    @tf.function(autograph=False, jit_compile=True)
    def backward(upstream: tf.Tensor, *tensors: tf.Tensor, **constants: float) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            result = function(*tensors, **constants)
        return tape.gradient(result, list(tensors), upstream)

    @functools.wraps(function)
    def either(*tensors: tf.Tensor, **constants: float) -> tf.Tensor:
        if not pays_to_fuse(tensors[0]):
            return function(*tensors, **constants)

        @tf.custom_gradient
        def compiled(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], list[tf.Tensor]]]:
            # Hidden from the gradient tape, which would otherwise trace a version that keeps every intermediate value.
            result = forward(*map(tf.stop_gradient, inputs), **constants)
            return result, lambda upstream: backward(upstream, *inputs, **constants)

        return compiled(*map(tf.convert_to_tensor, tensors))

    return either
