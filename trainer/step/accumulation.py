"""One replica's part of a step: forward and backward over its micro-batches, then the sum over all replicas."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ...models.cpu_kernels.tuning import tuning_for_cpu
from ...settings.train import TrainSettings
from ..distribute.buckets import sum_over_replicas
from ..distribute.cluster import Cluster
from ..protocols import TOTAL_LOSS, Batch, DevicePreprocessor, Values, one_per_example
from .batch_loss import BatchLoss, descriptors_in
from .deterministic_gradients import deterministic_gradients
from .state import TrainState
from .sums import FloatSummation, IntegerSummation, Summation, Sums, Totals
from .task_summaries import TaskSummaries

PICTURES = 3


class Result(NamedTuple):
    totals: Totals  # For the summation's `read`.
    values: Values  # The task's, with a row per example.
    pictures: tf.Tensor  # The first images, as the model saw them.


def sums_integers(cluster: Cluster, settings: TrainSettings) -> bool:
    """A single micro-batch leaves nothing to add, and a TPU has no all-reduce for int64."""
    return settings.deterministic and settings.micro_batch_size < settings.batch_size and cluster.device_type != "TPU"


class Accumulator:
    def __init__(
        self,
        cluster: Cluster,
        state: TrainState,
        feed: DevicePreprocessor,
        settings: TrainSettings,
        summaries: TaskSummaries | None = None,
    ) -> None:
        self._state, self._feed, self._settings, self._summaries = state, feed, settings, summaries
        compiles, is_exact = cluster.compiles(settings), sums_integers(cluster, settings)
        self._is_plain_cpu = cluster.device_type == "CPU" and not compiles
        self._count = settings.batch_size // (cluster.replicas * settings.micro_batch_size)
        self.summation: Summation = FloatSummation(state, cluster.replicas)
        if is_exact:
            micro_batches = settings.batch_size // settings.micro_batch_size
            self.summation = IntegerSummation(state, micro_batches, fuses=not compiles and not settings.debug)

        self._batch_loss = BatchLoss(state.task, settings, compiles) if state.task.has_batch_loss(settings) else None
        # For the same bits, a replica with one micro-batch must take the same two passes as one with several.
        self._takes_two_passes = self._batch_loss is not None and (self._count > 1 or is_exact)
        # Replicas that meet between forward and backward cannot do so within a function.
        meets_others = self._batch_loss is not None and not self._takes_two_passes and cluster.replicas > 1
        # A function within a function lengthens the start. It pays if it is traced once for many uses.
        self._is_inlined = cluster.replicas == 1 or meets_others

        # XLA rounds each program in its own way. For the same bits, all replica counts must call the same program.
        compiles_parts, compiles_whole = compiles and is_exact, compiles and not is_exact
        self._unrolls = settings.debug or compiles_parts
        self._add = _traced(self._add_micro_batch, not settings.debug, compiles_parts)
        self._describe = _traced(self._describe_micro_batch, not settings.debug, compiles_parts)
        # So that a further micro-batch costs one further launch and no op.
        self._cut, self._join = (_traced(f, compiles_parts) for f in (self._cut_into_micro_batches, _joined))
        self._own_part = _traced(self._accumulate, compiles_whole and not meets_others)
        self._forward = _traced(self._task_values, compiles_whole and meets_others)
        self._first_pass = _traced(self._describe_all, compiles_whole)

    def __call__(self, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        """The totals of the whole global batch, and the task's values for this replica's examples."""
        if self._batch_loss and self._takes_two_passes:
            batch = self._batch_loss.for_examples(self._first_pass(batch), batch)
        batch = self._summaries.marked(batch, reported) if self._summaries else batch
        result = self._own_part(batch, loss_scale, reported)
        return result._replace(totals=sum_over_replicas(result.totals))

    def _accumulate(self, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        if self._unrolls:
            result = self._unrolled(batch, loss_scale, reported)
        elif self._count > 1:
            result = self._looped(batch, loss_scale, reported)
        else:
            result = (self._add_micro_batch if self._is_inlined else self._add)(None, batch, loss_scale, reported)
        return result._replace(totals=self.summation.for_all_reduce(result.totals))

    def _unrolled(self, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        (parts, totals), rows, pictures = self._cut(batch), [], []
        for part in parts:
            totals, values, images = self._add(totals, part, loss_scale, reported)
            rows.append(values)
            pictures.append(images)
        return Result(totals, self._join(rows), pictures[0])

    def _cut_into_micro_batches(self, batch: Batch) -> tuple[list[Batch], Totals]:
        """Also gives the totals to start from."""
        pieces = {key: tf.split(value, self._count) for key, value in batch.items()}
        return [{key: pieces[key][n] for key in batch} for n in range(self._count)], self.summation.zeros()

    def _picker(self, batch: Batch) -> Callable[[tf.Tensor | int], Batch]:
        """Gives the micro-batch with a number."""
        stacked = {key: tf.reshape(value, [self._count, -1, *value.shape[1:]]) for key, value in batch.items()}
        return lambda number: {key: value[number] for key, value in stacked.items()}

    def _looped(self, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        pick, count = self._picker(batch), self._count

        def add_next(number: tf.Tensor, totals: Totals, rows: dict[str, Any], first: tf.Tensor) -> tuple[Any, ...]:
            totals, values, pictures = self._add(totals, pick(number), loss_scale, reported)
            rows = {tag: rows[tag].write(number, values[tag]) for tag in rows}
            return number + 1, totals, rows, tf.where(number == 0, pictures, first)

        zeros = self.summation.zeros()
        _, values, pictures = self._add.get_concrete_function(zeros, pick(0), loss_scale, reported).structured_outputs
        rows = {tag: tf.TensorArray(value.dtype, count, element_shape=value.shape) for tag, value in values.items()}
        # One iteration at a time: they share the moving statistics, and memory must follow the micro-batch.
        _, totals, rows, pictures = tf.while_loop(
            lambda number, *_: number < count,
            add_next,
            (0, zeros, rows, zeros_shaped_like(pictures)),
            parallel_iterations=1,
        )
        values = {tag: tf.reshape(rows[tag].stack(), [-1, *values[tag].shape[1:]]) for tag in rows}
        return Result(totals, values, pictures)

    def _describe_all(self, batch: Batch) -> tf.Tensor:
        """The first of two passes, which keeps nothing but the descriptors."""
        if self._unrolls or self._count == 1:
            return tf.concat([self._describe(part) for part in self._cut(batch)[0]], 0)
        pick = self._picker(batch)
        shape = self._describe.get_concrete_function(pick(0)).structured_outputs.shape
        _, rows = tf.while_loop(
            lambda number, _: number < self._count,
            lambda number, rows: (number + 1, rows.write(number, self._describe(pick(number)))),
            (0, tf.TensorArray(tf.float32, self._count, element_shape=shape)),
            parallel_iterations=1,
        )
        return tf.reshape(rows.stack(), [self._count * shape[0], shape[1]])

    def _describe_micro_batch(self, batch: Batch) -> tf.Tensor:
        """The seeds and BatchNorm's examples are those of the second pass, and so the descriptors are too."""
        before = [variable.read_value() for variable in self._state.statistics]
        values, _ = self._task_values(batch, tf.constant(False))
        _undo_changes(self._state.statistics, before)
        return descriptors_in(values)

    def _task_values(self, batch: Batch, reported: tf.Tensor) -> tuple[Values, tf.Tensor]:
        """Also gives the images."""
        images, targets = self._feed.preprocess_on_device(batch)
        # On an accelerator, a branch would cost a round trip to the host, and more than the work that it saves.
        reported = reported if self._is_plain_cpu else tf.constant(True)
        with tuning_for_cpu(self._is_plain_cpu and not self._settings.debug):
            values = self._state.objective.training_values(images, targets, batch["seeds"][0], reported)
        return one_per_example(values, images.shape[0], "training_values"), images

    def _add_micro_batch(
        self, totals: Totals | None, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor
    ) -> Result:
        """Leaves every variable as it was, so that all micro-batches of a step see the same model."""
        before = [variable.read_value() for variable in self._state.statistics]
        # Watching only what trains spares a frozen backbone its backward pass.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights := list(self._state.weights.values()))
            with self._summaries.recording(batch) if self._summaries else contextlib.nullcontext():
                values, images = self._forward(batch, reported)
            values, of_batch = self._with_batch_loss(values, batch)
            losses = tf.where(batch["mask"], values[TOTAL_LOSS], 0.0) if "mask" in batch else values[TOTAL_LOSS]
            loss = tf.reduce_sum(losses) / self._settings.batch_size
            scaled = (loss if of_batch is None else loss + of_batch) * loss_scale
        sums = Sums(loss, self._gradients(tape, scaled, weights), _undo_changes(self._state.statistics, before))
        values |= {
            "image_range/min": tf.reduce_min(images, [1, 2, 3]),
            "image_range/max": tf.reduce_max(images, [1, 2, 3]),
        }
        return Result(self.summation.add(totals, sums, loss_scale), values, images[:PICTURES])

    def _with_batch_loss(self, values: Values, batch: Batch) -> tuple[Values, tf.Tensor | None]:
        if not self._batch_loss:
            return values, None
        if not self._takes_two_passes:
            batch = self._batch_loss.for_examples(descriptors_in(values), batch)
        return self._batch_loss.add(values, batch)

    def _gradients(self, tape: tf.GradientTape, loss: tf.Tensor, weights: list[tf.Variable]) -> list[tf.Tensor]:
        needs_care = self._settings.deterministic and not self._is_plain_cpu
        with deterministic_gradients() if needs_care else contextlib.nullcontext():
            gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        return [tf.convert_to_tensor(each) for each in gradients]


def _traced(function: Callable[..., Any], traces: bool, compiles: bool = True) -> Any:
    return tf.function(function, autograph=False, jit_compile=compiles or None) if traces else function


def _joined(rows: list[Values]) -> Values:
    return {tag: tf.concat([each[tag] for each in rows], 0) for tag in rows[0]}


def _undo_changes(variables: list[tf.Variable], before: list[tf.Tensor]) -> list[tf.Tensor]:
    """Returns by how much each had changed."""
    changes = []
    for variable, value in zip(variables, before, strict=True):
        changes.append(variable.read_value() - value)
        variable.assign(value)
    return changes


def zeros_shaped_like(outputs: Any) -> Any:
    """Start values for a loop, from the outputs of a function that was traced but not run."""
    return tf.nest.map_structure(lambda each: tf.zeros(each.shape, each.dtype), outputs, expand_composites=True)
