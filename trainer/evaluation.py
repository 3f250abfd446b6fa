"""Runs the model over validation and retrieval sets, with each example counted exactly once."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ..classes.targets import Targets
from ..settings.train import TrainSettings
from .bad_records import explained
from .distribute.cluster import Cluster
from .multi_label import multi_label_scores
from .protocols import Batch, OnBadRecords, Scorer, ShouldContinue, Task, ValidationFeed, take_bad_records
from .step.ema import Ema

PREFIX = "validation/"
AVERAGED = "ema"
_NOT_SCORES = ("predicted", "confidence", "logits")
Rows = dict[str, np.ndarray]


class EvalLoop:
    """`work` takes a distributed batch and the name of its set, and gives tensors for the host."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        feeds: Mapping[str, ValidationFeed],
        work: Callable[[Batch, str], Batch],
        is_eager: bool = False,
    ) -> None:
        self._strategy = strategy
        self._feeds = feeds
        self._work = work
        self._datasets: dict[str, tf.distribute.DistributedDataset] = {}
        self._next = self._work_on_next if is_eager else tf.function(self._work_on_next, autograph=False)

    def over(
        self, name: str, should_continue: ShouldContinue, on_bad_records: OnBadRecords
    ) -> list[dict[str, np.ndarray]] | None:
        """What `work` gives for each batch; None if `should_continue` says to stop."""
        feed = self._feeds[name]
        if name not in self._datasets:
            self._datasets[name] = self._strategy.distribute_datasets_from_function(feed.batches)
        batches, results = iter(self._datasets[name]), []
        for step in range(feed.steps):
            if not should_continue():
                return None
            with explained(feed, step, 1):
                result, bad_records = self._next(batches, name)
            on_bad_records(feed, bad_records.numpy())
            results.append({key: values.numpy() for key, values in result.items()})
        return results

    def _work_on_next(self, batches: tf.distribute.DistributedIterator, name: str) -> tuple[Batch, tf.Tensor]:
        batch, bad_records = take_bad_records(next(batches), self._strategy)
        return self._work(batch, name), bad_records


class Validator:
    def __init__(
        self,
        cluster: Cluster,
        task: Task,
        ema: Ema,
        feeds: Mapping[str, ValidationFeed],
        settings: TrainSettings,
        scorers: Sequence[Scorer] = (),
    ) -> None:
        self._cluster = cluster
        self._task = task
        self._ema = ema
        if settings.multi_label:
            feeds, scorers = {}, [RowScorer(cluster, feeds, task, cluster.compiles(settings)), *scorers]
        self._feeds = feeds
        self._scorers = scorers
        self._loop = EvalLoop(cluster.strategy, feeds, self._sum_batch, is_eager=settings.debug)
        self._replica_sums = self._sum_on_replica
        if not settings.debug:
            jit_compile = cluster.compiles(settings) or None
            self._replica_sums = tf.function(self._sum_on_replica, autograph=False, jit_compile=jit_compile)

    @property
    def steps(self) -> int:
        return (sum(feed.steps for feed in self._feeds.values()) + sum(each.steps for each in self._scorers)) * (
            2 if self._ema else 1
        )

    def run(self, should_continue: ShouldContinue, on_bad_records: OnBadRecords) -> dict[str, float] | None:
        """The scores by tag, or None if `should_continue`, which is asked before each batch, says to stop."""
        scores = self._score(PREFIX, should_continue, on_bad_records)
        if scores is None or not self._ema:
            return scores
        with self._ema.in_place():
            averaged = self._score(f"{PREFIX}{AVERAGED}/", should_continue, on_bad_records)
        return averaged and scores | averaged

    def _score(
        self, top: str, should_continue: ShouldContinue, on_bad_records: OnBadRecords
    ) -> dict[str, float] | None:
        scores: dict[str, float] = {}
        for name in self._feeds:
            if (parts := self._loop.over(name, should_continue, on_bad_records)) is None:
                return None
            # Added exactly, so that it does not matter how the micro-batches were spread over replicas.
            totals = (
                {tag: math.fsum(np.concatenate([part[tag] for part in parts])) for tag in parts[0]} if parts else {}
            )
            examples, prefix = round(totals.pop("examples", 0)), f"{top}{name}/" if name else top
            scores[f"{prefix}examples"] = examples
            scores |= {prefix + tag: total / examples for tag, total in totals.items() if examples}
        for scorer in self._scorers:
            if (more := scorer.run(should_continue, on_bad_records)) is None:
                return None
            scores |= {top + name: value for name, value in more.items()}
        return scores

    def _sum_batch(self, batch: Batch, set_name: str) -> dict[str, tf.Tensor]:
        strategy = self._cluster.strategy
        sums = strategy.run(lambda own: self._replica_sums(own, set_name), args=(batch,))
        names = sorted(sums)
        rows = strategy.run(lambda own: tf.stack([own[name] for name in names])[tf.newaxis], args=(sums,))
        return dict(zip(names, tf.unstack(strategy.gather(rows, axis=0), len(names), axis=1), strict=True))

    def _sum_on_replica(self, batch: Batch, set_name: str) -> dict[str, tf.Tensor]:
        values = self._task.validation_values(*self._feeds[set_name].preprocess_on_device(batch))
        values = {tag: each for tag, each in values.items() if tag not in _NOT_SCORES}
        values["examples"] = tf.ones_like(values["loss"])
        return {name: tf.reduce_sum(tf.where(batch["mask"], value, 0.0)) for name, value in values.items()}


class Collector:
    def __init__(
        self,
        cluster: Cluster,
        feeds: Mapping[str, ValidationFeed],
        work: Callable[[tf.Tensor, Targets], Batch],
        compiles: bool = False,
    ) -> None:
        def work_on(batch: Batch, name: str) -> Batch:
            return work(*feeds[name].preprocess_on_device(batch))

        self._strategy = cluster.strategy
        self._feeds = feeds
        self._work = tf.function(work_on, autograph=False, jit_compile=True) if compiles else work_on
        self._loop = EvalLoop(cluster.strategy, feeds, self._gather)
        self.steps = sum(feed.steps for feed in feeds.values())

    def run(self, should_continue: ShouldContinue, on_bad_records: OnBadRecords) -> dict[str, Rows] | None:
        """For each set what `work` gives, with `labels` and `fingerprints`; None if `should_continue` says to stop."""
        results = {}
        for name in self._feeds:
            if (parts := self._loop.over(name, should_continue, on_bad_records)) is None:
                return None
            masks = [part.pop("mask") > 0 for part in parts]
            results[name] = {
                key: np.concatenate([part[key][mask] for part, mask in zip(parts, masks, strict=True)])
                for key in parts[0]
            }
        return results

    def _gather(self, batch: Batch, name: str) -> Batch:
        def on_replica(own: Batch) -> Batch:
            passed = {
                "labels": own["labels"],
                "fingerprints": own["fingerprints"],
                "mask": tf.cast(own["mask"], tf.int32),
            }
            return self._work(own, name) | passed

        rows = self._strategy.run(on_replica, args=(batch,))
        return {key: self._strategy.gather(rows[key], axis=0) for key in sorted(rows)}


class RowScorer:
    """Validates from every example's values, which mAP needs, where `Validator` brings back only their sums."""

    def __init__(self, cluster: Cluster, feeds: Mapping[str, ValidationFeed], task: Task, compiles: bool) -> None:
        self._collector = Collector(cluster, feeds, task.validation_values, compiles)
        self.steps = self._collector.steps

    def run(self, should_continue: ShouldContinue, on_bad_records: OnBadRecords) -> dict[str, float] | None:
        by_set = self._collector.run(should_continue, on_bad_records)
        return None if by_set is None else scores_by_set(by_set)


def scores_by_set(by_set: Mapping[str, Rows]) -> dict[str, float]:
    """Each tag starts with the name of its set. The main set has none."""
    return {
        f"{name}/{tag}".lstrip("/"): value for name, rows in by_set.items() for tag, value in mean_scores(rows).items()
    }


def mean_scores(rows: Rows) -> dict[str, float]:
    """Of a set's `validation_values`, as a `Collector` brings them back."""
    values = {tag: each for tag, each in rows.items() if tag not in ("labels", "fingerprints", *_NOT_SCORES)}
    means = {tag: float(each.mean(dtype=np.float64)) for tag, each in values.items() if len(each)}
    ranked = multi_label_scores(rows["labels"], rows["logits"]) if is_multi_label(rows) else {}
    return {"examples": len(rows["labels"])} | means | ranked


def is_multi_label(rows: Rows) -> bool:
    return "logits" in rows and rows["labels"].ndim == 2
