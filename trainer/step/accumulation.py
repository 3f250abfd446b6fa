"""One replica's part of a step: forward and backward over its micro-batches, then the sum over all replicas."""

from typing import Any, NamedTuple

import tensorflow as tf

from ...base.cpu_tuning import tuning_for_cpu
from ...base.errors import UserError
from ...settings.train import TrainSettings
from ..distribute.cluster import Cluster
from ..protocols import TOTAL_LOSS, Batch, DevicePreprocessor
from .state import TrainState

PICTURES = 3


class Sums(NamedTuple):
    """What adds up over micro-batches and replicas."""

    loss: tf.Tensor  # Already divided by the global batch size, as the gradients are.
    gradients: list[tf.Tensor]
    batch_norm_updates: list[tf.Tensor]  # How far each micro-batch would move the moving statistics.


class Result(NamedTuple):
    sums: Sums
    values: dict[str, tf.Tensor]  # The task's, with a row per example.
    pictures: tf.Tensor  # The first images, as the model saw them.


class Accumulator:
    def __init__(self, cluster: Cluster, state: TrainState, feed: DevicePreprocessor, settings: TrainSettings) -> None:
        jit_compile = cluster.compiles(settings.jit_compile)
        self._tunes_for_cpu = cluster.device_type == "CPU" and not jit_compile and not settings.debug
        self._task = state.task
        self._weights = list(state.weights.values())
        self._feed = feed
        self._batch_size = settings.batch_size
        self._micro_batch_size = settings.micro_batch_size
        self._traced = tf.function(self._micro_step, autograph=False, jit_compile=jit_compile or None)
        self._statistics = state.statistics
        # A function within a function lengthens the start. It pays if it is compiled, or traced once for many uses.
        self._is_inlined = settings.debug or (cluster.replicas == 1 and not jit_compile)

    def __call__(self, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        """The sums over the whole global batch, and the task's values for this replica's examples."""
        count = batch["labels"].shape[0] // self._micro_batch_size
        if count == 1:
            micro_step = self._micro_step if self._is_inlined else self._traced
            result = micro_step(batch, loss_scale, reported)
        else:
            result = self._accumulate(batch, count, loss_scale, reported)
        return result._replace(sums=_sum_over_replicas(result.sums))

    def _accumulate(self, batch: Batch, count: int, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        stacked = {key: tf.reshape(value, [count, -1, *value.shape[1:]]) for key, value in batch.items()}

        def arguments(number: tf.Tensor | int) -> tuple[Batch, tf.Tensor, tf.Tensor]:
            return {key: value[number] for key, value in stacked.items()}, loss_scale, reported

        if tf.executing_eagerly():
            sums, values, pictures = zip(*(self._micro_step(*arguments(n)) for n in range(count)), strict=True)
            total = _each(lambda *parts: tf.add_n(parts), *sums)
            return Result(total, _each(lambda *parts: tf.concat(parts, 0), *values), pictures[0])

        def add_next(number: tf.Tensor, totals: Sums, rows: dict[str, Any], first: tf.Tensor) -> tuple[Any, ...]:
            sums, values, pictures = self._traced(*arguments(number))
            rows = {tag: rows[tag].write(number, values[tag]) for tag in rows}
            return number + 1, _each(tf.add, totals, sums), rows, tf.where(number == 0, pictures, first)

        sums, values, pictures = self._traced.get_concrete_function(*arguments(0)).structured_outputs
        rows = {tag: tf.TensorArray(value.dtype, count, element_shape=value.shape) for tag, value in values.items()}
        # One iteration at a time: they share the moving statistics, and memory must follow the micro-batch.
        _, totals, rows, pictures = tf.while_loop(
            lambda number, *_: number < count,
            add_next,
            (0, zeros_shaped_like(sums), rows, zeros_shaped_like(pictures)),
            parallel_iterations=1,
            maximum_iterations=count,
        )
        values = {tag: tf.reshape(rows[tag].stack(), [-1, *values[tag].shape[1:]]) for tag in rows}
        return Result(totals, values, pictures)

    def _micro_step(self, batch: Batch, loss_scale: tf.Tensor, reported: tf.Tensor) -> Result:
        """Leaves every variable as it was, so that all micro-batches of a step see the same model."""
        before = [variable.read_value() for variable in self._statistics]
        images, targets = self._feed.preprocess_on_device(batch)
        # Watching only what trains spares a frozen backbone its backward pass.
        with tf.GradientTape(watch_accessed_variables=False) as tape, tuning_for_cpu(self._tunes_for_cpu):
            tape.watch(self._weights)
            values = self._task.training_values(images, targets, batch["seeds"][0], reported)
            _require_value_per_example(values, images.shape[0])
            losses = tf.where(batch["mask"], values[TOTAL_LOSS], 0.0) if "mask" in batch else values[TOTAL_LOSS]
            loss = tf.reduce_sum(losses) / self._batch_size
            scaled = loss * loss_scale
        gradients = tape.gradient(scaled, self._weights, unconnected_gradients="zero")
        batch_norm_updates = []
        for variable, value in zip(self._statistics, before, strict=True):
            batch_norm_updates.append(variable.read_value() - value)
            variable.assign(value)
        sums = Sums(loss, [tf.convert_to_tensor(gradient) for gradient in gradients], batch_norm_updates)
        values |= {
            "image_range/min": tf.reduce_min(images, [1, 2, 3]),
            "image_range/max": tf.reduce_max(images, [1, 2, 3]),
        }
        return Result(sums, values, images[:PICTURES])


def _require_value_per_example(values: dict[str, tf.Tensor], examples: int) -> None:
    """A mean would be divided by the batch size once more, and could not be told from a sum."""
    for tag in (TOTAL_LOSS, *values):
        shape = values[tag].shape if tag in values else tf.TensorShape([0])
        if not (shape if tag == TOTAL_LOSS else shape[:1]).is_compatible_with([examples]):
            raise UserError(
                f"The task's training_values must give one value for each of the {examples} examples, but gives "
                f"the shape {shape} as '{tag}'. Leave the mean or sum over the batch to evenstep."
            )


def zeros_shaped_like(outputs: Any) -> Any:
    """Start values for a loop, from the outputs of a function that was traced but not run."""
    return tf.nest.map_structure(lambda each: tf.zeros(each.shape, each.dtype), outputs, expand_composites=True)


_each = tf.nest.map_structure


def _sum_over_replicas(sums: Sums) -> Sums:
    """Packs all into one vector: a single collective, whose order cannot differ between hosts or runs."""
    replica = tf.distribute.get_replica_context()
    if replica.num_replicas_in_sync == 1:
        return sums
    parts = tf.nest.flatten(sums)
    packed = replica.all_reduce("SUM", tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0))
    pieces = tf.split(packed, [part.shape.num_elements() for part in parts])
    return tf.nest.pack_sequence_as(sums, [tf.reshape(a, b.shape) for a, b in zip(pieces, parts, strict=True)])
