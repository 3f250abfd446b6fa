"""Optimisers and learning-rate schedules.

These are Keras's legacy optimisers and Model Garden's, which share an interface: they use fused kernels where there
are any, and key their state by the weight that it belongs to.
"""

import functools
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import tensorflow as tf
import tf_keras
from tf_keras.optimizers import schedules

from ...models.weight_names import is_in_backbone
from ...settings.forms import drop_shares
from ...settings.train import TrainSettings
from .groups import ByGroup, ParameterGroup

Optimizer: TypeAlias = tf_keras.optimizers.legacy.Optimizer
MOMENTUM = 0.9
_STEP_FACTOR = 0.1


class _Sgd(ByGroup, tf_keras.optimizers.legacy.SGD):
    pass


class _Adam(ByGroup, tf_keras.optimizers.legacy.Adam):
    """Adds epsilon after the bias correction, like the paper, Optax and PyTorch. Keras adds it before."""

    def _prepare_local(self, var_device: str, var_dtype: tf.DType, apply_state: dict[Any, Any]) -> None:
        super()._prepare_local(var_device, var_dtype, apply_state)
        coefficients = apply_state[var_device, var_dtype]
        coefficients["epsilon"] *= tf.sqrt(1 - coefficients["beta_2_power"])


class Schedule(schedules.LearningRateSchedule):
    """The learning rate as a function of the updates done so far. A smooth decay begins where the warm-up ends."""

    def __init__(self, settings: TrainSettings) -> None:
        rate, self._warmup = settings.initial_lr, settings.warmup_steps
        self._offset, span = self._warmup, settings.max_iters - self._warmup
        if settings.lr_schedule == "cosine":
            self._decay = schedules.CosineDecay(rate, span)
        elif settings.lr_schedule == "step":
            last_steps = [round(share * settings.max_iters) - 1 for share in drop_shares(settings.lr_drops)]
            rates = [rate * _STEP_FACTOR**drops for drops in range(len(last_steps) + 1)]
            self._decay, self._offset = functools.partial(_piecewise_constant, last_steps, rates), 0
        else:
            self._decay = schedules.PolynomialDecay(rate, span, rate if settings.lr_schedule == "constant" else 0.0)
        self._peak = self._decay(self._warmup - self._offset)

    def __call__(self, step: tf.Tensor | int) -> tf.Tensor:
        decayed, steps = self._decay(step - self._offset), tf.cast(step, tf.float32)
        return tf.where(steps < self._warmup, steps / self._warmup * self._peak, decayed) if self._warmup else decayed


def _piecewise_constant(last_steps: list[int], rates: list[float], step: tf.Tensor | int) -> tf.Tensor:
    """Keras's own branches, and a GPU would send the predicates to the host."""
    return tf.gather(rates, tf.math.count_nonzero(tf.cast(step, tf.int64) > tf.constant(last_steps, tf.int64)))


def parameter_groups(
    weights: Mapping[str, tf.Variable], decayed: Collection[str], depths: Mapping[str, int], settings: TrainSettings
) -> dict[str, ParameterGroup]:
    """`depths` numbers the backbone's blocks from the input up."""
    top = max(depths.values(), default=0)

    def lr_scale(name: str) -> float:
        by_depth = settings.layer_decay ** (top - depths.get(name, top))
        return settings.backbone_lr_scale * by_depth if is_in_backbone(name) else 1.0

    return {
        name: ParameterGroup(lr_scale(name), name in decayed, each.shape.rank > 1) for name, each in weights.items()
    }


def make_optimizer(settings: TrainSettings, groups: list[tuple[tf.Variable, ParameterGroup]]) -> Optimizer:
    rate, decay = Schedule(settings), settings.weight_decay
    if settings.optimizer == "sgd":
        optimizer = _Sgd(rate, momentum=MOMENTUM)
    elif settings.optimizer == "adamw":
        optimizer = _Adam(rate, epsilon=1e-8)
    else:
        from .layerwise_optimizers import Lamb, Lars

        optimizer = Lamb(rate, decay) if settings.optimizer == "lamb" else Lars(rate, weight_decay_rate=decay)
    optimizer.assign_groups(groups)
    return optimizer
