"""Runs the model over whole sets on all devices, and brings back a row for each example."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from base.targets import Targets
from trainer.cluster import Cluster
from trainer.passes import Passes
from trainer.protocols import Batch, GoOn, OnBadRecords, ValidationFeed

Rows = dict[str, np.ndarray]


class Collector:
    def __init__(
        self, cluster: Cluster, feeds: Mapping[str, ValidationFeed], work: Callable[[tf.Tensor, Targets], Batch]
    ) -> None:
        self._strategy = cluster.strategy
        self._feeds = feeds
        self._work = work
        self._passes = Passes(cluster.strategy, feeds, self._gather)
        self.steps = sum(feed.steps for feed in feeds.values())

    def run(self, go_on: GoOn, on_bad_records: OnBadRecords) -> dict[str, Rows] | None:
        """For each set what `work` gives, with `labels` and `fingerprints`; None if `go_on` says to stop."""
        results = {}
        for name in self._feeds:
            if (parts := self._passes.over(name, go_on, on_bad_records)) is None:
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
            return self._work(*self._feeds[name].finish(own)) | passed

        rows = self._strategy.run(on_replica, args=(batch,))
        return {key: self._strategy.gather(rows[key], axis=0) for key in sorted(rows)}
