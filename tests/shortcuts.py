"""Ways to make a launch cheaper. A tiny run spends its seconds on tracing and optimising graphs, not on its steps."""

import contextlib
import functools
from unittest import mock

import numpy as np
import tensorflow as tf

from evenstep.datasets.ops.registry import OPS
from evenstep.datasets.pipeline.feeds import TrainingFeed, endless
from evenstep.datasets.pipeline.validation_feed import ValidationFeed
from evenstep.datasets.preprocessing import chain
from evenstep.datasets.preprocessing.chain import Preprocessing
from evenstep.evaluation import validation
from evenstep.inference import model
from evenstep.trainer import loop
from evenstep.trainer.step.steps import CallOutputs, StepOutputs

_INPUT_SETTINGS = (
    *("batch_size", "seed", "shuffle_block", "class_balance", "augment_repeats"),
    *("mixup_alpha", "cutmix_alpha", "mix_per_step", "images_per_class"),
)
_FEWEST_RECORDED_STEPS = 9
_recordings = {}
_feed_for_run = TrainingFeed.for_run
_cached_preprocessing = functools.cache(Preprocessing)


@contextlib.contextmanager
def shared_preprocessing():
    """Each preprocessing string is traced once in a process, unless a plugin may have changed its meaning."""

    def make(text, flag, image_size, on_device=False):
        has_plugins = OPS.keys() - OPS._built_in
        return (Preprocessing if has_plugins else _cached_preprocessing)(text, flag, image_size, on_device)

    with mock.patch.object(chain, "Preprocessing", make), mock.patch.object(model, "Preprocessing", make):
        yield


@contextlib.contextmanager
def unoptimised_graphs():
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def _identity(records):
    return tuple(part.path for part in records.parts), records.digest, records.labels.tobytes()


def _replay(key, make_batches, steps, first_step, host):
    """Batches that one device got from the real pipeline, cut among the host's devices."""
    if len(_recordings.get(key, ())) < steps:
        _recordings[key] = list(make_batches(tf.distribute.InputContext()).take(steps).as_numpy_iterator())
    batches, devices = _recordings[key][first_step:steps], host.num_replicas_in_sync
    return tf.data.Dataset.from_tensor_slices(
        {name: np.stack([part for each in batches for part in np.split(each[name], devices)]) for name in batches[0]}
    )


class _ReplayedValidationFeed(ValidationFeed):
    def __init__(self, records, preprocessing, numbers, *arguments):
        super().__init__(records, preprocessing, numbers, *arguments)
        self._key = (_identity(records), preprocessing, numbers.tobytes(), *arguments)

    def batches(self, host):
        return _replay(self._key, super().batches, self.steps, 0, host)


@contextlib.contextmanager
def replayed_input():
    """The input pipeline runs once in a process for the same data and settings. Later runs get a recording."""

    def replayed(records, preprocessing, settings):
        feed = _feed_for_run(records, preprocessing, settings)
        key = (_identity(records), preprocessing, settings.max_bad_records > 0)
        key += tuple(getattr(settings, name) for name in _INPUT_SETTINGS)
        real = functools.partial(feed.batches, 0)
        steps = max(settings.stop_at or settings.max_iters, min(settings.max_iters, _FEWEST_RECORDED_STEPS))
        feed.batches = lambda first_step, host: endless(_replay(key, real, steps, first_step, host).repeat())
        return feed

    with (
        mock.patch.object(TrainingFeed, "for_run", replayed),
        mock.patch.object(validation, "ValidationFeed", _ReplayedValidationFeed),
    ):
        yield


class StandInSteps:
    """Counts steps, but reads no batch and changes no weight."""

    def __init__(self, cluster, state, feed, settings, writer):
        self._iterations = state.optimizer.iterations

    def seconds_waited(self):
        return 0.0

    def run(self, batches, count, report_last):
        loss = 1 / self._iterations.assign_add(count)
        values = {"image_range/min": tf.zeros([1]), "image_range/max": tf.ones([1])}
        outputs = StepOutputs({"loss/total": loss}, values, tf.zeros([1, 2, 2, 3]))
        return CallOutputs(outputs, count, self.seconds_waited(), tf.zeros([count, 0, 1], tf.int32))


@contextlib.contextmanager
def stand_in_steps():
    def without_batches(*arguments):
        feed = _feed_for_run(*arguments)
        feed.batches = lambda *_: tf.data.Dataset.range(1).batch(1).repeat()
        return feed

    with mock.patch.object(loop, "Steps", StandInSteps), mock.patch.object(TrainingFeed, "for_run", without_batches):
        yield
