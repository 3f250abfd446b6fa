"""A planned run: its resolved settings and opened data, from which its model and its input are made."""

import dataclasses
import functools
import hashlib
import itertools
from typing import Any

from ..base.errors import UsageError
from ..datasets.pipeline.fake_feed import FakeFeed
from ..datasets.pipeline.feeds import TrainingFeed
from ..datasets.preprocessing.chain import Preprocessing
from ..datasets.records.record_set import RecordSet
from ..datasets.sets.opening import OpenedData
from ..models.backbones.registry import find_backbone
from ..models.tasks.registry import build_task
from ..models.weights.loading import Loaded, load_weights
from ..models.weights.pretrained import Pretrained
from ..settings.options import options_of
from ..settings.train import TrainFlags, TrainSettings
from ..trainer.chance import Chance, ChanceWatch
from ..trainer.distribute.cluster import Cluster
from ..trainer.logdir.best import read_best
from ..trainer.logdir.config import RunConfig
from ..trainer.logdir.history import MetricsFile, is_validated
from ..trainer.logdir.resume_rules import has_announced_changes
from ..trainer.loop import Cadence
from ..trainer.protocols import Objective, Task
from ..trainer.step.state import TrainState, create_state
from .teacher import Teacher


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
            return self.weights is not None and self.cadence.has_validation
        row = MetricsFile(self.settings.logdir).row_at(self.first_step)
        return row is not None and self.cadence.validates(self.first_step) and not is_validated(row)

    @functools.cached_property
    def validations_without_gain(self) -> int:
        """For --patience: those since the best one, if that was scored on the same data."""
        logdir, best_by = self.settings.logdir, self.best_by()
        best = read_best(logdir, self.first_step) if self.settings.patience and self.first_step else None
        if best is None or best_by is None or best.data != best_by[1]:
            return 0
        rows = MetricsFile(logdir).rows_back_from(self.first_step)
        return sum(map(is_validated, itertools.takewhile(lambda row: row["step"] > best.step, rows)))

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
        score = "map@100" if self.data.retrieval else self._score_of(name)
        return score, hashlib.sha256(repr(basis).encode()).hexdigest()

    def chance_watch(self) -> ChanceWatch:
        settings, names, training = self.settings, self.config.class_names, None
        has_margin = settings.delg_global_features and settings.delg_arcface_margin  # It can keep the accuracy at zero.
        if self.train and not (has_margin or settings.multi_label or settings.num_classes == 1):
            training = Chance.of_top1(self.train.labels, names, settings.class_balance)
        if not self.data.validations:
            return ChanceWatch(settings, training, None, "")
        name, records = next(iter(self.data.validations.items()))
        validation = Chance.of_map(records.labels) if settings.multi_label else Chance.of_top1(records.labels, names)
        return ChanceWatch(settings, training, validation, self._score_of(name))

    def _score_of(self, set_name: str) -> str:
        own = "map" if self.settings.multi_label else "top1"
        return f"{set_name}/{own}" if set_name else own
