"""What the user asked for, in layers: typed flags over a recorded run over --debug over a recipe."""

import dataclasses
import re
from typing import Any

from base.faults import FlagFault
from settings.backbone_options import family, options_text, parse_options
from settings.data_refs import check_dataset_name, extra_refs, names_real_data
from settings.options import OnResume, Values, options_of
from settings.train import DEBUG_PRESET, LANDMARK_CLASSES, TrainSettings, profiled_steps

# Giving the key displaces these from the layers below.
_DISPLACES = {
    "max_iters": ("epochs",),
    "epochs": ("max_iters",),
    "train_file_pattern": ("dataset", "train_split", "validation_split"),
    "dataset": ("train_file_pattern",),
    "validation_file_pattern": ("validation_split",),
    "validation_split": ("validation_file_pattern",),
    "init_from": ("imagenet_checkpoint",),
    "imagenet_checkpoint": ("init_from",),
    "num_classes": ("dataset_version",),
    "dataset_version": ("num_classes",),
}
_EITHER_OR = (
    ("max_iters", "epochs"),
    ("train_file_pattern", "dataset"),
    ("validation_file_pattern", "validation_split"),
    ("init_from", "imagenet_checkpoint"),
)


@dataclasses.dataclass(frozen=True)
class TrainRequest:
    typed: Values
    from_recipe: Values

    def __post_init__(self) -> None:
        for values in (self.typed, self.from_recipe):
            check_forms(values)
            _refuse_contradictions(values)

    def require_logdir(self) -> None:
        if not self.for_new_run().logdir:
            raise FlagFault("Name a folder for the run with --logdir, or try --recipe=demo. --help lists all flags.")

    @property
    def names_training_data(self) -> bool:
        settings = self.for_new_run()
        return names_real_data(settings) or settings.fake_data

    def for_new_run(self, suggested: Values | None = None, required: Values | None = None) -> TrainSettings:
        """Pretrained weights suggest some settings, which yield to all else, and require others."""
        debug = self.typed.get("debug", self.from_recipe.get("debug"))
        _refuse_overriding(self.typed, required or {})
        return _stack(suggested or {}, self.from_recipe, DEBUG_PRESET if debug else {}, required or {}, self.typed)

    def for_resumed_run(self, recorded: Values, recorded_recipe: Values) -> TrainSettings:
        """A recipe repeated unchanged says nothing new; where it was edited, it counts as typed."""
        forgotten = {name for name, each in options_of(TrainSettings).items() if each.on_resume is OnResume.FORGOTTEN}
        inherited = {name: value for name, value in recorded.items() if name not in forgotten}
        news = {
            name: value
            for name, value in self.from_recipe.items()
            if name in forgotten or recorded_recipe.get(name) != value
        }
        return _stack(inherited, news, self.typed)


def _stack(*layers: Values) -> TrainSettings:
    """Later layers win."""
    values: dict[str, Any] = {}
    for layer in layers:
        displaced = {other for name in layer for other in _DISPLACES.get(name, ())}
        if layer.get("dataset") and values.get("train_file_pattern"):
            displaced.add("validation_file_pattern")  # It belongs to the records that the data set replaces.
        options = _backbone_options(values, layer)
        values = {name: value for name, value in values.items() if name not in displaced} | dict(layer)
        values["backbone_options"] = options
    return TrainSettings(**values)


def _backbone_options(below: Values, layer: Values) -> str:
    """They add up from layer to layer, for as long as the backbone stays in its family."""
    backbone = below.get("backbone", TrainSettings.backbone)
    kept = below.get("backbone_options", "") if family(layer.get("backbone", backbone)) == family(backbone) else ""
    return options_text(parse_options(kept) | parse_options(layer.get("backbone_options", "")))


def _refuse_overriding(typed: Values, required: Values) -> None:
    ours, theirs = ({**parse_options(each.get("backbone_options", "")), **each} for each in (typed, required))
    for name in theirs.keys() & ours.keys() - {"backbone_options"}:
        if ours[name] != theirs[name]:
            flag = f"--{name}=" if name in required else f"--backbone_options={name}="
            raise FlagFault(f"The pretrained weights need {flag}{theirs[name]}, not {ours[name]}. Leave it to them.")


def check_forms(values: Values) -> None:
    for name in ("freeze", "weight_decay_mask"):
        try:
            re.compile(values.get(name, ""))
        except re.error as error:
            raise FlagFault(f"--{name}={values[name]} is no regular expression: {error}.") from None
    drops = values.get("lr_drops", "0.5").replace(" ", "").split(",")
    if not all(re.fullmatch(r"0?\.\d+", each) for each in drops) or drops != sorted(drops, key=float):
        raise FlagFault(f"--lr_drops={values['lr_drops']} must be rising shares of the run, such as 0.5,0.75.")
    parse_options(values.get("backbone_options", ""))
    profiled_steps(values.get("profile_steps", ""))
    check_dataset_name(values.get("dataset", ""))
    extra_refs(values.get("extra_validation", ()))


def _refuse_contradictions(values: Values) -> None:
    for first, second in _EITHER_OR:
        if values.get(first) and values.get(second):
            raise FlagFault(f"Give --{first} or --{second}, not both.")
    if values.get("pp_train") and values.get("use_augmentation") is False:
        raise FlagFault("--use_augmentation=false trains with the validation string, so --pp_train would be unused.")
    if values.get("tpu") and values.get("strategy", "auto") not in ("auto", "tpu"):
        raise FlagFault(f"--tpu does not go with --strategy={values['strategy']}. Use --strategy=tpu.")
    if values.get("num_devices") and (values.get("tpu") or values.get("strategy") == "tpu"):
        raise FlagFault("--num_devices does not apply to a TPU, whose cores are all used. Leave it out.")
    version, classes = values.get("dataset_version"), values.get("num_classes")
    if version and classes and LANDMARK_CLASSES[version] != classes:
        raise FlagFault(
            f"--dataset_version={version} has {LANDMARK_CLASSES[version]} classes, but --num_classes={classes}. "
            "Drop one of the two."
        )
