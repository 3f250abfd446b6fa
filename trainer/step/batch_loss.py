"""A loss over the descriptors of the whole global batch, which no micro-batch can compute by itself.

Its gradient with respect to each descriptor is worked out once, and each micro-batch passes its own rows of that back
through the model (Gao et al., 2021). That is exact, if the micro-batch gives the same descriptors again.
"""

from typing import Any

import tensorflow as tf

from ...base.errors import UserError
from ...settings.train import TrainSettings
from ..distribute.gathering import labels_of_all_replicas, of_all_replicas, own_share
from ..protocols import DESCRIPTORS, TOTAL_LOSS, Batch, Values, one_per_example

_PREFIX = "batch_loss/"
_GRADIENT = "batch_loss_gradient"


class BatchLoss:
    def __init__(self, task: Any, settings: TrainSettings, compiles: bool) -> None:
        self._task, self._batch_size = task, settings.batch_size
        self._rows: Any = self._values_and_gradient
        if not settings.debug:
            self._rows = tf.function(self._rows, autograph=False, jit_compile=compiles or None)

    def for_examples(self, descriptors: tf.Tensor, batch: Batch) -> Batch:
        """The replica's batch, with each example's part of the loss and its gradient. All replicas must call this."""
        labels = tf.where(batch["mask"], batch["labels"], -1) if "mask" in batch else batch["labels"]
        rows = self._rows(of_all_replicas(tf.stop_gradient(descriptors)), labels_of_all_replicas(labels))
        return batch | {key: own_share(whole) for key, whole in rows.items()}

    def add(self, values: Values, micro_batch: Batch) -> tuple[Values, tf.Tensor]:
        """The task's values with those of the batch, and a term whose gradient is this micro-batch's part of theirs."""
        own = {key.removeprefix(_PREFIX): rows for key, rows in micro_batch.items() if key.startswith(_PREFIX)}
        joined = values | own | {TOTAL_LOSS: values[TOTAL_LOSS] + own[TOTAL_LOSS]}
        del joined[DESCRIPTORS]
        return joined, tf.reduce_sum(descriptors_in(values) * micro_batch[_GRADIENT])

    def _values_and_gradient(self, descriptors: tf.Tensor, labels: tf.Tensor) -> Values:
        with tf.GradientTape() as tape:
            tape.watch(descriptors)
            values = one_per_example(self._task.batch_values(descriptors, labels), self._batch_size, "batch_values")
            loss = tf.reduce_sum(tf.where(labels >= 0, values[TOTAL_LOSS], 0.0)) / self._batch_size
        if weights := tape.watched_variables():
            raise UserError(
                f"The task's batch_values uses the weight {weights[0].name}, which would not train. Apply it in "
                f"training_values, as a part of '{DESCRIPTORS}'."
            )
        gradient = tape.gradient(loss, descriptors, unconnected_gradients="zero")
        gradient = tf.where(labels[:, tf.newaxis] >= 0, tf.convert_to_tensor(gradient), 0.0)
        return {_GRADIENT: gradient} | {_PREFIX + tag: each for tag, each in values.items()}


def descriptors_in(values: Values) -> tf.Tensor:
    if DESCRIPTORS not in values or values[DESCRIPTORS].shape.rank != 2:
        raise UserError(
            f"A task with batch_values must return a matrix with a row for each example as '{DESCRIPTORS}' from its "
            "training_values."
        )
    return tf.cast(values[DESCRIPTORS], tf.float32)
