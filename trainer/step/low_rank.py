"""The gradient of a matrix with very many classes, kept as its factors, which have only a row for each example.

For Google Landmarks, DELG's two such gradients have 1 GB. Their factors take next to no room and are cheap to send, and
SGD multiplies them out a few rows at a time.
"""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from ...base.tf_internals import dynamic_update_slice
from ...models.tasks.recorded_products import Recorded
from ...settings.train import TrainSettings
from .state import TrainState

_LEAST_ELEMENTS = 2**24
_LEAST_SAVING = 4  # The matrix must have this many rows for each example of the batch.
_BLOCK_ROWS = 64
FACTORS = 4


@dataclasses.dataclass(frozen=True)
class ClassMatrix:
    name: str
    variable: tf.Variable
    is_normalised: bool  # The task divides the products by the norms of the columns.


def large_class_matrices(state: TrainState, settings: TrainSettings) -> list[ClassMatrix]:
    """The choice must not depend on the number of replicas, since it changes the rounding."""
    if settings.optimizer != "sgd":
        return []
    offered = {id(matrix): is_normalised for matrix, is_normalised in getattr(state.task, "class_matrices", list)()}
    return [
        ClassMatrix(name, weight, offered[id(weight)])
        for name, weight in state.weights.items()
        if id(weight) in offered
        and weight.shape.num_elements() >= _LEAST_ELEMENTS
        and weight.shape[0] >= _LEAST_SAVING * settings.batch_size
    ]


def factors_of(recorded: Recorded, upstream: tf.Tensor) -> list[tf.Tensor]:
    """`upstream` is the gradient of the product. The columns' norms come along, which spares a pass over the matrix."""
    norms = tf.zeros([1]) if recorded.column_norms is None else recorded.column_norms
    return [recorded.rows, upstream, upstream * recorded.product, norms[None]]


def among_zeros(own: tf.Tensor) -> tf.Tensor:
    """This replica's rows in their place in the global batch, so that the sum over replicas joins them exactly."""
    replica, size = tf.distribute.get_replica_context(), own.shape[0]
    total, start = size * replica.num_replicas_in_sync, size * replica.replica_id_in_sync_group
    return tf.ensure_shape(tf.pad(own, [[start, total - start - size], [0, 0]]), [total, own.shape[1]])


class LowRankGradient:
    """transpose(rows) @ upstream, plus a multiple of each column of the matrix.

    The multiples take out what would only lengthen a normalised column, and add the gradient of an L2 `penalty`.
    """

    def __init__(
        self, matrix: ClassMatrix, factors: Sequence[tf.Tensor], loss_scale: tf.Tensor, penalty: float
    ) -> None:
        self._variable, self._rows, self._upstream = matrix.variable, factors[0], factors[1] / loss_scale
        self._multiples = tf.constant(penalty)
        grams = [tf.matmul(each, each, transpose_b=True) for each in (self._rows, self._upstream)]
        square = tf.reduce_sum(grams[0] * grams[1])
        if matrix.is_normalised or penalty:
            along = tf.reduce_sum(factors[2], axis=0) / loss_scale  # Each column, dotted with that of the product.
            norms = factors[3][0] if matrix.is_normalised else tf.math.reduce_euclidean_norm(matrix.variable, axis=0)
            lengths = tf.square(norms)
            if matrix.is_normalised:
                self._multiples -= along / tf.maximum(lengths, 1e-12)
            square += tf.reduce_sum(self._multiples * (2 * along + self._multiples * lengths))
        self.norm = tf.sqrt(tf.abs(square))  # Rounding can take it below zero.

    def descend(self, velocity: tf.Variable, momentum: float, rate: tf.Tensor) -> None:
        """A step of SGD as Keras takes it. XLA writes each block of rows in place."""
        matrix = self._variable
        height = max(rows for rows in range(1, _BLOCK_ROWS + 1) if matrix.shape[0] % rows == 0)

        def step(columns: tf.Tensor, upstream: tf.Tensor, multiples: tf.Tensor) -> None:
            weights = matrix.read_value()

            def next_block(start: tf.Tensor, whole: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                own, before, old = (tf.slice(m, [start, 0], [height, m.shape[1]]) for m in (columns, weights, whole))
                new = momentum * old - (tf.matmul(own, upstream) + before * multiples)
                return start + height, dynamic_update_slice(whole, new, [start, 0])

            _, new = tf.while_loop(lambda start, _: start < matrix.shape[0], next_block, (0, velocity.read_value()))
            velocity.assign(new)
            matrix.assign_add(new)

        compiled = tf.function(step, autograph=False, jit_compile=True)
        compiled(tf.transpose(self._rows), self._upstream * rate, self._multiples * rate)
