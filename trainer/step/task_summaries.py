"""Lets the `tf.summary` calls of a plugin's task or backbone reach TensorBoard, at the steps that are reported."""

import contextlib
import copy
import functools
from collections.abc import Iterator

import tensorflow as tf

from ...base.console import notice
from ..protocols import Batch

_KEY = "is_summarised"


class TaskSummaries:
    """Of a step's first micro-batch alone, so that each tag has one value a step however the batch is cut."""

    def __init__(self, writer: tf.summary.SummaryWriter, steps_taken: tf.Variable, is_compiled: bool) -> None:
        self._writer, self._steps_taken, self._is_compiled = copy.copy(writer), steps_taken, is_compiled
        # `as_default` would put a flush into every micro-batch, which XLA cannot compile. Each report flushes anyway.
        self._writer.flush = lambda: None

    def marked(self, batch: Batch, reported: tf.Tensor) -> Batch:
        """Takes a replica's batch. All micro-batches share one trace, so a tensor must tell them apart."""
        if self._is_compiled:
            return batch
        is_first = tf.equal(tf.distribute.get_replica_context().replica_id_in_sync_group, 0)
        return batch | {_KEY: tf.equal(tf.range(batch["labels"].shape[0]), 0) & is_first & reported}

    @contextlib.contextmanager
    def recording(self, micro_batch: Batch) -> Iterator[None]:
        condition = (lambda: self._cannot) if self._is_compiled else micro_batch[_KEY][0]
        step = 0 if self._is_compiled else self._steps_taken + 1
        with self._writer.as_default(step), tf.summary.record_if(condition):
            yield

    @functools.cached_property
    def _cannot(self) -> bool:
        notice(
            "tf.summary cannot write from a step that XLA compiles. Return the values from `training_values` and call "
            "it in the task's `summarize`, or add --nojit_compile."
        )
        return False
