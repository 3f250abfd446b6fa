"""Joins the model, the query and index records, and the metrics."""

from collections.abc import Mapping
from typing import Any

from datasets.validation_feed import ValidationFeed
from models.description import unit_descriptors
from retrieval.metrics import score_by_label
from trainer.cluster import Cluster
from trainer.collection import Collector
from trainer.protocols import GoOn, OnBadRecords


class RetrievalScorer:
    def __init__(self, cluster: Cluster, task: Any, feeds: Mapping[str, ValidationFeed]) -> None:
        self._collector = Collector(cluster, feeds, lambda images, _: {"descriptors": unit_descriptors(task, images)})
        self.steps = self._collector.steps

    def run(self, go_on: GoOn, on_bad_records: OnBadRecords) -> dict[str, float] | None:
        described = self._collector.run(go_on, on_bad_records)
        return score_by_label(described["query"], described["index"]) if described else None
