"""Lets the trainer see what a task multiplies by a large matrix, so that it need not ask for that matrix's gradient."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import tensorflow as tf


class Recorded(NamedTuple):
    rows: tf.Tensor
    product: tf.Tensor
    column_norms: tf.Tensor | None  # Of the matrix, if the task divides by them.


Products = dict[int, Recorded]  # By the id of the matrix.

_RECORDING = contextvars.ContextVar[tuple[set[int], Products, tf.GradientTape] | None]("products", default=None)


@contextlib.contextmanager
def recording_products(matrices: Iterable[tf.Variable], tape: tf.GradientTape) -> Iterator[Products]:
    products: Products = {}
    token = _RECORDING.set((set(map(id, matrices)), products, tape))
    try:
        yield products
    finally:
        _RECORDING.reset(token)


def is_recorded(matrix: tf.Variable) -> bool:
    """If so, it must have no part in the gradient but through `recorded_product`."""
    return (recording := _RECORDING.get()) is not None and id(matrix) in recording[0]


def recorded_product(rows: tf.Tensor, matrix: tf.Variable, column_norms: tf.Tensor | None = None) -> tf.Tensor:
    recording = _RECORDING.get()
    assert recording
    _, products, tape = recording
    product = tf.matmul(rows, matrix)
    tape.watch(product)  # All that leads to the rows may be frozen.
    products[id(matrix)] = Recorded(rows, product, column_norms)
    return product
