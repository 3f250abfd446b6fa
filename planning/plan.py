"""Resolves a run's settings, and finds every error that can be found before its model is built."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..adapting.choosing import Draft, choose_split, choose_training
from ..base.calls import options_text, parse_options
from ..base.console import notice
from ..base.errors import UsageError, UserError
from ..base.files import storage
from ..base.version import VERSION
from ..datasets.photos.learnt import NOTHING
from ..datasets.pipeline.fake_feed import sized_like_real_data
from ..datasets.preprocessing.chain import Preprocessing, preprocessing_pair
from ..datasets.records.conversion import conversion_for
from ..datasets.records.identities import white_level_in
from ..datasets.records.indexer import Indexer
from ..datasets.records.record_set import RecordSet
from ..datasets.records.shard_names import partial_sets
from ..datasets.sets.locating import with_source_queries
from ..datasets.sets.opening import OpenedData, RunData, open_run_data
from ..evaluation.record_sets import refuse_learnt_sets
from ..evaluation.validation import searching_if_unseen
from ..inference import lineage
from ..inference.weight_sources import note_assumptions, open_weights
from ..models.backbones.registry import find_backbone
from ..models.plugins import load_plugins, refuse_untrusted
from ..models.tasks.registry import flags_of_other_tasks, task_class
from ..models.tasks.task import has_own_descriptors
from ..models.weights.pretrained import Pretrained
from ..settings import resolution
from ..settings.build import CLASS
from ..settings.data import LANDMARK_CLASSES
from ..settings.data_refs import validates_on_source, with_anchored_paths
from ..settings.forms import NONE, plugin_paths
from ..settings.layers import TrainRequest
from ..settings.options import Values
from ..settings.recipes import is_shipped
from ..settings.train import TrainFlags, TrainSettings
from ..trainer.distribute import strategies
from ..trainer.distribute.cluster import Cluster
from ..trainer.distribute.devices import best_precision, fix_thread_count
from ..trainer.logdir import checkpoints, resume_rules
from ..trainer.logdir.config import FILE, RunConfig, read_config
from ..trainer.logdir.releases import Rules
from .planned_run import Plan, photos_searched
from .source_records import has_only_queries, is_unlabelled, provide_records
from .teacher import Teacher, open_teacher


class _Opened(NamedTuple):
    data: OpenedData
    train: RecordSet | None
    examples: int  # In an epoch.
    searched: int  # The photos that a validation describes for search.


def connect(request: TrainRequest, trains: bool = True) -> contextlib.AbstractContextManager[Cluster]:
    """Starts TensorFlow, whose thread count cannot change afterwards, and so cannot wait for the plan."""
    with contextlib.suppress(UserError):  # Planning meets it again, when the other workers can be told.
        fix_thread_count(given_flags(request, earlier_run(request, trains)))
    return strategies.connect(request.flags)


def plan_run(
    request: TrainRequest,
    cluster: Cluster,
    earlier: RunConfig | None = None,
    first_step: int = 0,
    shared_folder: str = "",
    owns_logdir: bool = False,
) -> Plan:
    """From the flags to the `TrainSettings`, once. The chief leaves the data's index in `shared_folder`."""
    draft, teacher = _first_draft(request, earlier, first_step)
    # These errors come before any wait for the data.
    _for_devices(draft, cluster, earlier)
    preprocessing, first_flags = _preprocessing(draft, cluster, is_new=not earlier), draft.flags

    searches = (not earlier or earlier.rules.validates_search) and _validates_by_search(draft.flags)
    inherited = lineage.inherited_by(draft.flags) if owns_logdir and not earlier else None
    chooses = draft.flags.adapt != NONE and not (earlier or request.is_settled)
    if draft.flags.source and owns_logdir:
        divide = functools.partial(choose_split, draft, searches, inherited or NOTHING) if chooses else None
        provide_records(draft.flags, earlier, inherited or NOTHING, searches, divide)
    if searches and has_only_queries(draft.flags):
        draft.fix({"validation_split": NONE})
    needs_groups = draft.flags.images_per_class > 0 or (chooses and searches)
    indexer = Indexer(draft.flags.cache_records, shared_folder, shares=cluster.is_chief, needs_groups=needs_groups)
    opened = _open_data(draft.flags, indexer, searches)
    data, train = opened.data, opened.train
    if chooses and isinstance(data, RunData) and len(data.train.labelled()):
        choose_training(draft, data, searches, opened.searched)
        preprocessing = _preprocessing(draft, cluster, is_new=True)

    derived = _for_devices(draft, cluster, earlier) | _for_data(draft, opened, is_new=not earlier)
    config = _config(draft, settings := TrainSettings(**vars(draft.flags) | derived), opened, earlier)
    if config.rules.converts_records:
        preprocessing = [each.converting(config.records_white_level) for each in preprocessing]
    if earlier:
        resume_rules.refuse_other_data(earlier, config)
        resume_rules.refuse_idle_steps(earlier.settings, settings)
    teacher = teacher and teacher.for_student(settings, config.class_names)
    config = _with_teacher(config, teacher, earlier, _is_finished(first_flags, earlier, first_step))
    pp_train, pp_eval = preprocessing
    plan = Plan(
        config, earlier, data, train, pp_train, pp_eval, first_step, draft.weights, teacher, searches, inherited
    )
    _check(plan, request.typed)
    return plan


def _for_devices(draft: Draft, cluster: Cluster, earlier: RunConfig | None) -> dict[str, Any]:
    """The settings that follow from the model and the devices."""
    flags, typed = draft.flags, draft.request.typed
    resolution.check_pairs(flags, typed, task_class(flags.task).has_batch_loss(flags))
    micro_batch = resolution.micro_batch_size(flags, typed, cluster.replicas)
    draft.fix({"micro_batch_size": micro_batch} if flags.micro_batch_size else {})  # It says so once if that falls.
    resolution.check_batch_augmentation(flags, micro_batch)
    derived: dict[str, Any] = {"micro_batch_size": micro_batch}
    if flags.precision == "auto":
        derived["precision"] = earlier.settings.precision if earlier else best_precision(cluster.device_type)
    return derived


def _for_data(draft: Draft, opened: _Opened, is_new: bool) -> dict[str, Any]:
    flags, typed, (data, train, examples, searched) = draft.flags, draft.request.typed, opened
    derived: dict[str, Any] = {"num_classes": data.classes.count}
    if flags.multi_label or (train and train.has_label_sets):
        derived |= resolution.multi_label_settings(flags, typed, task_class(flags.task).MULTI_LABEL)
        if train and is_new and not (flags.head_bias or "head_bias" in typed):
            derived["head_bias"] = resolution.prior_bias(data.classes.examples_in(train).mean(), len(train))
    is_remote = train is not None and not train.is_local
    derived["shuffle_block"] = flags.shuffle_block or (resolution.REMOTE_SHUFFLE_BLOCK if is_remote else 1)
    derived |= resolution.run_length(flags, typed, examples)
    if flags.source and is_new and "eval_interval" not in {*typed, *draft.request.from_choices}:
        derived["eval_interval"] = resolution.eval_interval(flags, derived["max_iters"], examples, searched)
    return derived


def _config(draft: Draft, settings: TrainSettings, opened: _Opened, earlier: RunConfig | None) -> RunConfig:
    request, (data, train, examples, _) = draft.request, opened
    is_whole = settings.fit_head or (settings.adapt != NONE and not task_class(settings.task).has_classifier(settings))
    rules = earlier.rules if earlier else Rules(start_competes=bool(draft.weights and is_whole))
    chosen: list[Values] = earlier.chosen if earlier else [vars(each) for each in request.chosen]
    config = RunConfig(settings, data.classes.names, examples, train.digest if train else "", request.from_recipe, [])
    config = dataclasses.replace(config, other_classes=data.classes.others, rules=rules, chosen=chosen)
    return _with_reading(_with_origins(config, earlier, draft.weights), earlier, data, train)


def _with_teacher(
    config: RunConfig, teacher: Teacher | None, earlier: RunConfig | None, is_finished: bool
) -> RunConfig:
    if teacher:
        config = dataclasses.replace(config, teacher_digest=teacher.digest, teacher_revision=teacher.revision)
    elif earlier and is_finished:
        config = dataclasses.replace(
            config, teacher_digest=earlier.teacher_digest, teacher_revision=earlier.teacher_revision
        )
    if earlier:
        resume_rules.refuse_other_teacher(earlier, config)
    return config


def _check(plan: Plan, typed: Values) -> None:
    settings, data, train = plan.settings, plan.data, plan.train
    if train:
        data.require_valid(settings.max_bad_records)
        for preprocessing in (plan.pp_train, plan.pp_eval):
            preprocessing.check_claims(settings.num_classes, data.label_keys)
    if train and settings.fit_head:
        resolution.check_fit_head(settings, int(np.count_nonzero(train.class_sizes())))
    resolution.note_unused(settings, typed, flags_of_other_tasks(settings.task))
    if train and plan.inherited:
        refuse_learnt_sets(data, train, plan.inherited | (plan.own_learnt or NOTHING))
    resolution.check_patience(settings, typed, plan.cadence.has_validation)


def _first_draft(request: TrainRequest, earlier: RunConfig | None, first_step: int) -> tuple[Draft, Teacher | None]:
    """The flags, over the stored run or over the recipe and the starting weights."""
    flags, weights = flags_and_weights(request, earlier, is_under_way=first_step > 0)
    needed: Values = {"validation_split": NONE} if is_unlabelled(flags) else {}
    takes_best = not earlier or earlier.rules.takes_best_teacher
    if teacher := None if _is_finished(flags, earlier, first_step) else open_teacher(flags, takes_best):
        needed = {**needed, **teacher.student_settings(flags, request.typed)}
    if earlier:
        resume_rules.refuse_fixed_changes(earlier.settings, dataclasses.replace(flags, **needed))

    def completed(flags: TrainFlags) -> TrainFlags:
        flags = dataclasses.replace(flags, **needed)
        return dataclasses.replace(flags, **task_class(flags.task).derived_settings(flags, find_backbone(flags)))

    def resolve(request: TrainRequest, weights: Pretrained | None) -> tuple[TrainFlags, Pretrained | None]:
        flags, weights = flags_and_weights(request, None, is_under_way=False, opened=weights)
        return completed(flags), weights

    draft = Draft(request, completed(flags), weights, resolve)
    if not earlier:
        draft.suit_weights()
    return draft, teacher


def _preprocessing(draft: Draft, cluster: Cluster, is_new: bool) -> Sequence[Preprocessing]:
    flags = draft.flags
    pair = preprocessing_pair(flags, cluster.augments_on_device(flags), is_new)
    for each in pair if flags.weight_source else ():
        each.require_input(flags.value_range, draft.weights.channels if draft.weights else each.channels)
    return pair


def _validates_by_search(flags: TrainFlags) -> bool:
    task = task_class(flags.task)
    if not has_own_descriptors(task):
        if flags.split_by == CLASS and flags.source:
            raise UsageError(
                f"--split_by=class holds out classes that --task={flags.task} could never name. It is for retrieval, "
                "such as --recipe=finetune_delg. Use --split_by=lookalike."
            )
        return False
    # `index` refuses a backbone of one size, so that one is scored by search only where nothing else can be.
    return not find_backbone(flags).has_one_size or not task.has_classifier(flags) or flags.split_by == CLASS


def earlier_run(request: TrainRequest, trains: bool = True) -> RunConfig | None:
    """The stored run in --logdir, if this command must follow its settings."""
    logdir, is_complete = request.flags.logdir, request.names_training_data
    if is_complete and not trains and "logdir" not in request.typed:
        return None  # The --logdir comes from a recipe, so a run that is stored there is ignored.
    config = read_config(logdir) if logdir else None
    if config is None and not is_complete:
        no_run = f"{logdir} holds no run to resume. " if logdir else ""
        raise UsageError(f"{no_run}Name the training data with --source, --train_file_pattern or --dataset.")
    # A run that never saved may be started again with other flags, such as a smaller batch.
    return None if config and is_complete and not checkpoints.saved_steps(logdir) else config


def flags_and_weights(
    request: TrainRequest, earlier: RunConfig | None, is_under_way: bool, opened: Pretrained | None = None
) -> tuple[TrainFlags, Pretrained | None]:
    """Also runs the plugins. The pretrained weights are opened only if the run has no checkpoint yet."""
    flags, weights = given_flags(request, earlier), None
    if earlier and flags.plugin != plugin_paths(request.flags.plugin):
        refuse_untrusted(earlier.settings.plugin, flags.logdir, os.path.join(flags.logdir, FILE))
    load_plugins(flags.plugin)
    if earlier and is_under_way:
        if flags.weight_source != earlier.settings.weight_source:
            notice(f"{flags.weight_source} is not read: the run resumes from its own checkpoint.")
        origin = {name: getattr(earlier.settings, name) for name in ("init_from", "imagenet_checkpoint")}
        return dataclasses.replace(flags, **origin), None
    if flags.weight_source:
        weights = opened or open_weights(flags.weight_source).for_training()
        if not opened:
            note_assumptions(weights, {*request.typed, *request.from_recipe.keys() - {"value_range"}})
        flags = given_flags(request, earlier, weights)
    if not earlier:
        options = task_class(flags.task).backbone_defaults(flags.backbone) | parse_options(flags.backbone_options)
        flags = dataclasses.replace(flags, backbone_options=options_text(options))
    return flags, weights


def given_flags(request: TrainRequest, earlier: RunConfig | None, weights: Pretrained | None = None) -> TrainFlags:
    """All layers of flags in one, with placeholders filled in and paths made absolute."""
    if earlier:
        flags = _over_run(request, earlier)
    elif weights:
        # A typed flag overrides an assumed normalisation. A recipe does not, as it was written for other weights.
        firm = weights.assumed.keys() & {"value_range"} - request.typed.keys()
        flags = request.over_weights(weights.suggested, {**weights.required, **{n: weights.assumed[n] for n in firm}})
    else:
        flags = request.flags
    resolution.refuse_splits_without_dataset(flags, request.typed)
    classes = LANDMARK_CLASSES.get(flags.dataset_version, flags.num_classes)
    return with_anchored_paths(
        dataclasses.replace(flags, num_classes=classes, **resolution.preprocessing_strings(flags))
    )


def _over_run(request: TrainRequest, earlier: RunConfig) -> TrainFlags:
    recorded, recipe = dataclasses.asdict(earlier.settings), request.typed.get("recipe", "")
    if recorded["data_dir"] and not storage.is_folder(recorded["data_dir"]):
        recorded["data_dir"] = ""  # The run has moved to another machine, which has a default of its own.
    if not earlier.rules.reads_layouts:  # It may have begun on a part of a set. Its digest guards against any other.
        patterns = recorded["train_file_pattern"]
        recorded["train_file_pattern"] = tuple(file for each in patterns for file in _named_if_partial(each))
    # A built-in recipe that changed in a new release does not count as edited, so the run keeps its settings.
    is_upgrade = earlier.recipe_release != VERSION and recipe == earlier.settings.recipe and is_shipped(recipe)
    return request.over_run(recorded, request.from_recipe if is_upgrade else earlier.recipe_values)


def _named_if_partial(pattern: str) -> list[str]:
    files = storage.matching(pattern)
    return files if any(partial_sets(files, storage.list_names)) else [pattern]


def _with_origins(config: RunConfig, earlier: RunConfig | None, weights: Pretrained | None) -> RunConfig:
    """A resumed run keeps the record of the recipe and the weights that it began with."""
    revision = weights.revision if weights else earlier.weights_revision if earlier else ""
    if earlier and not config.recipe_values:
        config = dataclasses.replace(config, recipe_values=earlier.recipe_values, recipe_release=earlier.recipe_release)
    return dataclasses.replace(config, weights_revision=revision)


def _is_finished(flags: TrainFlags, earlier: RunConfig | None, first_step: int) -> bool:
    if earlier is None or first_step < earlier.settings.max_iters:
        return False
    return (flags.max_iters, flags.epochs) == (earlier.settings.max_iters, earlier.settings.epochs)


def _with_reading(config: RunConfig, earlier: RunConfig | None, data: OpenedData, train: RecordSet | None) -> RunConfig:
    """How the run's images are read, which is settled at its start."""
    if earlier:
        return dataclasses.replace(
            config, records_white_level=earlier.records_white_level, held_out_digest=earlier.held_out_digest
        )
    converts, white_level = conversion_for(train) if train else (False, 0.0)
    held_out = data.validations.get("") if validates_on_source(config.settings) else None
    return dataclasses.replace(
        config,
        rules=dataclasses.replace(config.rules, converts_records=converts),
        records_white_level=white_level or white_level_in(part.path for part in (train.parts if train else ())),
        held_out_digest=held_out.digest if held_out else "",
    )


def _open_data(flags: TrainFlags, indexer: Indexer, searches: bool) -> _Opened:
    if flags.fake_data:
        no_sets, examples = sized_like_real_data(flags, indexer)
        return _Opened(no_sets, None, examples, 0)
    whole = open_run_data(with_source_queries(flags) if searches else flags, indexer)
    whole.require_whole_shards()
    data, train = searching_if_unseen(whole, whole.train.labels) if searches else whole, whole.train
    if data is not whole and not flags.num_classes:
        data.classes.keep_first(int(train.labels.max()) + 1)
    searched = sum(map(len, set(data.retrieval.values()))) or photos_searched(flags, data, train) * searches
    return _Opened(data, train, len(train), searched)
