"""Finds what was the first not to be finite in a step, by taking it apart on one device and without a graph."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ..models.layer_outputs import layer_outputs
from ..models.weight_names import named_weights
from ..trainer.distribute.devices import for_inference
from ..trainer.protocols import TOTAL_LOSS
from ..trainer.step.state import TrainState
from .batch import StepBatch
from .retaking import Retaken


def first_not_finite(retaken: Retaken, batch: StepBatch) -> str | None:
    """None if the step is sound."""
    updated = next(_not_finite({n: x.numpy() for n, x in named_weights(retaken.state.task).items()}), None)
    if retaken.is_finite and not (updated := updated or retaken.state.first_non_finite()):
        return None
    if name := next(_not_finite(retaken.weights_before), None):
        return f"the weight {name}, which an earlier step has spoilt"
    if retaken.is_finite:
        return f"the weight {updated}, after the update"
    state, _ = dataclasses.replace(retaken.plan, weights=None).new_state(for_inference(1))
    if state.class_sample:
        state.task.train_on_rows({})  # type: ignore[attr-defined]
    for name, variable in named_weights(state.task).items():
        variable.assign(retaken.weights_before[name])
    return _in_passes(state, batch, retaken.is_masked)


def _in_passes(state: TrainState, batch: StepBatch, is_masked: np.ndarray) -> str:
    largest, largest_name = -1.0, ""
    for first, images, targets, seed in batch.micro_batches():
        ids, counts = batch.ids[first : first + len(images)], ~is_masked[first : first + len(images)]
        if (rows := _bad_rows(images)).size:
            return f"the pixels of {ids[rows[0]]}"
        with tf.GradientTape() as tape, layer_outputs(state.task) as outputs:
            losses = state.objective.training_values(images, targets, seed, tf.constant(False))[TOTAL_LOSS]
            losses = tf.where(counts, losses, 0.0)
        for path, output in outputs:
            if (rows := _bad_rows(output)).size:
                is_of_some = output.shape[:1] == len(ids) and len(rows) < len(ids)
                return f"the output of the layer {path}" + (f", for {ids[rows[0]]}" if is_of_some else "")
        if (rows := _bad_rows(losses)).size:
            return f"the loss of {ids[rows[0]]}"
        gradients = tape.gradient(losses, state.weights, unconnected_gradients="zero")
        sizes = {name: float(tf.reduce_max(tf.abs(each))) for name, each in gradients.items()}
        for path, _ in reversed(outputs):  # The order of the backward pass.
            if name := next(_not_finite({n: size for n, size in sizes.items() if n.startswith(f"{path}/")}), None):
                return f"the gradient of {name}"
        largest, largest_name = max((largest, largest_name), *((size, name) for name, size in sizes.items()))
    return f"a sum over the batch or the weights. The largest gradient is that of {largest_name}, at {largest:.3g}"


def _bad_rows(values: tf.Tensor) -> np.ndarray:
    is_finite = np.atleast_1d(tf.math.is_finite(values))
    return np.flatnonzero(~is_finite.all(axis=tuple(range(1, is_finite.ndim))))


def _not_finite(values: dict) -> Iterator[str]:
    return (name for name, each in values.items() if not np.isfinite(each).all())
