"""Runs any number of training steps in one call, with no return to Python between them."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from ...base.tf_internals import is_op_determinism_enabled
from ...settings.train import TrainSettings
from ..distribute.cluster import Cluster
from ..protocols import Batch, DevicePreprocessor, take_bad_records
from .accumulation import Accumulator, zeros_shaped_like
from .state import TrainState
from .sums import Totals
from .task_summaries import TaskSummaries
from .update import Update


class StepOutputs(NamedTuple):
    scalars: dict[str, tf.Tensor]
    values: dict[str, Any]  # The task's, per replica.
    first_images: tf.Tensor


class CallOutputs(NamedTuple):
    last_step: StepOutputs
    finite_steps: tf.Tensor  # How many steps were taken before the first that was not finite.
    seconds_waited: tf.Tensor  # For input; NaN if it cannot be measured.
    bad_records: Any  # For each step, those of this host.


class Steps:
    """Every step runs the same graph, however steps are grouped and whether or not they are reported."""

    def __init__(
        self,
        cluster: Cluster,
        state: TrainState,
        feed: DevicePreprocessor,
        settings: TrainSettings,
        writer: tf.summary.SummaryWriter | None = None,
    ) -> None:
        self._cluster = cluster
        self._eager = settings.debug
        is_compiled = cluster.compiles(settings) or cluster.device_type == "TPU"
        summaries = TaskSummaries(writer, state.optimizer.iterations, is_compiled) if writer else None
        self._accumulate = Accumulator(cluster, state, feed, settings, summaries)
        self._update = Update(state, settings)
        self._sample = state.class_sample
        self._finish = self._update_from
        if cluster.compiles(settings):
            self._finish = tf.function(self._update_from, autograph=False, jit_compile=True)
        self._traced_step = tf.function(self._step, autograph=False)
        self._traced_call = tf.function(self._call, autograph=False)

    def run(self, batches: tf.distribute.DistributedIterator, count: int, report_last: bool) -> CallOutputs:
        if self._eager:
            outputs = self._call_eagerly(batches, count, report_last)
        else:
            outputs = self._traced_call(batches, tf.constant(count), tf.constant(report_last))
        if self._sample and self._cluster.device_type != "TPU":
            self._sample.allow_plain_reads()
        return outputs

    def _call_eagerly(self, batches: tf.distribute.DistributedIterator, count: int, report_last: bool) -> CallOutputs:
        finite_steps, seconds_waited, bad_records = 0, 0.0, []
        for number in range(count):
            batch, waited = _timed_next(batches)
            batch, bad = take_bad_records(batch, self._cluster.strategy)
            bad_records.append(bad)
            outputs, is_finite = self._step(batch, tf.constant(report_last))
            finite_steps += bool(is_finite) and finite_steps == number
            seconds_waited += waited
        return CallOutputs(outputs, finite_steps, seconds_waited, tf.stack(bad_records))

    def _call(
        self, batches: tf.distribute.DistributedIterator, count: tf.Tensor, report_last: tf.Tensor
    ) -> CallOutputs:
        for_devices = {key: spec for key, spec in batches.element_spec.items() if key != "bad_records"}
        step = self._traced_step.get_concrete_function(for_devices, tf.TensorSpec([], tf.bool))

        def take_step(number: tf.Tensor, so_far: CallOutputs) -> tuple[tf.Tensor, CallOutputs]:
            batch, waited = _timed_next(batches)
            batch, bad = take_bad_records(batch, self._cluster.strategy)
            outputs, is_finite = step(batch, report_last & tf.equal(number + 1, count))
            # Counted on the device: leaving the loop early would cost a round trip to the host at each step.
            still_finite = is_finite & tf.equal(so_far.finite_steps, tf.cast(number, tf.int64))
            finite_steps = so_far.finite_steps + tf.cast(still_finite, tf.int64)
            bad_records = so_far.bad_records.write(number, bad)
            return number + 1, CallOutputs(outputs, finite_steps, so_far.seconds_waited + waited, bad_records)

        nothing_yet = zeros_shaped_like(step.structured_outputs[0])
        start = CallOutputs(
            nothing_yet, tf.zeros([], tf.int64), tf.zeros([], tf.float64), tf.TensorArray(tf.int32, count)
        )
        end = tf.while_loop(lambda number, _: number < count, take_step, (0, start), parallel_iterations=1)[1]
        return end._replace(bad_records=end.bad_records.stack())

    def _step(self, batch: Batch, reported: tf.Tensor) -> tuple[StepOutputs, tf.Tensor]:
        scalars, values, images, is_finite = self._cluster.strategy.run(self._replica_step, args=(batch, reported))
        scalars, images, is_finite = self._cluster.first_replica((scalars, images, is_finite))
        return StepOutputs(scalars, values, images), is_finite

    def _replica_step(self, batch: Batch, reported: tf.Tensor) -> tuple[Any, ...]:
        loss_scale = self._update.loss_scale()
        classes = None
        if self._sample:
            batch, classes = self._sample.draw(batch)
            self._sample.take(classes)
        totals, values, pictures = self._accumulate(batch, loss_scale, reported)
        scalars, is_finite = self._finish(totals, loss_scale, classes)
        mask = {"mask": tf.cast(batch["mask"], tf.float32)} if "mask" in batch else {}
        return scalars, values | mask, pictures, is_finite

    def _update_from(
        self, totals: Totals, loss_scale: tf.Tensor, classes: tf.Tensor | None
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        scalars, is_finite = self._update(self._accumulate.summation.read(totals, loss_scale), loss_scale)
        if self._sample:
            self._sample.put_back(classes)
        return scalars, is_finite


def _timed_next(batches: tf.distribute.DistributedIterator) -> tuple[Batch, tf.Tensor]:
    if is_op_determinism_enabled():  # TensorFlow then refuses to read the clock.
        return next(batches), tf.constant(math.nan, tf.float64)
    asked = tf.timestamp()
    with tf.control_dependencies([asked]):
        batch = next(batches)
    with tf.control_dependencies(tf.nest.flatten(batch, expand_composites=True)):
        return batch, tf.timestamp() - asked
