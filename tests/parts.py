"""The parts of a training step, for tests that put them together by hand."""

import tensorflow as tf

from evenstep.classes.targets import Targets
from evenstep.models.tasks.registry import build_task
from evenstep.settings.train import TrainSettings
from evenstep.trainer.distribute.cluster import Cluster
from evenstep.trainer.step.state import create_state

CPU = Cluster(tf.distribute.get_strategy(), "CPU")
IMAGES = tf.random.stateless_uniform([2, 32, 32, 3], [0, 0], -1, 1)
BATCH = {"images": IMAGES, "labels": tf.range(2), "seeds": tf.ones([2, 3], tf.int32)}


class PlainFeed:
    def preprocess_on_device(self, batch):
        return batch["images"], Targets.of(batch["labels"])


def settings_for(**options):
    values = {"image_size": 32, "num_classes": 3, "batch_size": 2, "micro_batch_size": 2, "delg_embedding_layer_dim": 8}
    return TrainSettings(**values | options)


def sums_of(accumulator, batch):
    one = tf.constant(1.0)
    return accumulator.summation.read(accumulator(batch, one, tf.constant(False)).totals, one)


def state_for(settings):
    return create_state(tf.distribute.get_strategy(), lambda: build_task(settings, 3), settings)
