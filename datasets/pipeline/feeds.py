"""From record numbers to training batches. A host builds only the part of each batch that its devices take."""

from collections.abc import Iterable, Sequence

import tensorflow as tf

from ...base import randomness
from ...base.parallel import usable_cores
from ...classes.targets import Targets
from ...settings.train import TrainSettings
from ..preprocessing.chain import Preprocessing, describe_failure
from ..preprocessing.mixing import Mixing, training_targets
from ..records.record_set import RecordSet
from .balance import ClassBalance
from .class_order import ClassOrder
from .order import Order
from .pieces import Pieces
from .reader import RecordReader, or_else

Batch = dict[str, tf.Tensor]
# Nothing here needs AutoGraph, and rewriting the mapped functions would add seconds to every start.
as_written = tf.autograph.experimental.do_not_convert


class Feed:
    """With `masks_bad_records`, a record that cannot be used keeps its slot as a blank example. Its `mask` is then
    false, and its row of `bad_records` holds its number and seed rather than -1.
    """

    def __init__(
        self, records: RecordSet, preprocessing: Preprocessing, seed: int, masks_bad_records: bool, pieces: Pieces
    ) -> None:
        self._records = records
        self._reader = RecordReader(records, pieces.streams_each)
        self._pieces = pieces
        self._preprocessing = preprocessing
        self._seed = seed
        self._masks_bad_records = masks_bad_records

    def preprocess_on_device(self, batch: Batch) -> tuple[tf.Tensor, Targets]:
        """The device's part: from a micro-batch as it was sent to float32 images and their targets."""
        targets = (Targets.all_of if self._records.has_label_sets else Targets.of)(batch["labels"])
        return self._preprocessing.preprocess_on_device(batch["images"], batch["seeds"]), targets

    def key_of(self, bad_record: Sequence[int]) -> str:
        return self._records.key_of(bad_record[0])

    def explain(self, bad_record: Sequence[int]) -> str | None:
        """Names the record and its defect; None if it can be used after all."""
        number, *seed = bad_record
        defect = self._records.bad_records.get(number) or self._try(number, tf.constant(seed, tf.int32))
        return defect and f"{self._records.describe(number)} {defect}"

    def _own_records(
        self, windows: tf.data.Dataset, first_step: int, batch_size: int, host: tf.distribute.InputContext
    ) -> tf.data.Dataset:
        """From windows of positions and record numbers to this host's records, each with its number, position, seed."""
        slots_per_host = batch_size // host.num_input_pipelines

        def keep_own(positions: tf.Tensor, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            own = tf.equal(positions % batch_size // slots_per_host, host.input_pipeline_id)
            return tf.boolean_mask(positions, own), tf.boolean_mask(numbers, own)

        def cut(positions: tf.Tensor, numbers: tf.Tensor) -> tf.data.Dataset:
            return self._pieces.cut(positions, numbers, self._reader.sizes_of(numbers), (first_step + 1) * batch_size)

        at_once = self._pieces.at_once
        return (
            windows.map(keep_own)
            .flat_map(cut)
            .interleave(self._fetch, at_once, num_parallel_calls=at_once, deterministic=True)
            .unbatch()
        )

    def _device_batches(
        self, records: tf.data.Dataset, batch_size: int, host: tf.distribute.InputContext
    ) -> tf.data.Dataset:
        """One batch for each of the host's devices in turn."""
        return (
            records.map(self._example, num_parallel_calls=usable_cores(), deterministic=True)
            .batch(host.get_per_replica_batch_size(batch_size), drop_remainder=True)
            .prefetch(2 * host.num_replicas_in_sync // host.num_input_pipelines)
            .with_options(plain_options())
        )

    def _fetch(self, positions: tf.Tensor, numbers: tf.Tensor) -> tf.data.Dataset:
        fetch = self._reader.fetch_or_blank if self._masks_bad_records else self._reader.fetch
        seeds = randomness.seeds_at(self._seed, positions)
        return tf.data.Dataset.zip(fetch(numbers), *map(tf.data.Dataset.from_tensors, (numbers, positions, seeds)))

    def _extras(self, position: tf.Tensor) -> Batch:
        return {}

    def _example(self, record: tf.Tensor, number: tf.Tensor, position: tf.Tensor, seed: tf.Tensor) -> Batch:
        extras = {"seeds": seed} | self._extras(position)
        if not self._masks_bad_records:
            return extras | self._decode(record, number, seed)
        labels = tf.zeros(self._records.labels.shape[1:] if self._records.is_multi_label else [], tf.int32)
        decoded, is_valid = or_else(
            lambda given: (self._decode(*given), True),
            (record, number, seed),
            lambda: ({"images": self._preprocessing.blank(), "labels": labels}, False),
        )
        bad_record = tf.where(is_valid, -1, tf.concat([[tf.cast(number, tf.int32)], seed], axis=0))
        return extras | decoded | {"mask": extras.get("mask", True) & is_valid, "bad_records": bad_record}

    def _decode(self, record: tf.Tensor, number: tf.Tensor, seed: tf.Tensor) -> Batch:
        encoded, labels = self._reader.parse(record, number)
        return {"images": self._preprocessing(encoded, seed), "labels": labels}

    def _first_bad_record(self, examples: Iterable[tuple[int, int]]) -> str | None:
        """tf.data's errors do not say which record they concern, so try the suspects one by one."""
        for position, number in examples:
            if problem := self.explain([int(number), *randomness.seeds_at(self._seed, position).numpy()]):
                return problem
        return None

    def _try(self, number: int, seed: tf.Tensor) -> str | None:
        numbers, record = tf.constant([number], tf.int64), None
        try:
            record = self._traced_read(numbers)
            self._traced_decode(record, numbers, seed)
        except tf.errors.OpError as error:
            if record is None and isinstance(error, tf.errors.DataLossError | tf.errors.InvalidArgumentError):
                return "is corrupt or cut short, though it was not when it was indexed"
            return describe_failure(error)
        return None

    @tf.function(autograph=False)
    def _traced_read(self, numbers: tf.Tensor) -> tf.Tensor:
        with tf.device("CPU:0"):
            return self._reader.read(numbers)[0]

    @tf.function(autograph=False)
    def _traced_decode(self, record: tf.Tensor, numbers: tf.Tensor, seed: tf.Tensor) -> Batch:
        with tf.device("CPU:0"):
            return self._decode(record, numbers[0], seed)


def plain_options() -> tf.data.Options:
    """The pipeline is parallel and prefetched already. Rewriting it gains nothing, and is paid at every validation."""
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread sleeps for up to a minute, which the end of a run would wait for.
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    # One cheap rewrite must stay. Without any, TensorFlow 2.20 frees the pipeline of a distributed iterator while its
    # thread may still be waiting for a slow batch, and the process ends in a segmentation fault.
    options.experimental_optimization.noop_elimination = True
    return options


class TrainingFeed(Feed):
    """Endless batches of `images`, `labels` and `seeds`, from any step on.

    With `repeats`, each record of the order fills that many slots in a row, each with a seed of its own.
    """

    def __init__(
        self,
        records: RecordSet,
        preprocessing: Preprocessing,
        order: Order | ClassOrder,
        masks_bad_records: bool = False,
        repeats: int = 1,
        mixing: Mixing | None = None,
    ) -> None:
        super().__init__(records, preprocessing, order.seed, masks_bad_records, Pieces.for_training(order, repeats))
        self._order = order
        self._repeats = repeats
        self._mixing = mixing
        self._batch_size = order.batch_size * repeats
        self.value_range = preprocessing.value_range

    @classmethod
    def for_run(cls, records: RecordSet, preprocessing: Preprocessing, settings: TrainSettings) -> "TrainingFeed":
        repeats, seed = settings.augment_repeats, settings.seed
        order: Order | ClassOrder
        if per_class := settings.images_per_class:
            order = ClassOrder(records.labels[:, 0], records.groups, settings.batch_size // repeats, per_class, seed)
        else:
            balance = ClassBalance(records.labels, settings.class_balance) if settings.class_balance else None
            order = Order(len(records), settings.batch_size // repeats, settings.shuffle_block, seed, balance)
        return cls(records, preprocessing, order, settings.max_bad_records > 0, repeats, Mixing.for_run(settings))

    def burst(self, host: tf.distribute.InputContext) -> int:
        """About how many slots the host fetches at a time."""
        own = min(self._order.window, self._order.examples) * self._repeats // host.num_input_pipelines
        fitting = int(self._pieces.most_bytes / self._records.sizes.mean())
        return self._pieces.at_once * max(1, min(own, fitting, self._pieces.most_slots))

    @as_written
    def batches(self, first_step: int, host: tf.distribute.InputContext) -> tf.data.Dataset:
        records = self._own_records(self._windows(first_step), first_step, self._batch_size, host)
        return endless(self._device_batches(records, self._batch_size, host))

    @as_written
    def encoded_images(self, first_step: int, host: tf.distribute.InputContext) -> tf.data.Dataset:
        """Reading alone, as `batches` does it."""
        records = self._own_records(self._windows(first_step), first_step, self._batch_size, host)
        images = records.map(lambda record, number, *_: self._reader.parse(record, number)[0])
        return images.ignore_errors() if self._masks_bad_records else images

    def preprocess_on_device(self, batch: Batch) -> tuple[tf.Tensor, Targets]:
        return preprocess_and_mix(batch, self._preprocessing, self._mixing)

    @as_written
    def numbers_at(self, steps_before: int) -> list[int]:
        """The record in each slot of a batch."""
        return next(iter(self._windows(steps_before).unbatch().batch(self._batch_size)))[1].numpy().tolist()

    @as_written
    def find_bad_record(self, first_step: int, steps: int) -> str | None:
        # Records are fetched up to a window at a time, so the culprit may lie a little past these steps.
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


def preprocess_and_mix(batch: Batch, preprocessing: Preprocessing, mixing: Mixing | None) -> tuple[tf.Tensor, Targets]:
    images = preprocessing.preprocess_on_device(batch["images"], batch["seeds"])
    if not mixing:
        return images, training_targets(batch["labels"])
    return mixing(images, batch["labels"], batch["seeds"], batch["shares"], batch.get("mask"))


def endless(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Without a known length, tf.distribute would ask all devices at each step whether the data has ended."""
    return batches.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
