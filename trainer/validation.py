"""Scores the model on every validation example exactly once."""

import collections
from collections.abc import Mapping, Sequence

import tensorflow as tf

from settings.train import TrainSettings
from trainer.averaging import Average
from trainer.cluster import Cluster
from trainer.passes import Passes
from trainer.protocols import Batch, GoOn, OnBadRecords, Scorer, Task, ValidationFeed

PREFIX = "validation/"
AVERAGED = "ema"


class Validator:
    def __init__(
        self,
        cluster: Cluster,
        task: Task,
        average: Average,
        feeds: Mapping[str, ValidationFeed],
        settings: TrainSettings,
        scorers: Sequence[Scorer] = (),
    ) -> None:
        self._cluster = cluster
        self._task = task
        self._average = average
        self._feeds = feeds
        self._scorers = scorers
        self._passes = Passes(cluster.strategy, feeds, self._sum_batch, is_eager=settings.debug)
        self._replica_sums = self._sum_on_replica
        if not settings.debug:
            jit_compile = cluster.compiles(settings.jit_compile) or None
            self._replica_sums = tf.function(self._sum_on_replica, autograph=False, jit_compile=jit_compile)

    @property
    def steps(self) -> int:
        return (sum(feed.steps for feed in self._feeds.values()) + sum(each.steps for each in self._scorers)) * (
            2 if self._average else 1
        )

    def run(self, go_on: GoOn, on_bad_records: OnBadRecords) -> dict[str, float] | None:
        """The scores by tag, or None if `go_on`, which is asked before each batch, says to stop."""
        scores = self._score(PREFIX, go_on, on_bad_records)
        if scores is None or not self._average:
            return scores
        with self._average.in_place():
            averaged = self._score(f"{PREFIX}{AVERAGED}/", go_on, on_bad_records)
        return averaged and scores | averaged

    def _score(self, top: str, go_on: GoOn, on_bad_records: OnBadRecords) -> dict[str, float] | None:
        scores: dict[str, float] = {}
        for name in self._feeds:
            if (parts := self._passes.over(name, go_on, on_bad_records)) is None:
                return None
            # Python's floats count exactly; float32 would not.
            totals: dict[str, float] = collections.defaultdict(float)
            for tag, total in (item for sums in parts for item in sums.items()):
                totals[tag] += float(total)
            examples, prefix = round(totals.pop("examples", 0)), f"{top}{name}/" if name else top
            scores[f"{prefix}examples"] = examples
            scores |= {prefix + tag: total / examples for tag, total in totals.items() if examples}
        for scorer in self._scorers:
            if (more := scorer.run(go_on, on_bad_records)) is None:
                return None
            scores |= {top + name: value for name, value in more.items()}
        return scores

    def _sum_batch(self, batch: Batch, set_name: str) -> dict[str, tf.Tensor]:
        strategy = self._cluster.strategy
        sums = strategy.run(lambda own: self._replica_sums(own, set_name), args=(batch,))
        return {name: strategy.reduce("SUM", sums[name], axis=None) for name in sorted(sums)}

    def _sum_on_replica(self, batch: Batch, set_name: str) -> dict[str, tf.Tensor]:
        values = self._task.validation_values(*self._feeds[set_name].finish(batch))
        values.pop("predicted", None)
        values["examples"] = tf.ones_like(values["loss"])
        return {name: tf.reduce_sum(tf.where(batch["mask"], value, 0.0)) for name, value in values.items()}
