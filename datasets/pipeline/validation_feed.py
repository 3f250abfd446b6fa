"""Batches for scoring."""

import numpy as np
import tensorflow as tf

from ..preprocessing.chain import Preprocessing
from ..records.record_set import RecordSet
from .feeds import Batch, Feed, as_written
from .pieces import Pieces

_VALIDATION_WINDOW = 256


class ValidationFeed(Feed):
    """Each of these records once, padded to whole batches; `mask` is false for the padding."""

    def __init__(
        self,
        records: RecordSet,
        preprocessing: Preprocessing,
        numbers: np.ndarray,
        batch_size: int,
        masks_bad_records: bool = False,
    ) -> None:
        super().__init__(records, preprocessing, 0, masks_bad_records, Pieces.for_validation(_VALIDATION_WINDOW))
        self._numbers = tf.constant(numbers, tf.int64)
        self._batch_size = batch_size
        self.examples = len(self._numbers)
        self.steps = -(-self.examples // batch_size)

    @as_written
    def batches(self, host: tf.distribute.InputContext) -> tf.data.Dataset:
        def with_numbers(positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return positions, tf.gather(self._numbers, tf.minimum(positions, self.examples - 1))

        windows = tf.data.Dataset.range(self.steps * self._batch_size).batch(_VALIDATION_WINDOW).map(with_numbers)
        length = self.steps * host.num_replicas_in_sync // host.num_input_pipelines
        batches = self._device_batches(self._own_records(windows, 0, self._batch_size, host), self._batch_size, host)
        return batches.apply(tf.data.experimental.assert_cardinality(length))

    def find_bad_record(self, first_step: int, steps: int) -> str | None:
        start = first_step * self._batch_size
        end = start + steps * self._batch_size + _VALIDATION_WINDOW
        return self._first_bad_record(enumerate(self._numbers[start:end].numpy(), start))

    def _extras(self, position: tf.Tensor) -> Batch:
        return {"mask": position < self.examples}
