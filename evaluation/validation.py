"""The scorers of a run's validation."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..datasets.photos.learnt import Learnt
from ..datasets.pipeline.validation_feed import ValidationFeed
from ..datasets.records.record_set import RecordSet
from ..datasets.sets.opening import OpenedData
from ..inference.model import TrainedModel
from ..scoring import retrieval
from ..scoring.calibration import fitted_temperature
from ..scoring.classes import Rows, scores_by_set
from ..settings.build import RANDOM
from ..trainer.logdir import calibration
from ..trainer.protocols import OnBadRecords, Scorer, ShouldContinue
from ..trainer.validation import Collector
from . import record_sets
from .nearest_picture import nearest_picture
from .outputs import Describing, Tolerance, describer_of


class Limits(NamedTuple):
    examples: int  # Of each set.
    searched: int  # Of the validation and training photos together, if the first search in the others. Otherwise 0.


@dataclasses.dataclass(frozen=True)
class ClassScorer:
    collectors: Mapping[str, Collector]
    left_out: Mapping[str, float]
    calibrates: bool

    def pictures(self) -> dict[str, np.ndarray]:
        return {}

    @property
    def steps(self) -> int:
        return sum(each.feed.steps for each in self.collectors.values())

    def run(self, should_continue: ShouldContinue, on_bad_records: OnBadRecords) -> dict[str, float] | None:
        by_set = {}
        for name, collector in self.collectors.items():
            if (rows := collector.run(should_continue, on_bad_records)) is None:
                return None
            by_set[name] = rows
        return scores_by_set(by_set) | dict(self.left_out) | self._calibration(by_set.get("", {}))

    def _calibration(self, rows: Rows) -> dict[str, float]:
        is_right = rows.get("top1", rows.get("exact_match"))
        if not (
            self.calibrates and "tempered" in rows and is_right is not None and np.isfinite(rows["tempered"]).all()
        ):
            return {}
        return {calibration.TAG: fitted_temperature(rows["tempered"], is_right)}


class SearchScorer:
    def __init__(self, describing: Describing, model: TrainedModel) -> None:
        self._describing, self._model, self.steps = describing, model, describing.steps
        self._searched: retrieval.Searched | None = None

    def run(self, should_continue: ShouldContinue, _: OnBadRecords) -> dict[str, float] | None:
        described = self._describing.run(should_continue, Tolerance(self._model.settings.max_bad_records))
        self._searched = retrieval.search(described[0], described[1]) if described else None
        return self._searched.scores() if self._searched else None

    def pictures(self) -> dict[str, np.ndarray]:
        if not (self._searched and self._searched.hits):
            return {}
        return {"nearest": nearest_picture(self._searched, self._model)[np.newaxis]}


def searching_if_unseen(data: OpenedData, learnt_labels: np.ndarray) -> OpenedData:
    """Validation photos of classes that training never sees cannot be classified. They search among themselves."""
    held_out = data.validations.get("")
    if held_out is None or data.retrieval or held_out.is_multi_label:
        return data
    if np.isin(held_out.labels[held_out.labelled()], learnt_labels).any():
        return data
    sets = {"query": held_out, "index": held_out}
    by_title, validations = (
        {k: v for k, v in each.items() if v is not held_out} for each in (data.by_title, data.validations)
    )
    return dataclasses.replace(data, by_title=by_title | sets, validations=validations, retrieval=sets)


def scorers(model: TrainedModel, data: OpenedData, train: RecordSet, learnt: Learnt, limits: Limits) -> list[Scorer]:
    settings, unlearnt = model.settings, record_sets.unlearnt_records(data, learnt)
    batch_size, collectors = model.cluster.replicas * settings.micro_batch_size, {}
    for name, records in data.validations.items() if model.task.has_classifier(settings) else ():
        if len(numbers := record_sets.at_most(limits.examples, unlearnt[records], len(records))):
            feed = ValidationFeed(records, model.preprocessing, numbers, batch_size, settings.max_bad_records > 0)
            collectors[name] = Collector(model.cluster, model.task, feed, settings)
    left_out = {tag: count for tag, count in record_sets.learnt_counts(data, unlearnt).items() if count}
    made: list[Scorer] = [ClassScorer(collectors, left_out, model.rules.calibrates)]
    if data.retrieval:
        sets = record_sets.named_search(data, unlearnt, limits.examples, settings.split_by != RANDOM)
    elif limits.searched:
        sets = record_sets.search_in_training(
            held_out := data.validations[""], unlearnt[held_out], train, limits.searched
        )
    else:
        return made
    return [*made, SearchScorer(Describing(describer_of(model), model, *sets), model)]
