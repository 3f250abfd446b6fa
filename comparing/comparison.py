"""Scores several models on the same photos, and sets each beside the first."""

import dataclasses
import functools
import operator
import os
import re
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.console import say
from ..base.errors import UsageError, UserError
from ..base.files import storage
from ..datasets.photos.groups import connected_groups, firsts_of, inseparable
from ..datasets.photos.photo import Photo
from ..datasets.records.class_names import ClassNames
from ..datasets.sets.classes import renumber
from ..evaluation.evaluating import score
from ..evaluation.outputs import describer_of
from ..evaluation.report import Report
from ..evaluation.sets import Sets, sets_for
from ..inference.encoder import BATCH
from ..inference.model import TrainedModel, open_model
from ..inference.prediction import Predictor
from ..inference.weight_sources import our_config
from ..models.tasks.task import has_own_descriptors
from ..models.weight_names import named_weights
from ..models.weights import hub
from ..scoring.differences import Difference, paired_difference
from ..settings.experiments import CompareSettings
from ..settings.inference import BEST, EvalSettings, ScoredFlags
from ..trainer.logdir import checkpoints

_ENOUGH_CLASSES = 20
_IN_A_MODEL = {"config.json", "checkpoint", checkpoints.FOLDER, f"{checkpoints.WEIGHTS}.index"}


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    report: Report
    settings: dict[str, Any]  # Those in which the models differ.
    milliseconds: float  # For a photo.
    photos: Sequence[Photo]  # Those that all the models have scored, in one order.
    rows: np.ndarray  # Their places in its report.
    values: np.ndarray  # Its score on each.
    difference: Difference

    @property
    def parameters(self) -> int:
        return sum(x.shape.num_elements() for x in named_weights(self.report.model.task).values() if x.trainable)

    def line(self) -> dict[str, Any]:
        return {"logdir": self.name, **self.report.scores} | {
            "difference": self.difference.mean,
            "difference_interval": self.difference.interval,
            "differs": self.difference.is_clear,
            "more_photos": self.difference.more_photos,
            "parameters": self.parameters,
            "milliseconds": round(self.milliseconds, 2),
            "settings": self.settings,
        }


def compare(settings: CompareSettings) -> list[Contender]:
    choices = [_choice(run, settings) for run in settings.runs]
    models = _with_one_white_level([open_model(each, settings.num_devices) for each in choices])
    sets, reports = _common_sets(models, choices[0]), []
    for run, model, choice in zip(settings.runs, models, choices, strict=True):
        say(f"Scoring {run}.")
        reports.append(score(model, _relabelled(sets, models[0], model), choice))
    by_photo = [each.by_photo() for each in reports]
    places = [{id(photo): row for row, photo in enumerate(photos)} for photos, _ in by_photo]
    photos = [each for each in by_photo[0][0] if all(id(each) in own for own in places)]
    rows = [np.array([own[id(each)] for each in photos]) for own in places]
    values, groups = [own[x] for (_, own), x in zip(by_photo, rows, strict=True)], _groups(photos, bool(sets.queries))
    differences = [Difference(0.0, [0.0, 0.0], None)]
    differences += [paired_difference(each - values[0], groups, len(models) - 1) for each in values[1:]]
    times = [_milliseconds(each, photos) for each in reports]
    own_settings, shared_photos = _differing_settings(models), [photos] * len(models)
    return [*map(Contender, settings.runs, reports, own_settings, times, shared_photos, rows, values, differences)]


def _choice(run: str, settings: CompareSettings) -> EvalSettings:
    shared = {each.name: getattr(settings, each.name) for each in dataclasses.fields(ScoredFlags)}
    choice = EvalSettings(**shared, plugin=settings.plugin)
    if our_config(path := os.path.expanduser(run)):
        return dataclasses.replace(choice, logdir=path)
    inner = re.fullmatch(rf"(.+)/(?:({BEST})/?|{checkpoints.FOLDER}/ckpt-(\d+))", path)
    if inner and our_config(inner[1]):
        return dataclasses.replace(choice, logdir=inner[1], checkpoint=inner[2] or inner[3])
    is_photos = storage.is_folder(path) and not _IN_A_MODEL & {*storage.list_names(path)}
    if is_photos or not (hub.is_on_hub(path) or storage.exists(path) or storage.exists(f"{path}.index")):
        raise UsageError(f"{run} holds no run and no weights. Check its name. Photos to score go with --source.")
    return dataclasses.replace(choice, init_from=path)


def _with_one_white_level(models: list[TrainedModel]) -> list[TrainedModel]:
    """A photo is known by its pixels, so all must read it alike to agree on what has been learnt."""
    levels = {each.white_level: each.origin for each in models if each.white_level}
    if len(levels) > 1:
        ways = ", ".join(f"{level:g} in {origin}" for level, origin in levels.items())
        raise UserError(f"The runs take different values for white in deep images: {ways}. Score each with `eval`.")
    return [dataclasses.replace(each, white_level=min(levels, default=0.0)) for each in models]


def _common_sets(models: Sequence[TrainedModel], choice: EvalSettings) -> Sets:
    """The first model's, without what any has learnt. If one of them is for search, all are scored by search."""
    if choice.retrieval is None and any(has_own_descriptors(x.task) or not x.has_classifier for x in models):
        choice = dataclasses.replace(choice, retrieval=True)
    learnt = functools.reduce(operator.or_, (each.learnt for each in models))
    sets = sets_for(dataclasses.replace(models[0], learnt_by_others=learnt), choice)
    if not sets.queries and "" not in sets.labelled:
        raise UserError(f"{models[0].origin} has no main validation set. Name the photos with --source.")
    return dataclasses.replace(sets, labelled={} if sets.queries else {"": sets.labelled[""]})


def _relabelled(sets: Sets, first: TrainedModel, model: TrainedModel) -> Sets:
    """Runs may number their classes differently."""
    if sets.queries or model is first:
        return sets
    if not model.has_classifier or model.settings.multi_label != first.settings.multi_label:
        raise UserError(
            f"{model.origin} does not label photos as {first.origin} does. Compare their search with --source and "
            "--retrieval."
        )
    photos, labels = sets.labelled[""]
    names = (ClassNames([*each.class_names, *each.other_classes], each.origin) for each in (first, model))
    renumber([labels := labels.copy()], *names)
    return dataclasses.replace(sets, labelled={"": (photos, labels)})


def _groups(photos: Sequence[Photo], searches: bool) -> np.ndarray:
    """Queries of one class look for the same photos, so they count as one group, unless that leaves too few."""
    groups, classes = inseparable(photos), firsts_of(each.class_name for each in photos)
    if not searches:
        return groups
    joined = connected_groups(len(photos), [*enumerate(firsts_of((groups + 1).tolist())), *enumerate(classes)])
    return joined if joined.max() + 1 >= _ENOUGH_CLASSES else groups


def _differing_settings(models: Sequence[TrainedModel]) -> list[dict[str, Any]]:
    own = [vars(each.settings) for each in models]
    names = [name for name in own[0] if name != "logdir" and any(each[name] != own[0][name] for each in own)]
    return [{name: each[name] for name in names} for each in own]


def _milliseconds(report: Report, photos: Sequence[Photo]) -> float:
    """From the file to the answer, in a batch."""
    model, batch = report.model, photos[:BATCH]
    encoder = Predictor(model).encoder if report.answers and model.classifies else describer_of(model)
    list(encoder.encode(batch))  # The first pass is mostly tracing.
    started = time.perf_counter()
    list(encoder.encode(batch))
    return 1000 * (time.perf_counter() - started) / len(batch)
