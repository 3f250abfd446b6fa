"""What the user asked for, in layers: typed flags over a recorded run over --debug over choices over a recipe."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

from ..base.calls import options_text, parse_options
from ..base.errors import UsageError
from .data import LANDMARK_CLASSES
from .data_refs import names_real_data
from .forms import NONE
from .options import FORGOTTEN, Values, options_of
from .recipes import is_shipped
from .train import TrainFlags

_OPTIONS = options_of(TrainFlags)


@dataclasses.dataclass(frozen=True)
class Choice:
    """A setting that was derived from the data or the weights."""

    setting: str
    value: Any
    reason: str


@dataclasses.dataclass(frozen=True)
class TrainRequest:
    typed: Values = dataclasses.field(default_factory=dict)
    from_recipe: Values = dataclasses.field(default_factory=dict)
    chosen: tuple[Choice, ...] = ()
    is_settled: bool = False  # Another worker has made all choices.

    def __post_init__(self) -> None:
        for values in (self.typed, self.from_recipe):
            _refuse_contradictions(values)

    @functools.cached_property
    def flags(self) -> TrainFlags:
        """The typed flags over the recipe, before any stored run or weights are read."""
        return self.over_weights({}, {})

    @property
    def names_training_data(self) -> bool:
        return names_real_data(self.flags) or self.flags.fake_data

    def is_open(self, name: str) -> bool:
        """Whether a rule may choose this setting. A recipe of the user's own counts as typed, if it asks for rules."""
        is_own = not is_shipped(self.typed.get("recipe", "")) and self.flags.adapt != NONE
        given = {*self.typed, *(self.from_recipe if is_own else ()), *self._of_debug}
        return not self.is_settled and not {name, _OPTIONS[name].excludes} & given

    def choosing(self, choices: Sequence[Choice]) -> "TrainRequest":
        """A later choice of a setting replaces the earlier."""
        last = {each.setting: each for each in (*self.chosen, *choices)}
        chosen = [each for each in (*self.chosen, *choices) if last[each.setting] is each]
        return dataclasses.replace(self, chosen=tuple(chosen))

    @property
    def from_choices(self) -> Values:
        return {each.setting: each.value for each in self.chosen}

    @property
    def _of_debug(self) -> Values:
        debugs = self.typed.get("debug", self.from_recipe.get("debug"))
        return {name: each.debug for name, each in _OPTIONS.items() if debugs and each.debug is not None}

    def over_weights(self, suggested: Values, required: Values) -> TrainFlags:
        """The flags of a new run.

        What the weights suggest has the lowest priority; what they require beats a recipe.
        """
        _refuse_overriding(self.typed, required)
        return _stack(suggested, self.from_recipe, self.from_choices, self._of_debug, required, self.typed)

    def over_run(self, recorded: Values, recorded_recipe: Values) -> TrainFlags:
        """The flags of a resumed run.

        Only those lines of a recipe that were edited since override the stored settings.
        """
        inherited = {name: value for name, value in recorded.items() if _OPTIONS[name].on_resume is not FORGOTTEN}
        edited = {
            name: value
            for name, value in self.from_recipe.items()
            if name not in inherited or recorded_recipe.get(name) != value
        }
        return _stack(inherited, edited, self.typed)


def _stack(*layers: Values) -> TrainFlags:
    """Later layers win."""
    values: dict[str, Any] = {}
    for layer in layers:
        displaced = {other for name in layer for other in (_OPTIONS[name].excludes, *_OPTIONS[name].displaces)}
        if layer.get("dataset") and values.get("train_file_pattern"):
            displaced.add("validation_file_pattern")  # It belongs to the records that the data set replaces.
        if layer.get("source") and (values.get("train_file_pattern") or values.get("dataset")):
            displaced |= {"validation_file_pattern", "validation_split"}
        options = {name: _merged_options(name, values, layer) for name, each in _OPTIONS.items() if each.options_for}
        values = {name: value for name, value in values.items() if name not in displaced} | dict(layer) | options
    return TrainFlags(**values)


def _merged_options(name: str, below: Values, layer: Values) -> str:
    """Merges a layer's name=value options into those below, unless it picks another task or family of backbones."""
    owner = _OPTIONS[_OPTIONS[name].options_for]
    before = below.get(owner.name, owner.default)
    kept = below.get(name, "") if _family(layer.get(owner.name, before)) == _family(before) else ""
    return options_text(parse_options(kept) | parse_options(layer.get(name, "")))


def _family(name: str) -> str:
    """Backbones of one family take the same options."""
    return re.sub(r"(?<=resnet)\d+$|(?<=vit)_[a-z]+\d+$|(?<=^convnext)_[a-z]+$", "", name)


def _refuse_overriding(typed: Values, required: Values) -> None:
    ours, theirs = ({**parse_options(each.get("backbone_options", "")), **each} for each in (typed, required))
    for name in theirs.keys() & ours.keys() - {"backbone_options"}:
        if ours[name] != theirs[name]:
            flag = f"--{name}=" if name in required else f"--backbone_options={name}="
            raise UsageError(f"The pretrained weights need {flag}{theirs[name]}, not {ours[name]}. Leave it to them.")


def _refuse_contradictions(values: Values) -> None:
    for name, value in values.items():
        if value and values.get(other := _OPTIONS[name].excludes):
            raise UsageError(f"Give --{name} or --{other}, not both.")
    for other in ("train_file_pattern", "dataset"):
        if values.get("source") and values.get(other):
            raise UsageError(f"Give --source or --{other}, not both.")
    if values.get("pp_train") and values.get("use_augmentation") is False:
        raise UsageError("--use_augmentation=false trains with the validation string, so --pp_train would be unused.")
    if values.get("tpu") and values.get("strategy", "auto") not in ("auto", "tpu"):
        raise UsageError(f"--tpu does not go with --strategy={values['strategy']}. Use --strategy=tpu.")
    if values.get("num_devices") and (values.get("tpu") or values.get("strategy") == "tpu"):
        raise UsageError("--num_devices does not apply to a TPU, whose cores are all used. Leave it out.")
    version, classes = values.get("dataset_version"), values.get("num_classes")
    if version and classes and LANDMARK_CLASSES[version] != classes:
        raise UsageError(
            f"--dataset_version={version} has {LANDMARK_CLASSES[version]} classes, but --num_classes={classes}. "
            "Drop one of the two."
        )
