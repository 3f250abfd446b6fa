"""What `eval` and `compare` score: the photos to classify or to search with, from a source or from records."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ..base.console import notice
from ..base.errors import UsageError, UserError
from ..classes.matching import UNKNOWN, is_unnamed, match_classes
from ..datasets.photos.photo import Photo
from ..datasets.photos.splits import ASKING
from ..datasets.records.contents import photos_in
from ..datasets.records.indexer import Indexer
from ..datasets.sets.locating import with_source_queries
from ..datasets.sets.opening import open_scored_data
from ..inference import lineage
from ..inference.model import TrainedModel
from ..models.tasks.task import has_own_descriptors
from ..settings.build import RANDOM
from ..settings.data_refs import scored_refs, validation_refs, with_anchored_paths
from ..settings.inference import EvalSettings
from ..settings.options import options_of
from ..settings.train import TrainFlags
from . import record_sets
from .outputs import Tolerance
from .source_sets import ScoredSource
from .validation import searching_if_unseen


@dataclasses.dataclass(frozen=True)
class Sets:
    labelled: dict[str, tuple[list[Photo], np.ndarray]]  # To classify, with their class numbers. The main one is "".
    queries: list[Photo]
    gallery: list[Photo]
    learnt_counts: dict[str, int]
    tolerance: Tolerance


def sets_for(model: TrainedModel, settings: EvalSettings) -> Sets:
    return _of_source(model, settings) if settings.source else _of_records(model, settings)


def _of_source(model: TrainedModel, settings: EvalSettings) -> Sets:
    source, known = ScoredSource(settings, model), [*model.class_names, *model.other_classes]
    classifies, searches = what_to_score(model, source.classes_in(ASKING), settings)
    photos, gallery, learnt = source.sets(searches)
    if searches and (several := next((each for each in (*photos, *gallery) if each.other_classes), None)):
        raise UserError(
            f"Retrieval is scored with one label an image, but {several.name} has several. Give each image one, "
            "or score a classifier of these labels with --noretrieval."
        )
    labelled = {}
    if classifies:
        _require_classifier(model)
        shown = [each for each in photos if each.classes or model.settings.multi_label]
        labels = source.labels_of(shown, known)
        labelled[""] = shown, labels if model.settings.multi_label or labels.shape[1] > 1 else labels[:, 0]
    tolerance = Tolerance(len(photos) * settings.allow_unreadable, "Mend or remove them, or add --allow_unreadable")
    return Sets(labelled, photos if searches else [], gallery, {"learnt_examples": learnt}, tolerance)


def what_to_score(model: TrainedModel, classes: Sequence[str], settings: EvalSettings) -> tuple[bool, bool]:
    """Whether a source with these classes is classified, and whether it is searched in."""
    numbers = match_classes(classes, model.class_names) if model.has_classifier else [UNKNOWN] * len(classes)
    if numbers is None:  # They are matched by number, if at all.
        is_matched = is_unnamed(classes) or len(classes) == len(model.class_names)
        numbers = [0 if is_matched else UNKNOWN] * len(classes)
    unknown = numbers.count(UNKNOWN)
    # A few unknown names are rather misspelt, and scoring the classifier says which.
    is_for_search = bool(settings.expand) or has_own_descriptors(model.task) or unknown > len(classes) / 2
    searches = is_for_search if settings.retrieval is None else settings.retrieval
    if searches and unknown and model.has_classifier:
        notice(f"the model lacks {unknown:,} of the source's {len(classes):,} classes, so only retrieval is scored.")
    return not (searches and unknown), searches


def _of_records(model: TrainedModel, settings: EvalSettings) -> Sets:
    flags = _data_flags(model, settings)
    searches = _searches_in_training(model, settings)
    if validation_refs(flags) and not (searches and model.class_names):
        _require_classifier(model)
    data = open_scored_data(flags, Indexer(), [*model.class_names, *model.other_classes])
    train = lineage.training_records(model.logdir) if searches and "" in data.validations else None
    if searches:
        data = searching_if_unseen(data, train.labels if train else np.arange(len(model.class_names)))
    data.require_whole_shards()
    data.require_valid(flags.max_bad_records)
    unlearnt, by_lookalikes = record_sets.unlearnt_records(data, model.learnt), flags.split_by != RANDOM
    labelled, queries, gallery = {}, list[Photo](), list[Photo]()
    for name, records in data.validations.items():
        photos, labels = record_sets.identified(records, unlearnt[records]), np.maximum(records.labels, -1)
        photos = record_sets.with_groups(photos, by_lookalikes and not name)
        labelled[name] = photos, (labels if records.is_multi_label else labels[:, 0])[unlearnt[records]]
    if data.retrieval:
        queries, gallery = record_sets.named_search(data, unlearnt, len(data.retrieval["query"]), by_lookalikes)
        queries = record_sets.with_groups(queries, by_lookalikes)
    elif searches and "" in labelled and labelled[""][1].ndim == 1:
        if train is None:
            notice("the run's training data is gone, so there is nothing to search in. Add --source to score search.")
        else:
            held_out = labelled[""][0]
            queries = [held_out[n] for n in record_sets.sample(np.arange(len(held_out)), flags.validation_examples)]
            gallery = photos_in(train, train.labelled().tolist())
    if settings.expand and not queries:
        raise UsageError("--expand is for retrieval. Add --source, or --query_file_pattern and --index_file_pattern.")
    if not queries:
        _require_classifier(model)
    tolerance = Tolerance(flags.max_bad_records - len(data.bad_record_keys))
    return Sets(
        labelled if model.has_classifier else {}, queries, gallery, record_sets.learnt_counts(data, unlearnt), tolerance
    )


def _searches_in_training(model: TrainedModel, settings: EvalSettings) -> bool:
    return bool(
        model.logdir and (has_own_descriptors(model.task) if settings.retrieval is None else settings.retrieval)
    )


def _require_classifier(model: TrainedModel) -> None:
    if not model.has_classifier:
        raise UserError(f"{model.origin} has no classifier. Score its search, with --source and no --noretrieval.")


def _data_flags(model: TrainedModel, settings: EvalSettings) -> TrainFlags:
    """Flags for the sets that the user names or, without any, for all that the run was scored on."""
    options, recorded = options_of(TrainFlags), model.settings
    typed = {name: value for name, value in settings.request.typed.items() if not options[name].overrides_weights}
    if any(options[name].names_scored_set for name in typed):
        unnamed = {name: each.default for name, each in options.items() if each.names_scored_set}
        dataset = {"dataset": recorded.dataset} if "validation_split" in typed else {}
        typed = unnamed | {"source": "", "split_by": ""} | dataset | typed
        if typed["dataset"] != recorded.dataset:  # The run's keys and offset were for other data.
            typed = {"image_key": "", "label_key": "", "label_offset": 0} | typed
    typed["num_classes"] = recorded.num_classes + len(model.other_classes)
    flags = with_anchored_paths(dataclasses.replace(recorded, **typed))
    flags = dataclasses.replace(flags, split_by=settings.split_by or flags.split_by)
    flags = with_source_queries(flags) if _searches_in_training(model, settings) else flags
    if not scored_refs(flags):
        raise UsageError(
            "Name the data with --source or --validation_file_pattern, "
            "or with --query_file_pattern and --index_file_pattern."
        )
    return flags
