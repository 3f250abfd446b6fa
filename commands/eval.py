"""`eval`: score a model on validation or retrieval data, and print one JSON object."""

import dataclasses
import os

import numpy as np

from base.console import progress_bar, say
from base.faults import Fault, FlagFault
from base.json_data import to_json
from commands.class_tables import write_class_tables
from commands.retrieval_scores import RetrievalScorer
from commands.trained_model import TrainedModel, open_model
from datasets.indexing import Indexer
from datasets.records import RecordSet
from datasets.run_data import OpenedData, open_scored_data
from datasets.validation_feed import ValidationFeed
from settings.data_refs import scored_refs, with_anchored_paths
from settings.request import TrainRequest
from settings.retrieval import EVAL_SETS, EvalRequest
from settings.train import TrainSettings
from trainer.bad_records import BadRecords
from trainer.cluster import Cluster
from trainer.collection import Collector, Rows
from trainer.devices import one_machine

_NO_SCORES = ("labels", "fingerprints", "predicted")


def run(request: EvalRequest) -> None:
    cluster = one_machine(request.data.get("num_devices", 0))
    with cluster.strategy.scope():
        model = open_model(request.own)
    settings = _data_settings(model.settings, request)
    data = open_scored_data(settings, Indexer(), model.class_names)
    if data.validations and not model.class_names:
        raise Fault(f"{request.own.init_from} has no classifier. Use --query_file_pattern and --index_file_pattern.")
    data.require_whole_shards()
    data.require_sound(settings.max_bad_records)
    rows, scores = _score(cluster, model, data, settings, request.own.batch_size)
    print(to_json(scores), flush=True)
    folder = request.own.output or (request.own.logdir and os.path.join(request.own.logdir, "eval"))
    if folder and "predicted" in rows and rows["labels"].ndim == 1:
        say(f"Per class: {', '.join(write_class_tables(folder, rows['labels'], rows['predicted'], model.class_names))}")


def _data_settings(recorded: TrainSettings, request: EvalRequest) -> TrainSettings:
    """The sets that are named, or else all that the run was scored on."""
    typed = dict(request.data)
    TrainRequest(typed, {})  # It checks the flags against each other.
    if typed.keys() & set(EVAL_SETS):
        unnamed = {name: getattr(TrainSettings(), name) for name in EVAL_SETS}
        typed = unnamed | ({"dataset": recorded.dataset} if "validation_split" in typed else {}) | typed
        if typed["dataset"] != recorded.dataset:  # The run's keys and offset were for other data.
            typed = {"image_key": "", "label_key": "", "label_offset": 0} | typed
    settings = with_anchored_paths(dataclasses.replace(recorded, **typed))
    if not scored_refs(settings):
        raise FlagFault(
            "Name the data with --validation_file_pattern, or --query_file_pattern and --index_file_pattern."
        )
    return settings


def _score(
    cluster: Cluster, model: TrainedModel, data: OpenedData, settings: TrainSettings, batch_size: int
) -> tuple[Rows, dict[str, float]]:
    """The rows of the main validation set, and all scores. Each device's batch is the same on any number of them."""

    def feeds(sets: dict[str, RecordSet]) -> dict[str, ValidationFeed]:
        sizing = (batch_size * cluster.replicas, settings.max_bad_records > 0)
        return {name: ValidationFeed(each, model.preprocessing, len(each), *sizing) for name, each in sets.items()}

    collector = Collector(cluster, feeds(data.validations), model.task.validation_values)
    scorer = RetrievalScorer(cluster, model.task, feeds(data.retrieval))
    bad_records = BadRecords(cluster, "", settings.max_bad_records, data.describe_flawed(), step=0)
    with progress_bar("Scoring", collector.steps + scorer.steps, unit=" batches") as bar:
        callbacks = (lambda: bar.update() or True, lambda feed, bad: bad_records.add(feed, [(0, bad)]))
        by_set, scores = collector.run(*callbacks) or {}, scorer.run(*callbacks) or {}
    for name, rows in reversed(by_set.items()):
        means = {key: float(each.mean(dtype=np.float64)) for key, each in rows.items() if key not in _NO_SCORES}
        own = {"examples": len(rows["labels"])} | means
        scores = {f"{name}/{key}" if name else key: value for key, value in own.items()} | scores
    return by_set.get("", {}), scores
