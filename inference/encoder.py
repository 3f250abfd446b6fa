"""Runs a model over photos: reads them on threads, batches those of one shape, and spreads the batches over devices.

The batches depend on the photos alone, so the numbers are the same on any count of devices.
"""

import contextlib
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import tensorflow as tf

from ..base.console import progress_bar
from ..base.parallel import in_threads
from ..base.tf_internals import without_fusing_ops
from ..datasets.images.reading import UnreadableImage
from ..trainer.distribute.cluster import Cluster

Item = TypeVar("Item")
Inputs = tuple[np.ndarray, ...]  # A photo's pixels, and whatever else the model takes with them.
Outcome = Any  # The photo's row of each output or, as text, the reason why it has none.
_Batch = dict[int, Inputs | str]  # By position.

BATCH = 32
_BATCHES_A_WINDOW = 8
_AT_ONCE_ON_A_DEVICE = 2  # One is copied while the other is computed. More might not fit its memory.
WINDOW = BATCH * _BATCHES_A_WINDOW  # No batch reaches from one such stretch of photos into the next.


class Encoder(Generic[Item]):
    """`prepare` is the host's part of a view, and may raise `UnreadableImage`. `compute` takes batches of its arrays.

    With `most_bytes`, photos may have any height and width, and large ones get smaller batches.
    """

    def __init__(
        self,
        cluster: Cluster,
        prepare: Callable[[Item], Inputs],
        compute: Callable[..., Any],
        batch_size: int = BATCH,
        most_bytes: float = math.inf,
    ) -> None:
        self._cluster, self._prepare, self._compute = cluster, prepare, compute
        self._batch_size, self._most_bytes = batch_size, most_bytes
        self._traces: dict[Any, Any] = {}
        self._tracing = threading.Lock()
        self._devices = len(cluster.strategy.extended.worker_devices) if cluster.replicas > 1 else 1

    def readable(
        self, items: Sequence[Item], problems: dict[int, str], title: str = "", readers: int = 0
    ) -> Iterator[tuple[int, Any]]:
        """Each position with its row, in order. `problems` gets the others. A `title` shows the progress."""
        with progress_bar(title, len(items), hidden=not title, unit=" photos") as bar:
            for number, outcome in enumerate(self.encode(items, readers)):
                if isinstance(outcome, str):
                    problems[number] = outcome
                else:
                    yield number, outcome
                bar.update()

    def encode(self, items: Iterable[Item], readers: int = 0) -> Iterator[Outcome]:
        """In the order of the items. `readers` is the number of threads that prepare them, if not one a core."""
        early, due = {}, 0
        for number, outcome in self.as_ready(items, readers):
            early[number] = outcome
            while due in early:
                yield early.pop(due)
                due += 1

    def as_ready(self, items: Iterable[Item], readers: int = 0) -> Iterator[tuple[int, Outcome]]:
        """Each item's position and outcome, as soon as its batch is done."""
        if isinstance(items, list) and len(items) == 1:  # Someone waits for it, and threads would only add to that.
            yield from self._run((0, {0: self._prepared(items[0])})).items()
            return
        batches = self._batches(in_threads(self._prepared, items, readers))
        for outcomes in in_threads(self._run, enumerate(batches), _AT_ONCE_ON_A_DEVICE * self._devices):
            yield from outcomes.items()

    def _prepared(self, item: Item) -> Inputs | str:
        try:
            return self._prepare(item)
        except UnreadableImage as error:
            return str(error)

    def _batches(self, prepared: Iterable[Inputs | str]) -> Iterator[_Batch]:
        waiting: dict[tuple[int, ...], _Batch] = {}
        for number, inputs in enumerate(prepared):
            if isinstance(inputs, str):
                yield {number: inputs}
            else:
                (batch := waiting.setdefault(inputs[0].shape, {}))[number] = inputs
                if len(batch) == self._batch_size or (len(batch) + 1) * inputs[0].size > self._most_bytes:
                    yield waiting.pop(inputs[0].shape)
            if (number + 1) % (self._batch_size * _BATCHES_A_WINDOW) == 0:
                yield from waiting.values()
                waiting = {}
        yield from waiting.values()

    def _run(self, numbered: tuple[int, _Batch]) -> dict[int, Outcome]:
        turn, batch = numbered
        if not (rows := [each for each in batch.values() if not isinstance(each, str)]):
            return batch
        arrays = [np.stack(column) for column in zip(*rows, strict=True)]
        if self._cluster.device_type == "TPU":
            outputs = self._on_all_cores(arrays)
        else:
            # On a batch of one, oneDNN's fusion of convolution and BatchNorm can be five times slower than neither.
            function = self._on_device(turn % self._devices, arrays)
            with without_fusing_ops() if len(rows) == 1 else contextlib.nullcontext():
                outputs = function(*map(tf.constant, arrays))
        outputs = tf.nest.map_structure(np.asarray, outputs)
        return {number: _row(outputs, row) for row, number in enumerate(batch)}

    def _on_device(self, device: int, like: list[np.ndarray]) -> Any:
        """A function for each device, so that none waits for the others."""

        def compute(*tensors: tf.Tensor) -> Any:
            turns, outputs = itertools.count(), []
            # Replicas are traced one after the other, in their order.
            self._cluster.strategy.run(
                lambda: outputs.append(self._compute(*tensors) if next(turns) == device else None)
            )
            return outputs[device]

        shapes = [[None, *each.shape[1:]] for each in like]
        if self._most_bytes < math.inf:
            shapes[0][1:3] = None, None
        with self._tracing:
            if device not in self._traces:
                specs = [tf.TensorSpec(shape, each.dtype) for shape, each in zip(shapes, like, strict=True)]
                self._traces[device] = tf.function(compute, autograph=False).get_concrete_function(*specs)
            return self._traces[device]

    def _on_all_cores(self, arrays: list[np.ndarray]) -> Any:
        """A TPU's cores run one program on fixed shapes, so each takes a share of the batch, filled up with repeats."""
        strategy, cores = self._cluster.strategy, self._cluster.replicas
        shares = [np.resize(each, (cores, -(-self._batch_size // cores), *each.shape[1:])) for each in arrays]

        def compute(*tensors: tf.Tensor) -> Any:
            own = strategy.experimental_distribute_values_from_function(
                lambda core: [each[core.replica_id_in_sync_group] for each in tensors]
            )
            results = strategy.experimental_local_results(strategy.run(self._compute, args=tuple(own)))
            return tf.nest.map_structure(lambda *rows: tf.concat(rows, axis=0), *results)

        with self._tracing:
            return self._traces.setdefault("TPU", tf.function(compute, autograph=False))(*map(tf.constant, shares))


def _row(outputs: Any, row: int) -> Outcome:
    own = tf.nest.map_structure(lambda rows: rows[row], outputs)
    return own if all(np.isfinite(each).all() for each in tf.nest.flatten(own)) else "the model's output is not finite"
