"""Applies the rules in turn, each to the flags that those before it have left."""

import collections
import dataclasses
from collections.abc import Callable, Iterable

from ..datasets.photos.learnt import Learnt
from ..datasets.photos.splits import TRAIN
from ..datasets.sets.opening import RunData
from ..datasets.sources.source import Source
from ..models.backbones.registry import find_backbone
from ..models.weights.fine_tuning import fine_tuning_choices
from ..models.weights.pretrained import Pretrained
from ..settings import resolution
from ..settings.layers import Choice, TrainRequest
from ..settings.options import Values, options_of
from ..settings.train import SPEED, OptimizerFlags, TrainFlags
from . import rules
from .fingerprint import fingerprint_of

# Whoever sets one of these has a certain network in mind.
_ABOUT_WEIGHTS = ("backbone", "backbone_options", "freeze", "initial_lr", "backbone_lr_scale", "optimizer", "teacher")
# Whoever sets one of these expects steps that train.
_ABOUT_STEPS = (
    *(options_of(OptimizerFlags).keys() - {"batch_size", "class_balance"}),
    *("max_iters", "stop_at", "patience", "freeze", "drop_path", "dropout_rate"),
    *("pp_train", "mixup_alpha", "cutmix_alpha"),
)
_STRINGS = ("pp_train", "pp_eval")
_ABOUT_ARCFACE = ("sub_centers", "class_sample_rate", "delg_arcface_margin", "delg_scale_factor_init")


@dataclasses.dataclass
class Draft:
    """A new run's flags, while more and more of them are chosen."""

    request: TrainRequest
    flags: TrainFlags
    weights: Pretrained | None
    resolve: Callable[[TrainRequest, Pretrained | None], tuple[TrainFlags, Pretrained | None]]
    fixed: Values = dataclasses.field(default_factory=dict)

    def fix(self, values: Values) -> None:
        """Settings that follow from the data or the devices, and that are no choices."""
        self.fixed = {**self.fixed, **values}
        self.flags = dataclasses.replace(self.flags, **self.fixed)

    def take(self, choices: Iterable[Choice]) -> None:
        """Passes over those that the user or the weights have made already."""
        required = self.weights.required if self.weights else {}
        if taken := [each for each in choices if self.leaves_open(each.setting) and each.setting not in required]:
            self.request = self.request.choosing(taken)
            is_swapped = any(each.setting == "init_from" for each in taken)
            self.flags, self.weights = self.resolve(self.request, None if is_swapped else self.weights)
            self.fix({})

    def leaves_open(self, *names: str) -> bool:
        """A preprocessing string that states a size has settled --image_size too."""
        given = {**self.request.from_recipe, **self.request.typed}
        has_size = "image_size" in names and any("{image_size" not in given[x] for x in _STRINGS if given.get(x))
        return all(map(self.request.is_open, names)) and not has_size

    def suit_weights(self) -> None:
        if self.weights:
            self.take(fine_tuning_choices(self.flags, self.request, self.weights))


def choose_split(draft: Draft, searches: bool, inherited: Learnt, source: Source) -> TrainFlags:
    photos = [each for each in source.images if each.split in ("", TRAIN)]
    groups = collections.defaultdict(set)
    # A classifier could never name the classes that it does not learn.
    if searches and _takes_pair_loss(draft) and not len(inherited.identities):
        for each in photos if all(len(each.classes) == 1 for each in photos) else ():
            groups[each.class_name].add(each.group or each.name)
    draft.take(rules.for_split(len(photos), sum(len(each) >= 3 for each in groups.values())))
    return draft.flags


def choose_training(draft: Draft, opened: RunData, searches: bool, searched: int) -> None:
    """`searched` is the number of photos that a validation describes for search."""
    train = opened.train
    data = fingerprint_of(train, draft.flags, draft.weights)
    if draft.weights and draft.leaves_open("init_from", "value_range", *_ABOUT_WEIGHTS):
        draft.take(rules.for_weights(data, draft.flags, searches))
        draft.suit_weights()
    if not (backbone := find_backbone(draft.flags)).has_one_size:
        draft.take(
            rules.for_size(data, draft.flags, backbone.min_image_size if backbone.mixes_places else rules.STRIDE)
        )
    if not draft.weights or draft.weights.channels == 3:  # Grey weights bring strings of their own.
        draft.take(each for each in rules.for_view(data) if draft.flags.use_augmentation or each.setting == "pp_eval")
    if searches and _takes_pair_loss(draft) and not train.is_multi_label:
        draft.take(each for each in rules.for_search(data) if each.setting != "batch_size" or _has_any_batch(draft))
    elif not (train.is_multi_label or draft.flags.multi_label or draft.flags.teacher):
        _choose_head(draft, data)
    if draft.leaves_open("epochs", "max_iters") and draft.flags.epochs:
        draft.take(rules.for_length(data, draft.flags))
    steps = resolution.run_length(dataclasses.replace(draft.flags, warmup_steps=0), (), len(train))["max_iters"]
    classified = sum(min(len(each), draft.flags.validation_examples) for each in opened.validations.values())
    # Search describes a photo at three scales, and a classifier once and without gradients.
    draft.take(rules.for_schedule(draft.flags, steps, 2 * searched + -(-classified // 2)))


def _takes_pair_loss(draft: Draft) -> bool:
    flags, examples = draft.flags, resolution.examples_per_step(draft.flags)
    if flags.task != "delf" or not flags.delg_global_features:
        return False
    if not draft.leaves_open("descriptor_loss"):
        return flags.descriptor_loss != "arcface"
    is_mixed = flags.mixup_alpha or flags.cutmix_alpha or flags.class_balance or flags.images_per_class == 1
    return (
        examples % 4 == 0 and examples >= 8 and not (is_mixed or flags.teacher) and draft.leaves_open(*_ABOUT_ARCFACE)
    )


def _has_any_batch(draft: Draft) -> bool:
    """Whoever sets one of these has counted on the recipe's batch."""
    return draft.leaves_open("micro_batch_size", "images_per_class", "augment_repeats", "max_iters", "init_from")


def _choose_head(draft: Draft, data: rules.Fingerprint) -> None:
    flags = draft.flags
    if flags.task != "classify" or flags.loss != "softmax" or not draft.weights:
        return
    if draft.leaves_open("zero_head", "head_bias") and not draft.weights.logdir:  # A run's head knows its classes.
        draft.take(rules.for_head(data, flags))
    if not (draft.flags.fit_head and draft.leaves_open("initial_lr", "backbone_lr_scale")):
        return
    if flags.adapt == SPEED and flags.init_from == rules.STRONG_WEIGHTS and draft.leaves_open(*_ABOUT_STEPS):
        draft.take(rules.for_head_alone())
    elif flags.optimizer == "adamw":
        draft.take(rules.for_fitted_head(draft.flags))
