"""Settles everything about a run that can be settled, and found faulty, before its model is built."""

import dataclasses
import functools
import hashlib

from commands.requested import earlier_run, settings_and_weights, weight_source
from datasets.fake_feed import FakeFeed, sized_like_real_data
from datasets.indexing import Indexer
from datasets.preprocessing import Preprocessing, preprocessing_pair
from datasets.records import RecordSet
from datasets.run_data import OpenedData, open_run_data
from datasets.training_feed import TrainingFeed
from datasets.validation_feed import ValidationFeed
from models.registry import build_task, resolve_model
from models.weights.loading import Loaded, load_weights
from models.weights.pretrained import Pretrained
from settings import resolution
from settings.request import TrainRequest
from settings.train import TrainSettings
from trainer import checkpoints, logdir, resume_rules
from trainer.cadence import Cadence
from trainer.cluster import Cluster
from trainer.history import is_validated
from trainer.metrics_file import MetricsFile
from trainer.protocols import Task
from trainer.run_config import RunConfig
from trainer.state import TrainState, create_state

_PER_HOST = (
    *("logdir", "recipe", "plugin", "init_from", "imagenet_checkpoint", "data_dir", "manual_dir", "cache_records"),
    *("train_file_pattern", "validation_file_pattern", "extra_validation", "query_file_pattern", "index_file_pattern"),
    *("strategy", "num_devices", "worker_timeout"),
)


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

    @property
    def settings(self) -> TrainSettings:
        return self.config.settings

    @property
    def cadence(self) -> Cadence:
        return Cadence(self.settings, has_validation=len(self.data.by_title) > 1)

    @functools.cached_property
    def owes_validation(self) -> bool:
        """Whether the run was stopped between taking its newest step and validating it."""
        row = MetricsFile(self.settings.logdir).row_at(self.first_step)
        return row is not None and self.cadence.validates(self.first_step) and not is_validated(row)

    def shared_facts(self) -> dict[str, object]:
        """What all workers must see alike. Paths may differ between hosts."""
        settings = {f"--{name}": value for name, value in vars(self.settings).items() if name not in _PER_HOST}
        return settings | {
            "the training data": self.config.training_digest[:12],
            "the validation data": {title: records.digest[:12] for title, records in self.data.by_title.items()},
            "the newest checkpoint": self.first_step,
            "an unfinished validation": self.owes_validation,
        }

    def new_state(self, cluster: Cluster) -> tuple[TrainState, Loaded | None]:
        loaded = None

        def make_task() -> Task:
            nonlocal loaded
            task = build_task(self.settings, self.pp_train.channels)
            if self.weights:
                loaded = load_weights(task, self.weights, weight_source(self.settings), self.config.class_names)
                self.weights.tensors.clear()  # Or a copy of the model would stay in memory for the whole run.
            return task

        state = create_state(cluster.strategy, make_task, self.settings)
        return state, loaded

    def training_feed(self) -> TrainingFeed | FakeFeed:
        if self.train is None:
            return FakeFeed(self.pp_train, self.settings)
        return TrainingFeed.for_run(self.train, self.pp_train, self.settings)

    def validation_limit(self, step: int) -> int:
        """The most examples to take of each set."""
        largest = max(map(len, [*self.data.validations.values(), *self.data.retrieval.values()]))
        is_whole = step == self.settings.max_iters and not self.settings.debug
        return largest if is_whole else min(largest, self.settings.validation_examples)

    def validation_feeds(self, limit: int, replicas: int) -> dict[str, ValidationFeed]:
        return {name: self._scored_feed(each, limit, replicas) for name, each in self.data.validations.items()}

    def retrieval_feeds(self, limit: int, replicas: int) -> dict[str, ValidationFeed]:
        """The index is always whole, or scores would not compare."""
        return {
            role: self._scored_feed(records, limit if role == "query" else len(records), replicas)
            for role, records in self.data.retrieval.items()
        }

    def _scored_feed(self, records: RecordSet, limit: int, replicas: int) -> ValidationFeed:
        batch_size = replicas * self.settings.micro_batch_size
        return ValidationFeed(records, self.pp_eval, limit, batch_size, self.settings.max_bad_records > 0)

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
        score = "map@100" if self.data.retrieval else f"{name}/top1" if name else "top1"
        return score, hashlib.sha256(repr(basis).encode()).hexdigest()


def plan_run(request: TrainRequest, cluster: Cluster) -> Plan:
    earlier = earlier_run(request)
    first_step = checkpoints.newest_sound_step(request.for_new_run().logdir)
    if not first_step:
        logdir.refuse_restart(request.for_new_run().logdir)
    return plan_after(earlier, first_step, request, cluster, logdir_is_shared=cluster.hosts > 1)


def plan_after(
    earlier: RunConfig | None, first_step: int, request: TrainRequest, cluster: Cluster, logdir_is_shared: bool
) -> Plan:
    """With `logdir_is_shared`, the chief leaves the data's index there for the other hosts."""
    settings, weights = settings_and_weights(request, earlier, is_under_way=first_step > 0)
    if earlier:
        resume_rules.refuse_fixed_changes(earlier.settings, settings)
    settings = resolution.resolve_micro_batch(resolve_model(settings), request.typed, cluster.replicas)
    resolution.check_batch_augmentation(settings)
    pp_train, pp_eval = preprocessing_pair(settings, cluster.augments_on_device(settings.augment_on))
    if weight_source(settings):
        for preprocessing in (pp_train, pp_eval):
            preprocessing.require_input(settings.value_range, weights.channels if weights else pp_train.channels)

    indexer = Indexer(settings.cache_records, settings.logdir if logdir_is_shared else "", shares=cluster.is_chief)
    data, train, examples = _open_data(settings, indexer)
    settings = dataclasses.replace(settings, num_classes=data.classes.count)
    settings = resolution.resolve_shuffle_block(settings, train is None or train.is_local)
    settings = resolution.resolve_length(settings, request.typed, examples)
    config = RunConfig(settings, data.classes.names, examples, train.digest if train else "", request.from_recipe, [])
    revision = weights.revision if weights else earlier.weights_revision if earlier else ""
    config = dataclasses.replace(config, weights_revision=revision)
    if earlier and not request.from_recipe:
        config = dataclasses.replace(config, recipe_values=earlier.recipe_values, recipe_release=earlier.recipe_release)
    if earlier:
        resume_rules.refuse_other_data(earlier, config)
    if train:
        data.require_sound(settings.max_bad_records)
        for preprocessing in (pp_train, pp_eval):
            preprocessing.check_claims(settings.num_classes, data.label_keys)
    resolution.note_unused(settings, request.typed)
    return Plan(config, earlier, data, train, pp_train, pp_eval, first_step, weights)


def _open_data(settings: TrainSettings, indexer: Indexer) -> tuple[OpenedData, RecordSet | None, int]:
    """All sets, the one to train on, and the examples in an epoch."""
    if settings.fake_data:
        no_sets, examples = sized_like_real_data(settings, indexer)
        return no_sets, None, examples
    data = open_run_data(settings, indexer)
    data.require_whole_shards()
    return data, data.train, len(data.train)
