"""Input that costs nothing, to see how fast training would be without reading and preprocessing."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from ...base import randomness
from ...classes.targets import Targets
from ...settings.data_refs import names_real_data, training_ref, without_scored_sets
from ...settings.train import TrainFlags, TrainSettings
from ..preprocessing.chain import Preprocessing
from ..preprocessing.mixing import Mixing
from ..records.indexer import Indexer
from ..sets.classes import Classes
from ..sets.opening import OpenedData, open_run_data
from .feeds import Batch, as_written, endless, preprocess_and_mix

_USUAL_CLASSES, _USUAL_EXAMPLES = 1000, 10_000


class FakeFeed:
    """The same batch of noise at every step, on any number of devices. The device still does its part."""

    def __init__(self, preprocessing: Preprocessing, settings: TrainSettings) -> None:
        self._preprocessing = preprocessing
        self._settings = settings
        self._mixing = Mixing.for_run(settings)
        self.value_range = preprocessing.value_range

    @as_written
    def batches(self, first_step: int, host: tf.distribute.InputContext) -> tf.data.Dataset:
        share = self._settings.batch_size // host.num_input_pipelines
        slots = tf.data.Dataset.range(host.input_pipeline_id * share, (host.input_pipeline_id + 1) * share)
        size = host.get_per_replica_batch_size(self._settings.batch_size)
        return endless(slots.map(self._example).batch(size, drop_remainder=True).cache().repeat())

    def preprocess_on_device(self, batch: Batch) -> tuple[tf.Tensor, Targets]:
        return preprocess_and_mix(batch, self._preprocessing, self._mixing)

    def find_bad_record(self, first_step: int, steps: int) -> None:
        """It has no records, so none is bad."""

    def key_of(self, bad_record: Sequence[int]) -> str:
        return ""

    def explain(self, bad_record: Sequence[int]) -> None:
        return None

    def _example(self, slot: tf.Tensor) -> Batch:
        seed = randomness.seeds_at(self._settings.seed, slot)
        label = tf.cast(slot // (self._settings.images_per_class or 1) % self._settings.num_classes, tf.int32)
        shares = {"shares": self._mixing.draw_shares(seed)} if self._mixing else {}
        return {"images": self._preprocessing.noise(seed), "labels": label, "seeds": seed} | shares


def sized_like_real_data(settings: TrainFlags, indexer: Indexer) -> tuple[OpenedData, int]:
    """No sets, but the classes and the number of examples. TFDS is left alone, since it might need a download."""
    if not names_real_data(settings) or training_ref(settings).is_tfds:
        usual = dataclasses.replace(settings, num_classes=settings.num_classes or _USUAL_CLASSES)
        return OpenedData({}, {}, {}, Classes(usual, None, [], ""), []), _USUAL_EXAMPLES
    data = open_run_data(without_scored_sets(settings), indexer)
    return OpenedData({}, {}, {}, data.classes, []), len(data.train)
