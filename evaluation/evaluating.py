"""`eval`: scores a model on photos that it has not learnt, from a source or from records."""

import os
from typing import Any

import numpy as np

from ..base.console import notice, progress_bar
from ..base.errors import UsageError, UserError, listing
from ..datasets.building.encoding import survey
from ..datasets.photos.finding import find_photos
from ..datasets.photos.groups import inseparable
from ..datasets.photos.photo import Photo
from ..inference.model import TrainedModel, open_model
from ..inference.prediction import Predictor
from ..scoring import retrieval
from ..scoring.classes import scores_by_set
from ..scoring.intervals import mean_interval
from ..scoring.unknown import separation
from ..settings.inference import EvalSettings
from . import predictions, record_sets
from .outputs import Describing, classified, describer_of
from .report import Report
from .sets import Sets, sets_for

_NO_KNOWN_PHOTOS = "--unknown needs the model's scores for known photos to compare with. Name those with --source."


def evaluate(settings: EvalSettings) -> Report:
    model = open_model(settings, settings.num_devices)
    return score(model, sets_for(model, settings), settings)


def score(model: TrainedModel, sets: Sets, settings: EvalSettings) -> Report:
    if settings.unknown and not (sets.queries or "" in sets.labelled):
        raise UsageError(_NO_KNOWN_PHOTOS)
    known = {each.class_name or "" for each in sets.gallery} if sets.queries else set(model.class_names)
    strangers = _unknown_photos(model, settings, known) if settings.unknown else []
    by_set = {
        name: classified(model, *each, settings.batch_size, sets.tolerance) for name, each in sets.labelled.items()
    }
    answers = predictions.of(*by_set[""], [*model.class_names, *model.other_classes]) if "" in by_set else None
    scores = scores_by_set({name: rows for name, (_, rows) in by_set.items()}) | (answers.scores() if answers else {})
    scores |= {"calibration": model.task.calibration} if answers and model.task.calibration != 1 else {}
    searched = None
    if sets.queries:
        searched, more = _search(model, sets, strangers, settings)
        scores |= more
    elif strangers:
        scores |= _unknown_by_classifier(model, answers, strangers, settings)
    return Report(scores | sets.learnt_counts, answers, searched, settings, model)


def _search(
    model: TrainedModel, sets: Sets, strangers: list[Photo], settings: EvalSettings
) -> tuple[retrieval.Searched, dict[str, Any]]:
    """What was found, and its scores."""
    describing = Describing(describer_of(model), model, strangers, sets.queries, sets.gallery)
    with progress_bar("Describing", describing.steps, unit=" batches") as bar:
        unknown, queries, gallery = describing.run(lambda: bar.update() or True, sets.tolerance) or []
    searched = retrieval.search(queries, gallery, settings.expand)
    if not searched.hits:
        raise UserError(
            "No query has a photo of its class to find, other than its copies and those of its own group. Add photos "
            "to the classes."
        )
    votes, groups = searched.votes, inseparable(searched.queries.photos)
    scores: dict[str, Any] = searched.scores()
    scores |= {f"{name}_interval": mean_interval(each, groups) for name, each in searched.by_query().items()}
    truths = (each.class_name for each in searched.queries.photos)
    scores["vote_top1"] = float(np.mean([vote.label == truth for vote, truth in zip(votes, truths, strict=True)]))
    if strangers:
        known = [vote.score or 0.0 for vote in votes]
        strange = [vote.score or 0.0 for vote in retrieval.recognitions(unknown, gallery)]
        use = "`search`, in an index of the photos that were searched in, made without --scales and --max_side"
        scores |= _separation(np.array(known), groups, np.array(strange), settings, use)
    return searched, scores


def _unknown_by_classifier(
    model: TrainedModel, answers: predictions.Predictions | None, strangers: list[Photo], settings: EvalSettings
) -> dict[str, Any]:
    if not answers or (known := answers.top_scores()) is None:
        raise UsageError(_NO_KNOWN_PHOTOS)
    strange = np.array([each["score"] for each in Predictor(model, settings.batch_size).predict(strangers)])
    labels = answers.rows["labels"].reshape(len(known), -1)
    is_known = ((labels >= 0) & (labels < len(model.class_names))).any(axis=1)
    use = "`predict`. --retrieval with a --source finds one for `search`"
    return _separation(known[is_known], inseparable(answers.photos)[is_known], strange, settings, use)


def _separation(
    known: np.ndarray, groups: np.ndarray, unknown: np.ndarray, settings: EvalSettings, use: str
) -> dict[str, Any]:
    scores = separation(known, groups, unknown, settings.keep_known)
    if scores["min_score"] is None:
        notice("there is no min_score, since these photos do not show that the score tells unknown ones apart.")
    else:
        notice(f"this min_score is for {use}.")
    return scores


def _unknown_photos(model: TrainedModel, settings: EvalSettings, classes: set[str]) -> list[Photo]:
    found = model.levelled(find_photos(settings.unknown, "unknown"))
    photos = [each.source for each in survey(found, 0, settings.allow_unreadable, model.learnt.sides, "scored")]
    if named := sorted({os.path.basename(os.path.dirname(each.name)) for each in photos} & classes):
        notice(f"--unknown has folders named like known classes. Their photos count as unknown:{listing(named, 5)}")
    new = [each for each in photos if not model.learnt.has(each.identities)]
    record_sets.left_out("--unknown", len(photos) - len(new), len(photos))
    return new
