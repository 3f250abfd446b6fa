"""Times training steps, and keeps nothing that they learn."""

import math
import time

import tensorflow as tf

from settings.train import TrainSettings
from trainer.cluster import Cluster
from trainer.protocols import Finisher
from trainer.state import TrainState
from trainer.steps import Steps

_SHORT_STEP_SECONDS = 2.0


class StepTimer:
    def __init__(self, cluster: Cluster, state: TrainState, feed: Finisher, settings: TrainSettings) -> None:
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
        """Every host gets the same answer, and so goes on to take as many steps."""
        started = time.perf_counter()
        int(self._steps.run(batches, count, report_last=False).sound_steps)
        return int(self._cluster.exchange([round(1e6 * (time.perf_counter() - started))]).max()) / 1e6
