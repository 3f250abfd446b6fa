"""From a step's summed gradients to new weights. Every replica does the same to its own copy."""

import collections
import contextlib
import os
from collections.abc import Iterator

import tensorflow as tf

from ...settings.train import TrainSettings
from ..protocols import TOTAL_LOSS
from .optimizers import Schedule
from .state import TrainState
from .sums import Sums


class Update:
    def __init__(self, state: TrainState, settings: TrainSettings) -> None:
        self._state = state
        self._settings = settings
        self._schedule = Schedule(settings)
        self._weights = list(state.weights.values())
        self._decayed = [(state.weights[name], group.lr_scale) for name, group in state.groups.items() if group.decays]
        self._scales_loss = settings.precision == "mixed_float16"

    def loss_scale(self) -> tf.Tensor:
        return self._state.loss_scale.scale.read_value() if self._scales_loss else tf.constant(1.0)

    def __call__(self, sums: Sums, loss_scale: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Returns the scalars to report, and whether they are finite."""
        gradients = [gradient / loss_scale for gradient in sums.gradients] if self._scales_loss else sums.gradients
        penalty, gradients = self._add_penalty(gradients)
        norm = tf.linalg.global_norm(gradients)
        rate = self._schedule(self._state.optimizer.iterations)
        scalars = {TOTAL_LOSS: sums.loss + penalty, "loss/regularization": penalty}
        scalars |= {"grad_norm": norm, "learning_rate": rate}
        before = [weight.read_value() for weight in self._weights] if self._settings.layer_norms else []

        limit = self._settings.clip_norm
        clipped = tf.clip_by_global_norm(gradients, limit, use_norm=norm)[0] if limit else gradients
        gradient_is_finite = tf.math.is_finite(norm)
        with _undone_unless(gradient_is_finite, self._state.updated_variables() if self._scales_loss else []):
            self._apply(clipped, sums.batch_norm_updates, rate)
        if self._scales_loss:
            self._state.loss_scale.adjust(gradient_is_finite)
            scalars["loss_scale"] = loss_scale
            gradient_is_finite |= loss_scale > 1  # While the scale can still fall, an overflow is routine.
        if before:
            scalars |= self._layer_norms(gradients, before)
        return scalars, gradient_is_finite & tf.math.is_finite(scalars[TOTAL_LOSS])

    def _add_penalty(self, gradients: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Penalties join after the sum over replicas, so they count once however the batch was cut."""
        with tf.GradientTape() as tape:
            terms = list(self._state.task.losses)
            if self._settings.optimizer == "sgd":
                terms += [self._settings.weight_decay * tf.nn.l2_loss(kernel) for kernel, _ in self._decayed]
            penalty = tf.reduce_sum(tf.stack(terms)) if terms else tf.constant(0.0)
        extras = zip(gradients, tape.gradient(penalty, self._weights), strict=True)
        return penalty, [gradient if extra is None else gradient + extra for gradient, extra in extras]

    def _apply(self, gradients: list[tf.Tensor], batch_norm_updates: list[tf.Tensor], rate: tf.Tensor) -> None:
        settings, steps_before = self._settings, self._state.optimizer.iterations.read_value()
        if settings.optimizer == "adamw":
            for kernel, lr_scale in self._decayed:
                kernel.assign_sub(kernel.read_value() * (rate * (lr_scale * settings.weight_decay)))
        self._state.optimizer.apply_on_replica(gradients, self._weights)
        for variable, update in zip(self._state.statistics, batch_norm_updates, strict=True):
            variable.assign_add(update * (settings.micro_batch_size / settings.batch_size))
        self._state.ema.update(steps_before)

    def _layer_norms(self, gradients: list[tf.Tensor], before: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        groups = collections.defaultdict(list)
        for (name, weight), gradient, old in zip(self._state.weights.items(), gradients, before, strict=True):
            layer, new = os.path.dirname(name) or name, weight.read_value()
            for kind, tensor in (("grad", gradient), ("update", new - old), ("weight", new)):
                groups[f"layer_{kind}_norm/{layer}"].append(tensor)
        return {tag: tf.linalg.global_norm(tensors) for tag, tensors in groups.items()}


@contextlib.contextmanager
def _undone_unless(keep: tf.Tensor, variables: list[tf.Variable]) -> Iterator[None]:
    """Selects and does not branch, since a GPU would have to send a branch's predicate to the host."""
    before = [variable.read_value() for variable in variables]
    yield
    for variable, value in zip(variables, before, strict=True):
        variable.assign(tf.where(keep, variable.read_value(), value))
