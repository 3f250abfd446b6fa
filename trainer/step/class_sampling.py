"""--class_sample_rate: a step's softmax sees the batch's classes and a uniform draw of the others (An et al., 2022).

The drawn rows of each class table are copied into a small variable, which the step trains like any other weight, and
are then copied back. So no other row is read or written, and all that replicas exchange has the size of the draw.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ...base import randomness
from ...settings.train import TrainSettings
from ..distribute.gathering import labels_of_all_replicas
from ..protocols import Batch
from .groups import ParameterGroup
from .optimizers import MOMENTUM, Optimizer

# A row's momentum would wait for its next draw, and be stale by then. So it starts from zero, and the row moves at once
# as far as it would have been carried, which also spares a table. LAMB scales every step to one length, and cannot.
_MOMENTUM_SLOTS = {"sgd": "momentum", "lars": "momentum", "adamw": "m"}


class ClassSample:
    def __init__(self, task: Any, tables: Mapping[str, tf.Variable], settings: TrainSettings) -> None:
        self._settings, self.tables = settings, dict(tables)
        classes = settings.num_classes
        self._size = min(classes, max(round(settings.class_sample_rate * classes), settings.batch_size))
        self.drawn = {name: _zeros([self._size, *table.shape[1:]]) for name, table in tables.items()}
        task.train_on_rows({id(table): self.drawn[name] for name, table in tables.items()})
        self._momenta: list[tf.Variable] = []
        self._slots: dict[str, tuple[tf.Variable, tf.Variable]] = {}  # For all classes, and the optimiser's own.

    def with_reach(self, groups: Mapping[str, ParameterGroup]) -> dict[str, ParameterGroup]:
        reach = 1 / (1 - MOMENTUM) if self._settings.optimizer in _MOMENTUM_SLOTS else 1.0
        return {name: each._replace(reach=reach) if name in self.tables else each for name, each in groups.items()}

    def follow(self, optimizer: Optimizer, training: Mapping[str, tf.Variable]) -> None:
        """Gives each class its own state of the optimiser."""
        self._step = optimizer.iterations
        for name in (name for name in self.tables if name in training):
            for slot in sorted(optimizer.get_slot_names()):
                own = optimizer.get_slot(self.drawn[name], slot)
                if slot == _MOMENTUM_SLOTS.get(self._settings.optimizer):
                    self._momenta.append(own)
                else:
                    self._slots[f"{name}/{slot}"] = _zeros(self.tables[name].shape), own

    def slot_tables(self) -> dict[str, tf.Variable]:
        return {name: table for name, (table, _) in self._slots.items()}

    def working_variables(self) -> list[tf.Variable]:
        """They mean nothing between steps."""
        return [*self.drawn.values(), *self._momenta, *(own for _, own in self._slots.values())]

    def draw(self, batch: Batch) -> tuple[Batch, tf.Tensor]:
        """The replica's batch, whose labels are now places among the drawn classes, and those. All replicas agree."""
        seed = randomness.seeds_at(self._settings.seed, self._step.read_value())
        keys, needed = randomness.uniform(seed, "classes", [self._settings.num_classes]), batch["labels"]
        needed = labels_of_all_replicas(needed)[:, tf.newaxis]
        keys = tf.tensor_scatter_nd_max(keys, needed, tf.ones(needed.shape[0]))
        classes = tf.sort(tf.math.top_k(keys, self._size).indices)
        return batch | {"labels": tf.searchsorted(classes, batch["labels"])}, classes

    def take(self, classes: tf.Tensor) -> None:
        for table, own in self._pairs():
            # `tf.gather` would read a mirrored table whole.
            own.assign(tf.raw_ops.ResourceGather(resource=table.handle, indices=classes, dtype=tf.float32))
        for momentum in self._momenta:
            momentum.assign(tf.zeros(momentum.shape))

    def put_back(self, classes: tf.Tensor) -> None:
        for table, own in self._pairs():
            table.scatter_update(tf.IndexedSlices(own.read_value(), classes))

    def _pairs(self) -> list[tuple[tf.Variable, tf.Variable]]:
        return [*zip(self.tables.values(), self.drawn.values(), strict=True), *self._slots.values()]

    def allow_plain_reads(self) -> None:
        """Once rows of a variable were touched, TensorFlow copies all of it for every read, as by a save."""
        for table in (*self.tables.values(), *self.slot_tables().values()):
            for copy in getattr(table, "values", [table]):
                with tf.device(copy.device):
                    tf.raw_ops.DisableCopyOnRead(resource=copy.handle)


def _zeros(shape: Any) -> tf.Variable:
    return tf.Variable(lambda: tf.zeros(shape), dtype=tf.float32)
