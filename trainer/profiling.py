"""Measures training steps: a TensorBoard profile of a range of them, or their speed alone."""

import contextlib
import math
import os
import time
from collections.abc import Iterator

import tensorflow as tf

from ..base.console import notice, say
from ..base.files import storage
from ..settings.forms import profiled_steps
from ..settings.train import TrainSettings
from .distribute.cluster import Cluster
from .logdir.events import FOLDER
from .protocols import DevicePreprocessor
from .step.state import TrainState
from .step.steps import Steps

_SHORT_STEP_SECONDS = 2.0


class Profiler:
    """Only the chief records, but the hosts take the profiled steps one at a time together."""

    def __init__(self, settings: TrainSettings, is_chief: bool, steps_to_take: range) -> None:
        wanted = profiled_steps(settings.profile_steps)
        self._steps = range(max(wanted.start, steps_to_take.start), min(wanted.stop, steps_to_take.stop))
        self._folder = os.path.join(settings.logdir, FOLDER)
        self._is_chief = is_chief
        self._is_recording = False
        if wanted and not self._steps and is_chief:
            notice(f"nothing is profiled: this launch takes none of --profile_steps={settings.profile_steps}.")

    def limit(self, step: int, count: int) -> int:
        """How many of `count` steps to take in one call after `step`. Each profiled step gets its own mark."""
        if step + 1 in self._steps:
            return 1
        return min(count, self._steps.start - step - 1) if self._steps and step < self._steps.start else count

    @contextlib.contextmanager
    def watching(self, step: int) -> Iterator[None]:
        if not self._is_chief or step not in self._steps:
            yield
            return
        if not self._is_recording:
            tf.profiler.experimental.start(self._folder)
            self._is_recording = True
        with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
            yield
        if step == self._steps[-1]:
            self.close()

    def close(self) -> None:
        """Keeps what was recorded, also of a run that stops halfway."""
        if self._is_recording:
            self._is_recording = False
            with storage.failing_as(f"Cannot write the profile in {self._folder}", "Check the space there."):
                tf.profiler.experimental.stop()
            say("The profile is saved. TensorBoard shows it in its Profile tab, after: pip install xprof")


class StepTimer:
    def __init__(self, cluster: Cluster, state: TrainState, feed: DevicePreprocessor, settings: TrainSettings) -> None:
        self._cluster = cluster
        self._steps = Steps(cluster, state, feed, settings)
        self._batch_size = settings.batch_size
        self._step_seconds = 0.0

    def rate(self, batches: tf.distribute.DistributedIterator, seconds: float) -> float:
        """Images per second over about that long, in calls of many steps as in training."""
        next(batches)  # Filling the pipeline is no part of its speed.
        if self._step_seconds < _SHORT_STEP_SECONDS:  # Compiles, or uses up what was fetched ahead.
            self._take(batches, 1)
        steps, elapsed = 1, self._take(batches, 1)
        while elapsed < seconds:
            count = min(4 * steps, math.ceil((seconds - elapsed) * steps / elapsed))
            steps, elapsed = steps + count, elapsed + self._take(batches, count)
        self._step_seconds = elapsed / steps
        return steps * self._batch_size / elapsed

    def _take(self, batches: tf.distribute.DistributedIterator, count: int) -> float:
        """Returns the slowest host's seconds, so that all hosts choose the same number of steps next."""
        started = time.perf_counter()
        int(self._steps.run(batches, count, report_last=False).finite_steps)
        return int(self._cluster.exchange([round(1e6 * (time.perf_counter() - started))]).max()) / 1e6
