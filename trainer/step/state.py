"""Everything that training changes, and so a checkpoint holds, and which weights are frozen."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from ...base.errors import UsageError
from ...models.weight_names import is_in_backbone, named_parts, named_weights
from ...settings.train import TrainSettings
from ..distribute.devices import plain_mirror
from ..protocols import Objective, Task
from .class_sampling import ClassSample
from .ema import Ema
from .groups import ParameterGroup
from .optimizers import Optimizer, make_optimizer, parameter_groups
from .precision import LossScale, computing_in

WHOLE_BACKBONE = "backbone"


@dataclasses.dataclass(frozen=True)
class TrainState:
    task: Task
    optimizer: Optimizer
    loss_scale: LossScale
    ema: Ema
    weights: dict[str, tf.Variable]  # Those that train, by name.
    groups: dict[str, ParameterGroup]
    statistics: list[tf.Variable]
    objective: Objective
    class_sample: ClassSample | None = None  # Among the `weights`, its drawn rows stand in for its tables.

    def count_parameters(self) -> tuple[int, int]:
        """Those that train, and those that are frozen."""
        sizes = {name: each.shape.num_elements() for name, each in named_weights(self.task).items() if each.trainable}
        training = sum(sizes[name] for name in self.weights)
        return training, sum(sizes.values()) - training

    def for_checkpoint(self) -> dict[str, Any]:
        slots = self.class_sample.slot_tables() if self.class_sample else {}
        parts = {"model": self.task, "optimizer": self.optimizer, "loss_scale": self.loss_scale}
        return parts | self.ema.for_checkpoint() | ({"class_slots": slots} if slots else {})

    def updated_variables(self) -> list[tf.Variable]:
        """What an update changes, but for the step's number and the loss scale. The order is the same in any run."""
        weights, optimizer = self.weights.values(), self.optimizer
        slots = [optimizer.get_slot(weight, name) for name in optimizer.get_slot_names() for weight in weights]
        return [*weights, *self.statistics, *slots, *self.ema.averages()]

    def _lasting_variables(self) -> list[tf.Variable]:
        """The same, with whole tables in place of the rows that a step has drawn."""
        if not (sample := self.class_sample):
            return self.updated_variables()
        working = set(map(id, sample.working_variables()))
        dense = [each for each in self.updated_variables() if id(each) not in working]
        return [*dense, *sample.tables.values(), *sample.slot_tables().values()]

    def first_non_finite(self) -> str | None:
        """The name of a variable that holds NaN or infinity."""
        variables = self._lasting_variables()
        # A sum keeps any NaN or infinity, and needs no mask of the variable's size.
        verdicts = np.isfinite(tf.stack([tf.reduce_sum(variable) for variable in variables]))
        return None if verdicts.all() else variables[verdicts.argmin()].name.removesuffix(":0")

    def digest(self) -> str:
        """The same for two states only if all their bits are."""
        updated, digest = self._lasting_variables(), hashlib.sha256()
        seen = set(map(id, updated))
        frozen = [variable for variable in named_weights(self.task).values() if id(variable) not in seen]
        for variable in (*updated, *frozen, *self.loss_scale.variables, self.optimizer.iterations):
            digest.update(np.asarray(variable.value()).data)
        return digest.hexdigest()[:16]


def create_state(
    strategy: tf.distribute.Strategy,
    make_task: Callable[[], Task],
    settings: TrainSettings,
    depths_of: Callable[[Any], Mapping[str, int]] = lambda _: {},
    objective_of: Callable[[Task], Objective] = lambda task: task,
) -> TrainState:
    """`depths_of` gives the depth of each weight of the task's backbone, for --layer_decay."""
    with strategy.scope(), tf.variable_creator_scope(plain_mirror):
        with tf.variable_creator_scope(_initialised_on_cpu), computing_in(settings.precision):
            task = make_task()
            objective = objective_of(task)
            loss_scale = LossScale()
            weights, statistics = freeze(task, settings.freeze)
            sampled = set(map(id, task.class_tables()))
            tables = {name: each for name, each in named_weights(task).items() if id(each) in sampled}
            # An average of the tables would have to touch all their rows at every step.
            ema = Ema({n: each for n, each in (weights | statistics).items() if n not in tables}, settings.ema_decay)
        if sample := ClassSample(task, tables, settings) if tables else None:
            weights = {name: sample.drawn.get(name, each) for name, each in weights.items()}
        decayed = matching(weights, settings.weight_decay_mask, "weight_decay_mask") if settings.weight_decay else ()
        groups = parameter_groups(weights, decayed, depths_of(task), settings)
        groups = sample.with_reach(groups) if sample else groups
        optimizer = make_optimizer(settings, [(weights[name], group) for name, group in groups.items()])
        if sample:
            sample.follow(optimizer, weights)
    return TrainState(task, optimizer, loss_scale, ema, weights, groups, list(statistics.values()), objective, sample)


def _initialised_on_cpu(create: Callable[..., tf.Variable], initial_value: Any, **options: Any) -> tf.Variable:
    """Accelerators turn the same seed into other floats."""

    def draw() -> tf.Tensor:
        with tf.device("CPU:0"):
            return initial_value()

    return create(initial_value=draw if callable(initial_value) else initial_value, **options)


def freeze(task: Task, pattern: str) -> tuple[dict[str, tf.Variable], dict[str, tf.Variable]]:
    """Returns the weights that still train, and the moving statistics that still move.

    The layers that the task itself marks as not trainable are in neither.
    """
    variables = named_weights(task)
    trainable = {id(each) for each in task.trainable_variables}
    weights = {name: each for name, each in variables.items() if id(each) in trainable}
    frozen = _frozen(weights, pattern) if pattern else set()
    if frozen:
        _stop_whole_layers(task, {id(weights[name]) for name in frozen})
    stopped = [part for _, part in named_parts(task) if isinstance(part, tf_keras.layers.Layer) and not part.trainable]
    still = {id(weight) for layer in stopped for weight in layer.weights}
    statistics = {
        name: each for name, each in variables.items() if id(each) not in trainable | still and each.dtype.is_floating
    }
    return {name: each for name, each in weights.items() if name not in frozen}, statistics


def matching(names: Collection[str], pattern: str, flag: str) -> set[str]:
    if found := set(filter(re.compile(pattern).search, names)):
        return found
    examples = ", ".join(list(names)[:: max(1, len(names) // 4)])
    raise UsageError(f"--{flag}={pattern} matches no weight that trains. Their names look like {examples}.")


def _frozen(names: Collection[str], pattern: str) -> set[str]:
    frozen = set(filter(is_in_backbone, names)) if pattern == WHOLE_BACKBONE else matching(names, pattern, "freeze")
    if len(frozen) == len(names):
        raise UsageError(f"--freeze={pattern} leaves no weight to train. Narrow it.")
    return frozen


def _stop_whole_layers(task: Task, frozen: set[int]) -> None:
    """A BatchNorm layer that is not trainable uses its stored statistics and leaves them alone."""
    for _, part in list(named_parts(task)):
        own = part.trainable_weights if isinstance(part, tf_keras.layers.Layer) else ()
        if own and frozen.issuperset(map(id, own)):
            part.trainable = False
