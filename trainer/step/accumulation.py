"""One replica's part of a step: forward and backward over its micro-batches, then the sum over all replicas."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from ...base.errors import UserError
from ...models.cpu_kernels.tuning import tuning_for_cpu
from ...models.tasks.recorded_products import recording_products
from ...settings.train import TrainSettings
from ..distribute.buckets import sum_over_replicas
from ..distribute.cluster import Cluster
from ..protocols import TOTAL_LOSS, Batch, DevicePreprocessor
from .deterministic_gradients import deterministic_gradients
from .low_rank import FACTORS, among_zeros, factors_of, large_class_matrices
from .state import TrainState
from .sums import FloatSummation, IntegerSummation, Summation, Sums, Totals
from .task_summaries import TaskSummaries

PICTURES = 3


class Result(NamedTuple):
    totals: Totals  # For the accumulator's `read`.
    values: dict[str, tf.Tensor]  # The task's, with a row per example.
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
        self._summaries = summaries
        compiles, is_exact = (
            cluster.compiles(settings),
            sums_integers(cluster, settings),
        )
        self._is_plain_cpu = cluster.device_type == "CPU" and not compiles
        self._state, self._feed, self._settings = state, feed, settings
        self.class_matrices = large_class_matrices(state, settings) if self._tunes_for_cpu else []
        self._factor_tags = [f"factors/{number}" for number in range(FACTORS * len(self.class_matrices))]
        factored = {matrix.name for matrix in self.class_matrices}
        self._weights = {name: weight for name, weight in state.weights.items() if name not in factored}
        summed = dataclasses.replace(state, weights=self._weights)
        self.summation: Summation = FloatSummation(summed, cluster.replicas)
        if is_exact:
            micro_batches = settings.batch_size // settings.micro_batch_size
            self.summation = IntegerSummation(summed, micro_batches, fuses=not compiles and not settings.debug)

        # XLA rounds each program in its own way. For the same bits, all replica counts must call the same program.
        self._unrolls = settings.debug or (compiles and is_exact)
        self._add: Any = self._add_micro_batch
        if not settings.debug:
            self._add = tf.function(self._add, autograph=False, jit_compile=(compiles and is_exact) or None)
        self._cut: Any = self._cut_into_micro_batches
        self._join: Any = _joined
        if compiles and is_exact:  # So that a further micro-batch costs one further launch and no op.
            self._cut, self._join = (tf.function(f, autograph=False, jit_compile=True) for f in (self._cut, _joined))
        self._own_part = self._accumulate
        if compiles and not is_exact:
            self._own_part = tf.function(self._accumulate, autograph=False, jit_compile=True)

    def __call__(self, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        """The totals of the whole global batch, and the task's values for this replica's examples."""
        batch = self._summaries.marked(batch, reported) if self._summaries else batch
        result = self._own_part(batch, loss_scale, reported)
        factors = [among_zeros(result.values.pop(tag)) for tag in self._factor_tags]
        return result._replace(totals=sum_over_replicas([*factors, *result.totals]))

    def read(self, totals: Totals, loss_scale: tf.Tensor) -> tuple[Sums, list[list[tf.Tensor]]]:
        """The sums, whose gradients leave out the `class_matrices`, and the factors of each of those."""
        count = len(self._factor_tags)
        factors = [totals[start : start + FACTORS] for start in range(0, count, FACTORS)]
        return self.summation.read(totals[count:], loss_scale), factors

    def _accumulate(self, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        count = batch["labels"].shape[0] // self._settings.micro_batch_size
        if self._unrolls:
            result = self._unrolled(batch, loss_scale, reported)
        elif count > 1:
            result = self._looped(batch, count, loss_scale, reported)
        else:
            # A function within a function lengthens the start. It pays if it is traced once for many uses.
            is_alone = tf.distribute.get_replica_context().num_replicas_in_sync == 1
            result = (self._add_micro_batch if is_alone else self._add)(None, batch, loss_scale, reported)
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
        size = self._settings.micro_batch_size
        starts = range(0, batch["labels"].shape[0], size)
        parts = [{key: value[start : start + size] for key, value in batch.items()} for start in starts]
        return parts, self.summation.zeros()

    def _looped(self, batch: Batch, count: int, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        stacked = {key: tf.reshape(value, [count, -1, *value.shape[1:]]) for key, value in batch.items()}

        def arguments(number: tf.Tensor | int) -> tuple[Batch, tf.Tensor, tf.Tensor]:
            return {key: value[number] for key, value in stacked.items()}, loss_scale, reported

        def add_next(number: tf.Tensor, totals: Totals, rows: dict[str, Any], first: tf.Tensor) -> tuple[Any, ...]:
            totals, values, pictures = self._add(totals, *arguments(number))
            rows = {tag: rows[tag].write(number, values[tag]) for tag in rows}
            return number + 1, totals, rows, tf.where(number == 0, pictures, first)

        zeros = self.summation.zeros()
        _, values, pictures = self._add.get_concrete_function(zeros, *arguments(0)).structured_outputs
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

    def _add_micro_batch(
        self, totals: Totals | None, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor
    ) -> Result:
        """Leaves every variable as it was, so that all micro-batches of a step see the same model."""
        before = [variable.read_value() for variable in self._state.statistics]
        images, targets = self._feed.preprocess_on_device(batch)
        # On an accelerator, a branch would cost a round trip to the host, and more than the work that it saves.
        reported = reported if self._is_plain_cpu else tf.constant(True)
        # Watching only what trains spares a frozen backbone its backward pass.
        with tf.GradientTape(watch_accessed_variables=False) as tape, tuning_for_cpu(self._tunes_for_cpu):
            tape.watch(weights := list(self._weights.values()))
            summarising = self._summaries.recording(batch) if self._summaries else contextlib.nullcontext()
            with recording_products([matrix.variable for matrix in self.class_matrices], tape) as products, summarising:
                values = self._state.objective.training_values(images, targets, batch["seeds"][0], reported)
            values = _one_per_example(values, images.shape[0])
            losses = tf.where(batch["mask"], values[TOTAL_LOSS], 0.0) if "mask" in batch else values[TOTAL_LOSS]
            loss = tf.reduce_sum(losses) / self._settings.batch_size
            scaled = loss * loss_scale
        recorded = [products[id(matrix.variable)] for matrix in self.class_matrices]
        gradients, upstreams = self._gradients(tape, scaled, (weights, [each.product for each in recorded]))
        sums = Sums(loss, gradients, _undo_changes(self._state.statistics, before))
        # They have a row for each example or micro-batch, and so are joined as the task's values are.
        factors = [factors_of(each, upstream) for each, upstream in zip(recorded, upstreams, strict=True)]
        values |= dict(zip(self._factor_tags, tf.nest.flatten(factors), strict=True))
        values |= {
            "image_range/min": tf.reduce_min(images, [1, 2, 3]),
            "image_range/max": tf.reduce_max(images, [1, 2, 3]),
        }
        return Result(self.summation.add(totals, sums, loss_scale), values, images[:PICTURES])

    @property
    def _tunes_for_cpu(self) -> bool:
        return self._is_plain_cpu and not self._settings.debug

    def _gradients(self, tape: tf.GradientTape, loss: tf.Tensor, sources: Any) -> Any:
        needs_care = self._settings.deterministic and not self._is_plain_cpu
        with deterministic_gradients() if needs_care else contextlib.nullcontext():
            gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
        return tf.nest.map_structure(tf.convert_to_tensor, gradients)


def _joined(rows: list[dict[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
    return {tag: tf.concat([each[tag] for each in rows], 0) for tag in rows[0]}


def _undo_changes(variables: list[tf.Variable], before: list[tf.Tensor]) -> list[tf.Tensor]:
    """Returns by how much each had changed."""
    changes = []
    for variable, value in zip(variables, before, strict=True):
        changes.append(variable.read_value() - value)
        variable.assign(value)
    return changes


def _one_per_example(values: dict[str, tf.Tensor], examples: int) -> dict[str, tf.Tensor]:
    """A scalar that is only logged holds for all. A mean loss would be divided by the batch size once more."""
    values = {
        tag: tf.fill([examples], value) if tag != TOTAL_LOSS and value.shape.rank == 0 else value
        for tag, value in values.items()
    }
    for tag in (TOTAL_LOSS, *values):
        shape = values[tag].shape if tag in values else tf.TensorShape([0])
        if not (shape if tag == TOTAL_LOSS else shape[:1]).is_compatible_with([examples]):
            raise UserError(
                f"The task's training_values must give one value for each of the {examples} examples, but gives "
                f"the shape {shape} as '{tag}'. Leave the mean or sum over the batch to evenstep."
            )
    return values


def zeros_shaped_like(outputs: Any) -> Any:
    """Start values for a loop, from the outputs of a function that was traced but not run."""
    return tf.nest.map_structure(lambda each: tf.zeros(each.shape, each.dtype), outputs, expand_composites=True)
