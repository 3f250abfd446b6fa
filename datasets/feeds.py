"""From record numbers to batches. A host builds only the slots of each batch that its devices take."""

from collections.abc import Iterable, Sequence

import tensorflow as tf

from base import randomness
from base.targets import Targets
from datasets.preprocessing import Preprocessing, describe_failure
from datasets.reader import RecordReader, or_else
from datasets.records import RecordSet

Batch = dict[str, tf.Tensor]
# Nothing here needs AutoGraph, and rewriting the mapped functions would add seconds to every start.
as_written = tf.autograph.experimental.do_not_convert


class Feed:
    """With `masks_bad_records`, a record that cannot be used keeps its slot as a blank example. Its `mask` is then
    false, and its row of `bad_records` holds its number and seed rather than -1.
    """

    def __init__(self, records: RecordSet, preprocessing: Preprocessing, seed: int, masks_bad_records: bool) -> None:
        self._records = records
        self._reader = RecordReader(records)
        self._preprocessing = preprocessing
        self._seed = seed
        self._masks_bad_records = masks_bad_records

    def finish(self, batch: Batch) -> tuple[tf.Tensor, Targets]:
        """The device's part: from a micro-batch as it was sent to float32 images and their targets."""
        return self._preprocessing.finish(batch["images"], batch["seeds"]), Targets.of(batch["labels"])

    def key_of(self, bad_record: Sequence[int]) -> str:
        return self._records.key_of(bad_record[0])

    def explain(self, bad_record: Sequence[int]) -> str | None:
        """Names the record and its flaw; None if it can be used after all."""
        number, *seed = bad_record
        flaw = self._records.flaws.get(number) or self._try(number, tf.constant(seed, tf.int32))
        return flaw and f"{self._records.describe(number)} {flaw}"

    def _own_records(
        self, windows: tf.data.Dataset, parallel_windows: int, batch_size: int, host: tf.distribute.InputContext
    ) -> tf.data.Dataset:
        """From windows of positions and record numbers to this host's records, each with its number, position, seed."""
        slots_per_host = batch_size // host.num_input_pipelines

        def keep_own(positions: tf.Tensor, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            own = tf.equal(positions % batch_size // slots_per_host, host.input_pipeline_id)
            return tf.boolean_mask(positions, own), tf.boolean_mask(numbers, own)

        def fetch(*window: tf.Tensor) -> tf.data.Dataset:
            return tf.data.Dataset.from_tensors(window).map(self._fetch)

        return (
            windows.map(keep_own)
            .filter(lambda positions, _: tf.size(positions) > 0)
            .interleave(fetch, parallel_windows, num_parallel_calls=parallel_windows, deterministic=True)
            .unbatch()
        )

    def _device_batches(
        self, records: tf.data.Dataset, batch_size: int, host: tf.distribute.InputContext
    ) -> tf.data.Dataset:
        """One batch for each of the host's devices in turn."""
        return (
            records.map(self._example, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
            .batch(host.get_per_replica_batch_size(batch_size), drop_remainder=True)
            .prefetch(2 * host.num_replicas_in_sync // host.num_input_pipelines)
            .with_options(plain_options())
        )

    def _fetch(self, positions: tf.Tensor, numbers: tf.Tensor) -> tuple[tf.Tensor, ...]:
        read = self._reader.read_or_blank if self._masks_bad_records else self._reader.read
        return read(numbers), numbers, positions, randomness.seeds_at(self._seed, positions)

    def _extras(self, position: tf.Tensor) -> Batch:
        return {}

    def _example(self, record: tf.Tensor, number: tf.Tensor, position: tf.Tensor, seed: tf.Tensor) -> Batch:
        extras = {"seeds": seed} | self._extras(position)
        if not self._masks_bad_records:
            return extras | self._decode(record, number, seed)
        labels = tf.zeros(self._records.labels.shape[1:] if self._records.is_multi_label else [], tf.int32)
        decoded, is_sound = or_else(
            lambda given: (self._decode(*given), True),
            (record, number, seed),
            lambda: ({"images": self._preprocessing.blank(), "labels": labels} | self._identify(record), False),
        )
        bad_record = tf.where(is_sound, -1, tf.concat([[tf.cast(number, tf.int32)], seed], axis=0))
        return extras | decoded | {"mask": extras.get("mask", True) & is_sound, "bad_records": bad_record}

    def _decode(self, record: tf.Tensor, number: tf.Tensor, seed: tf.Tensor) -> Batch:
        encoded, labels = self._reader.parse(record, number)
        return {"images": self._preprocessing(encoded, seed), "labels": labels} | self._identify(encoded)

    def _identify(self, encoded: tf.Tensor) -> Batch:
        return {}

    def _first_bad_record(self, examples: Iterable[tuple[int, int]]) -> str | None:
        """tf.data's errors do not say which record they concern, so try the suspects one by one."""
        for position, number in examples:
            if problem := self.explain([int(number), *randomness.seeds_at(self._seed, position).numpy()]):
                return problem
        return None

    def _try(self, number: int, seed: tf.Tensor) -> str | None:
        try:
            self._traced_try(tf.constant([number], tf.int64), seed)
        except tf.errors.DataLossError:
            return "is corrupt or cut short, though it was not when it was indexed"
        except tf.errors.OpError as error:
            return describe_failure(error)
        return None

    @tf.function(autograph=False)
    def _traced_try(self, numbers: tf.Tensor, seed: tf.Tensor) -> Batch:
        with tf.device("CPU:0"):
            return self._decode(self._reader.read(numbers)[0], numbers[0], seed)


def plain_options() -> tf.data.Options:
    """The pipeline is parallel and prefetched already. Rewriting it gains nothing, and is paid at every validation."""
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    # One cheap rewrite must stay. Without any, TensorFlow 2.20 frees the pipeline of a distributed iterator while its
    # thread may still be waiting for a slow batch, and the process ends in a segmentation fault.
    options.experimental_optimization.noop_elimination = True
    return options
