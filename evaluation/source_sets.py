"""Which photos of a --source `eval` scores, and which it searches in."""

import os

import numpy as np

from ..base.console import notice
from ..base.errors import UserError
from ..datasets.building.encoding import survey
from ..datasets.building.exclusion import open_source
from ..datasets.photos import splits
from ..datasets.photos.groups import without_learnt_groups
from ..datasets.photos.learnt import NOTHING
from ..datasets.photos.photo import Photo
from ..datasets.records.class_names import ClassNames
from ..datasets.sets.classes import renumber
from ..inference import lineage
from ..inference.model import TrainedModel
from ..lookalikes.grouping import with_lookalike_groups
from ..settings.build import DEFAULT_VALIDATION_SHARE, READING_OPTIONS, BuildSettings
from ..settings.inference import EvalSettings
from ..settings.train import TrainFlags
from ..trainer.logdir.config import read_config
from .record_sets import left_out


class ScoredSource:
    def __init__(self, settings: EvalSettings, model: TrainedModel) -> None:
        self._model, self._settings = model, _reading(settings, model)
        source = open_source(self._settings)
        self._photos = [each for each in source.images if each.class_name is not None]
        self.class_names = source.class_names

    def classes_in(self, purpose: tuple[str, ...]) -> list[str]:
        present = {name for each in splits.photos_of(self._split(purpose), self._photos) for name in each.classes}
        return [name for name in self.class_names if name in present]

    def sets(self, searches: bool) -> tuple[list[Photo], list[Photo], int]:
        """The photos to score, the gallery, and how many photos were left out because the model has learnt them."""
        split = self._split(splits.ASKING if searches else splits.CLASSIFIED)
        searched = splits.split_for(splits.SEARCHED, self._photos, self._settings.source, split) if searches else split
        if len(splits.splits_of(self._photos)) > 1:
            notice(f"scoring the source's {split} split{f', which searches in its {searched} split' * searches}.")
        usable = self._photos if searches or self._settings.as_in_0_3 else without_learnt_groups(self._photos)
        photos = self._identified([each for each in usable if (each.split or splits.TRAIN) in (split, searched)])
        own = splits.photos_of(split, photos)
        learnt = {each.identities for each in own if self._model.learnt.has(each.identities)}
        count = sum(each.identities in learnt for each in own)
        left_out(f"--source={self._settings.source}", count, len(own))
        is_own_gallery = searches and searched == split
        own = own if is_own_gallery else [each for each in own if each.identities not in learnt]
        own = with_lookalike_groups(own) if self._settings.groups_lookalikes else own
        new = [each for each in own if each.identities not in learnt]
        if not is_own_gallery:
            return new, splits.photos_of(searched, photos) if searches else [], count
        # In the run's own source, the held-out photos of a class search among its learnt ones, as in training.
        taught = {each.class_name for each in own if each.identities in learnt} if count >= len(new) else set()
        return new, [each for each in own if each.identities in learnt or each.class_name not in taught], count

    def labels_of(self, photos: list[Photo], known: list[str]) -> np.ndarray:
        """A row of the model's class numbers for each photo, padded with -1."""
        numbers = {name: number for number, name in enumerate(self.class_names)}
        labels = np.full((len(photos), max(1, *(len(each.classes) for each in photos))), -1, np.int32)
        for row, photo in zip(labels, photos, strict=True):
            row[: len(photo.classes)] = sorted(numbers[name] for name in photo.classes)
        renumber([labels], ClassNames(self.class_names, self._settings.source), ClassNames(known, "the model"))
        if (last := labels.max()) >= len(known):
            raise UserError(f"{self._settings.source} has the class {last}, but the model ends at {len(known) - 1}.")
        return labels

    def _split(self, purpose: tuple[str, ...]) -> str:
        return splits.split_for(purpose, self._photos, self._settings.source)

    def _identified(self, photos: list[Photo]) -> list[Photo]:
        """The run's --exclude still holds, wherever its source lies now, unless no other photo is there."""
        learnt, logdir = self._model.learnt, self._model.logdir
        photos = self._model.levelled(photos)
        photos = [each.source for each in survey(photos, 0, self._settings.allow_unreadable, learnt.sides, "scored")]
        excluded = (lineage.read(logdir, lineage.EXCLUDED) if logdir else None) or NOTHING
        return [each for each in photos if not excluded.has(each.identities)] or photos


def _reading(settings: EvalSettings, model: TrainedModel) -> BuildSettings:
    """The run's own source is read as the run read it, unless flags say otherwise."""
    run = config.settings if model.logdir and (config := read_config(model.logdir)) else TrainFlags()
    # Findings for the training set may name its images by the ids that those of a test folder have too.
    own: dict[str, object] = {"output_directory": os.devnull, "split": splits.TEST}
    if not run.source or os.path.realpath(settings.source) != os.path.realpath(run.source):
        return BuildSettings.sharing(settings, **own)
    names = [*READING_OPTIONS, "allow_unreadable", "split_by"]
    own["as_in_0_3"] = not model.rules.reads_layouts
    if not settings.exclude and os.path.isfile(run.exclude):
        own |= {"exclude": run.exclude, "split": splits.TRAIN, "validation_split_size": DEFAULT_VALIDATION_SHARE}
    return BuildSettings.sharing(settings, **own, **{n: getattr(settings, n) or getattr(run, n) for n in names})
