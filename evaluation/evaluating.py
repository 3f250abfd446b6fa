"""Scores a model on validation or retrieval data, after training or within it."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..base import pages
from ..base.console import notice, progress_bar, say
from ..base.errors import UsageError, UserError
from ..base.files import storage
from ..base.files.tables import csv_bytes
from ..classes.matching import UNKNOWN, is_unnamed, match_classes
from ..datasets.pipeline.validation_feed import ValidationFeed
from ..datasets.preprocessing.chain import Preprocessing
from ..datasets.records.indexer import Indexer
from ..datasets.records.record_set import RecordSet
from ..datasets.sets.opening import OpenedData, open_scored_data
from ..inference.model import TrainedModel, open_model
from ..models.tasks.task import has_own_descriptors, unit_descriptors
from ..scoring.retrieval import score_by_label
from ..scoring.unknown import separation, top_scores, unknown_photos
from ..settings.data_refs import retrieval_refs, scored_refs, validation_refs, with_anchored_paths
from ..settings.inference import EvalSettings
from ..settings.options import Values, options_of
from ..settings.train import TrainFlags
from ..trainer.bad_records import BadRecords
from ..trainer.distribute.cluster import Cluster
from ..trainer.distribute.devices import one_machine
from ..trainer.evaluation import Collector, scores_by_set
from ..trainer.protocols import OnBadRecords, ShouldContinue
from . import errors_page, predictions
from .predictions import Predictions
from .scored_source import ScoredSource
from .searched import search_scores

Feeds = dict[str, ValidationFeed]
_NO_KNOWN_PHOTOS = "--unknown needs the model's scores for known photos to compare with. Name those with --source."


@dataclasses.dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    predictions: Predictions | None  # Of the main validation set, if the model names a class.

    def save_files(self, settings: EvalSettings) -> None:
        folder = settings.output or (settings.logdir and os.path.join(settings.logdir, "eval"))
        if not folder or not (found := self.predictions):
            return
        paths = [os.path.join(folder, name) for name in ("report.html", "predictions.csv")]
        paths += found.write_class_tables(folder)
        storage.write_output(paths[1], csv_bytes(found.table()), "output", predictions.MARKS)
        pages.write_page(paths[0], errors_page.TITLE, errors_page.errors_page(found, self.scores, settings.origin))
        say(f"Wrote {paths[0]}, and beside it {', '.join(map(os.path.basename, paths[1:]))}.")


@contextlib.contextmanager
def evaluated(settings: EvalSettings) -> Iterator[Evaluation]:
    """The records of a --source last until the block ends."""
    cluster = one_machine(settings.request.flags.num_devices)
    with cluster.strategy.scope():
        model = open_model(settings)
    if not settings.source:
        yield _of_records(cluster, model, settings, settings.request.typed, settings.unknown)
        return
    source = ScoredSource(settings, dataclasses.replace(model.settings, white_level=model.white_level), settings.logdir)
    classifies, searches = _what_to_score(model, source.class_names, settings)
    if searches or settings.unknown:
        source.split_as_run_did()
    with source.records() if classifies else contextlib.nullcontext("") as pattern:
        own = {"validation_file_pattern": (pattern,), "image_key": "", "label_key": "", "label_offset": 0}
        found = Evaluation({}, None)
        if classifies:
            given = {**settings.request.typed, **own}
            found = _of_records(cluster, model, settings, given, unknown=() if searches else settings.unknown)
        yield (
            dataclasses.replace(found, scores=found.scores | search_scores(model, source, settings))
            if searches
            else found
        )


def _what_to_score(model: TrainedModel, classes: Sequence[str], settings: EvalSettings) -> tuple[bool, bool]:
    """Whether a source is classified, and whether it is searched in."""
    numbers = match_classes(classes, model.class_names) if model.class_names else [UNKNOWN] * len(classes)
    if numbers is None:  # They are matched by number, if at all.
        is_matched = is_unnamed(classes) or len(classes) == len(model.class_names)
        numbers = [0 if is_matched else UNKNOWN] * len(classes)
    unknown = numbers.count(UNKNOWN)
    # A few unknown names are rather misspelt, and scoring the classifier says which.
    is_for_search = bool(settings.expand) or has_own_descriptors(model.task) or unknown > len(classes) / 2
    searches = is_for_search if settings.retrieval is None else settings.retrieval
    if searches and unknown and model.class_names:
        notice(f"the model lacks {unknown:,} of the source's {len(classes):,} classes, so only retrieval is scored.")
    return not (searches and unknown), searches


def _of_records(
    cluster: Cluster, model: TrainedModel, settings: EvalSettings, given: Values, unknown: Sequence[str]
) -> Evaluation:
    flags = _data_flags(model.settings, given)
    if not model.class_names and validation_refs(flags):
        raise UserError(f"{model.origin} has no classifier. Score its search, with --source and no --noretrieval.")
    if settings.expand and not (settings.source or retrieval_refs(flags)):
        raise UsageError("--expand is for retrieval. Add --source, or --query_file_pattern and --index_file_pattern.")
    if unknown and not validation_refs(flags):
        raise UsageError(_NO_KNOWN_PHOTOS)
    data = open_scored_data(flags, Indexer(), model.class_names)
    data.require_whole_shards()
    data.require_valid(flags.max_bad_records)
    strangers = top_scores(model, unknown_photos(unknown, model.class_names), settings) if unknown else None
    scored = _score(cluster, model, data, flags.max_bad_records, settings.batch_size, settings.expand)
    if strangers is None:
        return scored
    if not scored.predictions or (known := scored.predictions.top_scores()) is None:
        raise UsageError(_NO_KNOWN_PHOTOS)
    notice("this min_score is for `predict`. --retrieval with a --source finds one for `search`.")
    return dataclasses.replace(scored, scores=scored.scores | separation(known, strangers, settings.keep_known))


def scored_feeds(
    data: OpenedData, preprocessing: Preprocessing, batch_size: int, masks_bad_records: bool, limit: int = 0
) -> tuple[Feeds, Feeds]:
    """The feeds for validation and for retrieval.

    `limit` caps each set but the index, so that scores stay comparable.
    """

    def feed(records: RecordSet, at_most: int) -> ValidationFeed:
        return ValidationFeed(records, preprocessing, at_most or len(records), batch_size, masks_bad_records)

    retrieval = {name: feed(records, limit if name == "query" else 0) for name, records in data.retrieval.items()}
    return {name: feed(records, limit) for name, records in data.validations.items()}, retrieval


class RetrievalScorer:
    def __init__(
        self, cluster: Cluster, task: Any, feeds: Mapping[str, ValidationFeed], compiles: bool = False, expand: int = 0
    ) -> None:
        self._expand = expand
        self._collector = Collector(
            cluster, feeds, lambda images, _: {"descriptors": unit_descriptors(task, images)}, compiles
        )
        self.steps = self._collector.steps

    def run(self, should_continue: ShouldContinue, on_bad_records: OnBadRecords) -> dict[str, float] | None:
        described = self._collector.run(should_continue, on_bad_records)
        return score_by_label(described["query"], described["index"], self._expand) if described else None


def _data_flags(recorded: TrainFlags, given: Values) -> TrainFlags:
    """Flags for the sets that the user names or, without any, for all that the run was scored on."""
    options = options_of(TrainFlags)
    typed = {name: value for name, value in given.items() if not options[name].overrides_weights}
    if any(options[name].names_scored_set for name in typed):
        unnamed = {name: each.default for name, each in options.items() if each.names_scored_set}
        typed = (
            unnamed | {"source": ""} | ({"dataset": recorded.dataset} if "validation_split" in typed else {}) | typed
        )
        if typed["dataset"] != recorded.dataset:  # The run's keys and offset were for other data.
            typed = {"image_key": "", "label_key": "", "label_offset": 0} | typed
    flags = with_anchored_paths(dataclasses.replace(recorded, **typed))
    if not scored_refs(flags):
        raise UsageError(
            "Name the data with --source or --validation_file_pattern, "
            "or with --query_file_pattern and --index_file_pattern."
        )
    return flags


def _score(
    cluster: Cluster, model: TrainedModel, data: OpenedData, max_bad_records: int, batch_size: int, expand: int
) -> Evaluation:
    """`batch_size` is per device, so the batches are the same for any number of devices."""
    feeds, for_retrieval = scored_feeds(data, model.preprocessing, batch_size * cluster.replicas, max_bad_records > 0)
    collector = Collector(cluster, feeds, model.task.validation_values)
    scorer = RetrievalScorer(cluster, model.task, for_retrieval, expand=expand)
    bad_records = BadRecords(cluster, "", max_bad_records, data.describe_bad_records(), step=0)
    masked: list[int] = []

    def on_bad_records(feed: Any, bad: np.ndarray) -> None:
        bad_records.add(feed, [(0, bad)])
        masked.extend(bad[:, 0].tolist() if feed is feeds.get("") and bad.size else ())

    with progress_bar("Scoring", collector.steps + scorer.steps, unit=" batches") as bar:
        callbacks = (lambda: bar.update() or True, on_bad_records)
        by_set, retrieval = collector.run(*callbacks) or {}, scorer.run(*callbacks) or {}
    means = scores_by_set(by_set)
    if not (kind := predictions.kind_of(rows := by_set.get("", {}))):
        return Evaluation(means | retrieval, None)
    records = data.validations[""]
    found = kind.of(records, np.setdiff1d(records.labelled(), masked), rows, model.class_names)
    return Evaluation(means | found.scores() | retrieval, found)
