"""Validation within a run: the model's values for each example of a set, and the scorers that make scores of them."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ..classes.targets import Targets
from ..settings.train import TrainSettings
from .bad_records import explained
from .distribute.cluster import Cluster
from .protocols import Batch, OnBadRecords, Scorer, ShouldContinue, Task, ValidationFeed, take_bad_records
from .step.ema import Ema

PREFIX = "validation/"
AVERAGED = "ema"


class Validator:
    def __init__(self, ema: Ema, scorers: Sequence[Scorer]) -> None:
        self._ema, self.scorers = ema, scorers
        self.steps = sum(each.steps for each in scorers) * (2 if ema else 1)

    def run(self, should_continue: ShouldContinue, on_bad_records: OnBadRecords) -> dict[str, float] | None:
        """The scores by tag, or None if `should_continue`, which is asked before each batch, says to stop."""
        scores = self._score(PREFIX, should_continue, on_bad_records)
        if scores is None or not self._ema:
            return scores
        with self._ema.in_place():
            averaged = self._score(f"{PREFIX}{AVERAGED}/", should_continue, on_bad_records)
        return averaged and scores | averaged

    def pictures(self) -> dict[str, np.ndarray]:
        """Of the weights that were scored last, which are the averaged ones if there are any."""
        prefix = f"{PREFIX}{AVERAGED}/" if self._ema else PREFIX
        return {prefix + name: each for scorer in self.scorers for name, each in scorer.pictures().items()}

    def _score(
        self, prefix: str, should_continue: ShouldContinue, on_bad_records: OnBadRecords
    ) -> dict[str, float] | None:
        scores: dict[str, float] = {}
        for scorer in self.scorers:
            if (more := scorer.run(should_continue, on_bad_records)) is None:
                return None
            scores |= {prefix + name: value for name, value in more.items()}
        return scores


class Collector:
    """Runs `validation_values` on the input pipeline of training, with its precision and compiler and on all hosts."""

    def __init__(self, cluster: Cluster, task: Task, feed: ValidationFeed, settings: TrainSettings) -> None:
        self._cluster, self._task, self.feed = cluster, task, feed
        self._batches = cluster.strategy.distribute_datasets_from_function(feed.batches)
        self._on_replica, self._next = self.values_of, self._values_of_next
        if not settings.debug:
            jit_compile = cluster.compiles(settings) or None
            self._on_replica = tf.function(self.values_of, autograph=False, jit_compile=jit_compile)
            self._next = tf.function(self._values_of_next, autograph=False)

    def run(self, should_continue: ShouldContinue, on_bad_records: OnBadRecords) -> dict[str, np.ndarray] | None:
        """The values and `labels` of each example, once. None if `should_continue` says to stop."""
        batches, parts = self._cluster.iterate(self._batches), []
        for step in range(self.feed.steps):
            if not should_continue():
                return None
            with explained(self.feed, step, 1):
                values, bad_records = self._next(batches)
                parts.append(self._cluster.gather(values))
            on_bad_records(self.feed, bad_records.numpy())
        rows = {tag: np.concatenate([part[tag] for part in parts]) for tag in parts[0]}
        return {tag: each[rows["mask"]] for tag, each in rows.items() if tag != "mask"}

    def values_of(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        return values_by_example(self._task, *self.feed.preprocess_on_device(batch)) | {
            name: batch[name] for name in ("labels", "mask")
        }

    def _values_of_next(self, batches: tf.distribute.DistributedIterator) -> tuple[Batch, tf.Tensor]:
        batch, bad_records = take_bad_records(next(batches), self._cluster.strategy)
        return self._cluster.strategy.run(lambda own: self._on_replica(own), args=(batch,)), bad_records


def values_by_example(task: Task, images: tf.Tensor, targets: Targets) -> Batch:
    """A scalar counts for each example of its batch."""
    values = task.validation_values(images, targets).items()
    return {tag: tf.fill(tf.shape(images)[:1], each) if each.shape.rank == 0 else each for tag, each in values}
