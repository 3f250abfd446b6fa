"""Captures a TensorBoard profile of a range of steps."""

import contextlib
import os
from collections.abc import Iterator

import tensorflow as tf

from base import storage
from base.console import notice, say
from settings.train import TrainSettings, profiled_steps
from trainer.events import FOLDER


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
