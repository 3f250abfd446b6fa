"""Goes once through a set that is scored."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from trainer.failures import explained
from trainer.protocols import Batch, GoOn, OnBadRecords, ValidationFeed, take_bad_records


class Passes:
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

    def over(self, name: str, go_on: GoOn, on_bad_records: OnBadRecords) -> list[dict[str, np.ndarray]] | None:
        """What `work` gives for each batch; None if `go_on` says to stop."""
        feed = self._feeds[name]
        if name not in self._datasets:
            self._datasets[name] = self._strategy.distribute_datasets_from_function(feed.batches)
        batches, results = iter(self._datasets[name]), []
        for step in range(feed.steps):
            if not go_on():
                return None
            with explained(feed, step, 1):
                result, bad_records = self._next(batches, name)
            on_bad_records(feed, bad_records.numpy())
            results.append({key: values.numpy() for key, values in result.items()})
        return results

    def _work_on_next(self, batches: tf.distribute.DistributedIterator, name: str) -> tuple[Batch, tf.Tensor]:
        batch, bad_records = take_bad_records(next(batches), self._strategy)
        return self._work(batch, name), bad_records
