"""Batches for training."""

import tensorflow as tf

from base import randomness
from base.targets import Targets
from datasets.feeds import Batch, Feed, as_written
from datasets.ops.mixing import Mixing
from datasets.order import Order
from datasets.preprocessing import Preprocessing
from datasets.records import RecordSet
from settings.train import TrainSettings


class TrainingFeed(Feed):
    """Endless batches of `images`, `labels` and `seeds`, from any step on.

    With `repeats`, each record of the order fills that many slots in a row, each with a seed of its own.
    """

    def __init__(
        self,
        records: RecordSet,
        preprocessing: Preprocessing,
        order: Order,
        masks_bad_records: bool = False,
        repeats: int = 1,
        mixing: Mixing | None = None,
    ) -> None:
        super().__init__(records, preprocessing, order.seed, masks_bad_records)
        self._order = order
        self._repeats = repeats
        self._mixing = mixing
        self._batch_size = order.batch_size * repeats
        self._parallel_windows = 4 if order.block == 1 else 1  # Windows of long blocks are large.
        self.burst = self._parallel_windows * min(order.window, order.examples) * repeats  # Slots fetched at a time.
        self.value_range = preprocessing.value_range

    @classmethod
    def for_run(cls, records: RecordSet, preprocessing: Preprocessing, settings: TrainSettings) -> "TrainingFeed":
        repeats = settings.augment_repeats
        order = Order(len(records), settings.batch_size // repeats, settings.shuffle_block, settings.seed)
        return cls(records, preprocessing, order, settings.max_bad_records > 0, repeats, Mixing.for_run(settings))

    @as_written
    def batches(self, first_step: int, host: tf.distribute.InputContext) -> tf.data.Dataset:
        records = self._own_records(self._windows(first_step), self._parallel_windows, self._batch_size, host)
        return endless(self._device_batches(records, self._batch_size, host))

    @as_written
    def encoded_images(self, first_step: int, host: tf.distribute.InputContext) -> tf.data.Dataset:
        """Reading alone, as `batches` does it."""
        records = self._own_records(self._windows(first_step), self._parallel_windows, self._batch_size, host)
        images = records.map(lambda record, number, *_: self._reader.parse(record, number)[0])
        return images.ignore_errors() if self._masks_bad_records else images

    def finish(self, batch: Batch) -> tuple[tf.Tensor, Targets]:
        return finish_for_training(batch, self._preprocessing, self._mixing)

    @as_written
    def find_bad_record(self, first_step: int, steps: int) -> str | None:
        # Records are fetched a window at a time, so the culprit may lie a little past these steps.
        suspects = (
            self._windows(first_step).unbatch().take(steps * self._batch_size + self._order.window * self._repeats)
        )
        return self._first_bad_record(suspects.as_numpy_iterator())

    def _windows(self, first_step: int) -> tf.data.Dataset:
        def with_copies(positions: tf.Tensor, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            slots = positions[:, tf.newaxis] * self._repeats + tf.range(self._repeats, dtype=tf.int64)
            return tf.reshape(slots, [-1]), tf.repeat(numbers, self._repeats)

        windows = self._order.windows(first_step * self._order.batch_size)
        return windows.map(with_copies) if self._repeats > 1 else windows

    def _extras(self, position: tf.Tensor) -> Batch:
        if not self._mixing:
            return {}
        source = position - position % self._batch_size if self._mixing.per_step else position
        return {"shares": self._mixing.draw_shares(randomness.seeds_at(self._seed, source))}


def finish_for_training(batch: Batch, preprocessing: Preprocessing, mixing: Mixing | None) -> tuple[tf.Tensor, Targets]:
    images = preprocessing.finish(batch["images"], batch["seeds"])
    if not mixing:
        return images, Targets.of(batch["labels"])
    return mixing(images, batch["labels"], batch["seeds"], batch["shares"], batch.get("mask"))


def endless(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Without a known length, tf.distribute would ask all devices at each step whether the data has ended."""
    return batches.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
