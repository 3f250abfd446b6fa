"""A planned run: its resolved settings and opened data, from which its model and its input are made."""

import dataclasses
import functools
import hashlib
from typing import Any

from ..adapting.head import fit_head
from ..base.errors import UsageError
from ..base.signals import StopRequest
from ..datasets.photos.learnt import Learnt
from ..datasets.pipeline.fake_feed import FakeFeed
from ..datasets.pipeline.feeds import TrainingFeed
from ..datasets.preprocessing.chain import Preprocessing
from ..datasets.records.identities import stored_identities
from ..datasets.records.record_set import RecordSet
from ..datasets.sets.opening import OpenedData
from ..evaluation.validation import Limits, scorers
from ..inference.model import TrainedModel
from ..models.backbones.registry import find_backbone
from ..models.tasks.registry import build_task, task_class
from ..models.weights.loading import Loaded, load_weights
from ..models.weights.pretrained import Pretrained
from ..settings.options import options_of
from ..settings.train import TrainFlags, TrainSettings
from ..trainer.chance import Chance, ChanceWatch
from ..trainer.distribute.cluster import Cluster
from ..trainer.logdir.best import read_best, validations_since
from ..trainer.logdir.config import RunConfig
from ..trainer.logdir.history import MetricsFile, is_validated
from ..trainer.logdir.resume_rules import has_announced_changes
from ..trainer.loop import Cadence
from ..trainer.protocols import Objective, Task
from ..trainer.step.state import TrainState, create_state
from ..trainer.validation import Validator
from .teacher import Teacher

_MOST_SEARCHED = 5000  # Before the last step.


@dataclasses.dataclass(frozen=True)
class Plan:
    config: RunConfig
    earlier: RunConfig | None
    data: OpenedData
    train: RecordSet | None  # None with --fake_data.
    pp_train: Preprocessing
    pp_eval: Preprocessing
    first_step: int
    weights: Pretrained | None  # To load before the first step.
    teacher: Teacher | None = None
    searches: bool = False  # Whether its validation scores retrieval, even if no flag names queries.
    inherited: Learnt | None = None  # What its ancestors have learnt, if the run is new.

    @property
    def settings(self) -> TrainSettings:
        return self.config.settings

    @property
    def cadence(self) -> Cadence:
        return Cadence(self.settings, has_validation=len(self.data.by_title) > 1)

    @property
    def changes_steps(self) -> bool:
        """Whether it resumes a run with a change that is announced."""
        return self.earlier is not None and has_announced_changes(self.earlier.settings, self.settings)

    @functools.cached_property
    def validation_pending(self) -> bool:
        """Whether the run starts from loaded weights, or was stopped between taking a step and validating it."""
        if not self.first_step:
            return self.weights is not None and self.cadence.has_validation and not self.settings.is_head_alone
        row = MetricsFile(self.settings.logdir).row_at(self.first_step)
        return row is not None and self.cadence.validates(self.first_step) and not is_validated(row)

    @functools.cached_property
    def validations_without_gain(self) -> int:
        """For --patience: those since the best one, if that was scored on the same data."""
        logdir, best_by = self.settings.logdir, self.best_by()
        best = read_best(logdir, self.first_step) if self.settings.patience and self.first_step else None
        if best is None or best_by is None or not best.data.startswith(best_by[1]):
            return 0
        return validations_since(best, logdir, self.first_step)

    @functools.cached_property
    def own_learnt(self) -> Learnt | None:
        """None if it takes decoding the training data, which the start does not wait for."""
        known = stored_identities(self.train) if self.train else None
        return known.as_learnt() if known else None

    def limits(self, is_whole: bool) -> Limits:
        """How much a validation takes. Equal limits mean equal scores."""
        largest = max(map(len, [*self.data.validations.values(), *self.data.retrieval.values()]))
        searched = photos_searched(self.settings, self.data, self.train, is_whole) if self.searches else 0
        return Limits(largest if is_whole else min(largest, self.settings.validation_examples), searched)

    def model(self, cluster: Cluster, state: TrainState) -> TrainedModel:
        """As it stands at any moment of the run."""
        settings, config = self.settings, self.config
        parts = (state.task, find_backbone(settings), self.pp_eval, cluster, config.records_white_level)
        return TrainedModel(settings.logdir, settings, config.class_names, *parts, rules=config.rules)

    def validator(self, cluster: Cluster, state: TrainState, learnt: Learnt, limits: Limits) -> Validator:
        assert self.train is not None
        return Validator(state.ema, scorers(self.model(cluster, state), self.data, self.train, learnt, limits))

    def shared_facts(self) -> dict[str, object]:
        """What all workers must see alike. Paths may differ between hosts."""
        shared = [
            each for each in options_of(TrainFlags).values() if not (each.per_host or each.is_path or each.anchor)
        ]
        return {f"--{each.name}": getattr(self.settings, each.name) for each in shared} | {
            "the training data": self.config.training_digest[:12],
            "the validation data": {title: records.digest[:12] for title, records in self.data.by_title.items()},
            "the teacher": self.config.teacher_digest[:12],
            "the newest checkpoint": self.first_step,
            "an unfinished validation": self.validation_pending,
            "the validations without gain": self.validations_without_gain,
        }

    def new_state(self, cluster: Cluster) -> tuple[TrainState, Loaded | None]:
        loaded = None

        def make_task() -> Task:
            nonlocal loaded
            task = build_task(self.settings, self.pp_train.channels)
            if self.weights:
                loaded = load_weights(task, self.weights, self.settings.weight_source, self.config.class_names)
                self.weights.tensors.clear()  # Or a copy of the model would stay in memory for the whole run.
            return task

        state = create_state(cluster.strategy, make_task, self.settings, self._depths_of, self._objective_of)
        return state, loaded

    def fit_head(self, cluster: Cluster, state: TrainState, stop: StopRequest) -> None:
        """If the run has --fit_head, and has yet to take a step."""
        if self.settings.fit_head and self.train and self.weights:
            fit_head(self.model(cluster, state), self.train, stop)
            state.ema.restart()

    def _objective_of(self, task: Task) -> Objective:
        return self.teacher.teaching(task, self.pp_train.value_range) if self.teacher else task

    def _depths_of(self, task: Any) -> dict[str, int]:
        if self.settings.layer_decay == 1:
            return {}
        depths = find_backbone(self.settings).depth_groups(task.backbone) if hasattr(task, "backbone") else {}
        if not any(depths.values()):
            raise UsageError(
                "--layer_decay needs a backbone of several layers, in the task's attribute `backbone`. Leave it out."
            )
        return depths

    def training_feed(self) -> TrainingFeed | FakeFeed:
        if self.train is None:
            return FakeFeed(self.pp_train, self.settings)
        return TrainingFeed.for_run(self.train, self.pp_train, self.settings)

    def best_by(self) -> tuple[str, str] | None:
        """The score that picks the best weights, and a digest of what it is measured on."""
        sets = self.data.retrieval or dict(list(self.data.validations.items())[:1])
        if not sets:
            return None
        name, first = next(iter(sets.items()))
        basis = [
            *(each.digest for each in sets.values()),
            self.settings.pp_eval,
            min(len(first), self.settings.validation_examples),
        ]
        score = self._score_of(name)
        if self.data.retrieval or self.limits(False).searched:
            score, basis = "map@100", [*basis, self.limits(False).searched]
        return score, hashlib.sha256(repr(basis).encode()).hexdigest()

    def chance_watch(self) -> ChanceWatch:
        settings, names, training = self.settings, self.config.class_names, None
        has_margin = settings.delg_global_features and settings.delg_arcface_margin  # It can keep the accuracy at zero.
        is_among_all = settings.class_sample_rate == 1 and task_class(settings.task).has_classifier(settings)
        if self.train and is_among_all and not (has_margin or settings.multi_label or settings.num_classes == 1):
            training = Chance.of_top1(
                self.train.labels, names, 1 if settings.images_per_class else settings.class_balance
            )
        if not self.data.validations:
            return ChanceWatch(settings, training, None, "")
        name, records = next(iter(self.data.validations.items()))
        validation = Chance.of_map(records.labels) if settings.multi_label else Chance.of_top1(records.labels, names)
        return ChanceWatch(settings, training, validation, self._score_of(name))

    def _score_of(self, set_name: str) -> str:
        own = "map" if self.settings.multi_label else "top1"
        return f"{set_name}/{own}" if set_name else own


def photos_searched(flags: TrainFlags, data: OpenedData, train: RecordSet | None, is_whole: bool = False) -> int:
    """How many photos a validation for retrieval describes, if the validation data searches in the training data."""
    held_out = data.validations.get("")
    if data.retrieval or train is None or held_out is None or held_out.is_multi_label:
        return 0
    return min(len(held_out) + len(train), flags.validation_examples, *[_MOST_SEARCHED] * (not is_whole))
