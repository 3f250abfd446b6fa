"""Gradients from plain ops, for the two that GPUs or XLA refuse to compute once determinism is asked for."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from ...base.tf_internals import overriding_gradient


@contextlib.contextmanager
def deterministic_gradients() -> Iterator[None]:
    """By op and not by layer, so that it covers Model Garden's backbones and those of plugins too."""
    with overriding_gradient("MaxPool", _max_pool), overriding_gradient("FusedBatchNormV3", _batch_norm):
        yield


def _max_pool(_: Callable[..., Any], op: tf.Operation, upstream: tf.Tensor) -> tf.Tensor:
    """Pools again, as the maximum of one slice for each place in the window. A tie goes to the first, as ever."""
    values, window, strides, sides = op.inputs[0], op.get_attr("ksize"), op.get_attr("strides"), upstream.shape
    spans = [(side - 1) * stride + 1 for side, stride in zip(sides, strides, strict=True)]
    margins = [max(span + size - 1 - side, 0) for span, size, side in zip(spans, window, values.shape, strict=True)]
    explicit = op.get_attr("explicit_paddings")
    paddings = list(zip(explicit[::2], explicit[1::2], strict=True)) or [(n // 2, n - n // 2) for n in margins]
    with tf.GradientTape() as tape:
        tape.watch(values)
        padded = tf.pad(values, paddings, constant_values=values.dtype.min)
        slices = [
            tf.strided_slice(padded, start, [a + b for a, b in zip(start, spans, strict=True)], strides)
            for start in itertools.product(*map(range, window))
        ]
        pooled = functools.reduce(tf.maximum, slices)
    return tape.gradient(pooled, values, upstream)


def _batch_norm(usual: Callable[..., Any], op: tf.Operation, upstream: tf.Tensor, *unused: tf.Tensor) -> Any:
    """Only a frozen layer needs this. It is an affine function of its input."""
    if op.get_attr("is_training"):
        return usual(op, upstream, *unused)
    values, scale, _, mean, variance = op.inputs
    channel_axis = op.get_attr("data_format").index(b"C")
    others = [axis for axis in range(values.shape.rank) if axis != channel_axis]
    by_channel = functools.partial(tf.reshape, shape=[-1] + [1] * (values.shape.rank - 1 - channel_axis))
    precise, inverse_spread = tf.cast(upstream, tf.float32), tf.math.rsqrt(variance + op.get_attr("epsilon"))
    of_values = tf.cast(precise * by_channel(scale * inverse_spread), values.dtype)
    of_scale = tf.reduce_sum(precise * (tf.cast(values, tf.float32) - by_channel(mean)), others) * inverse_spread
    return of_values, of_scale, tf.reduce_sum(precise, others), None, None
