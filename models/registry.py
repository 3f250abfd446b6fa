"""Backbones and tasks by name."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras

from base.arguments import call_checked
from base.faults import FlagFault, suggestion
from base.registry import Registry
from models import garden, resnet, small_networks, vit
from models.backbone import Backbone
from models.classifier import Classifier
from models.delf import Delf
from settings.backbone_options import options_text, parse_options
from settings.train import TrainSettings

# Each takes the keywords of --backbone_options.
BACKBONES: Registry[Callable[..., Backbone]] = Registry(
    "backbone",
    {
        **{f"resnet{depth}": functools.partial(resnet.resnet, depth) for depth in resnet.DEPTHS},
        "resnet_tiny": lambda: Backbone(small_networks.resnet_tiny, local_channels=64),
        "convnet": lambda: Backbone(small_networks.ConvNet, local_channels=128),
        "mlp": lambda: Backbone(small_networks.Mlp, local_channels=64, has_one_size=True),
        **{f"vit_{size}16": functools.partial(vit.vit, size, 16) for size in vit.SIZES},
        **{garden.PREFIX + name: functools.partial(garden.garden, name) for name in garden.NAMES},
    },
)
TASKS: Registry[Callable[[Backbone, TrainSettings], Any]] = Registry("task", {"delf": Delf, "classify": Classifier})
_VIT = re.compile(rf"vit_({'|'.join(vit.SIZES)})([1-9]\d*)")


def all_options(settings: TrainSettings) -> dict[str, Any]:
    """The backbone's options, with the defaults of those that are not given."""
    parameters = inspect.signature(_maker(settings.backbone)).parameters.values()
    defaults = {each.name: each.default for each in parameters if isinstance(each.default, bool | int | float | str)}
    return defaults | parse_options(settings.backbone_options)


def find_backbone(settings: TrainSettings) -> Backbone:
    name, make = settings.backbone, _maker(settings.backbone)
    try:
        backbone = call_checked(make, name, [], parse_options(settings.backbone_options))
    except ValueError as error:
        raise FlagFault(f"--backbone_options={settings.backbone_options}: {error}") from None
    if not isinstance(backbone, Backbone):
        raise FlagFault(f"The plugin's function `{name}` must return an evenstep_api.Backbone.")
    return backbone


def with_new_run_defaults(settings: TrainSettings) -> TrainSettings:
    """An option's own default must stay what stored runs did. A classifier keeps its backbone's pooling."""
    better = {} if settings.task == "classify" else garden.options_for_new_run(settings.backbone)
    options = options_text(better | parse_options(settings.backbone_options))
    return dataclasses.replace(settings, backbone_options=options)


def resolve_model(settings: TrainSettings) -> TrainSettings:
    """Checks the settings against the backbone without building it, and fills in what it decides."""
    name, backbone = settings.backbone, find_backbone(settings)
    _look_up(TASKS, "task", settings.task)
    if settings.image_size < backbone.min_image_size:
        raise FlagFault(f"--image_size must be at least {backbone.min_image_size} for --backbone={name}.")
    if settings.task != "delf":
        return settings
    if backbone.local_channels is None:
        raise FlagFault(f"--backbone={name} has no local features for --task=delf. Add --task=classify.")
    if settings.local_feature_map_channels not in (0, backbone.local_channels):
        width = f"has {backbone.local_channels} channels" if backbone.local_channels else "sets its own width"
        raise FlagFault(
            f"--local_feature_map_channels={settings.local_feature_map_channels}, but block3 of {name} {width}. "
            "Leave the flag out."
        )
    return dataclasses.replace(settings, local_feature_map_channels=backbone.local_channels)


def build_task(settings: TrainSettings, channels: int) -> Any:
    """A task with all its variables, whose initial values follow from the seed."""
    tf_keras.utils.set_random_seed(settings.seed)
    task = TASKS[settings.task](find_backbone(settings), settings)
    task(tf.zeros([1, settings.image_size, settings.image_size, channels]))
    return task


def _maker(name: str) -> Callable[..., Backbone]:
    match = _VIT.fullmatch(name)
    return functools.partial(vit.vit, match[1], int(match[2])) if match else _look_up(BACKBONES, "backbone", name)


def _look_up(registry: Registry[Any], flag: str, name: str) -> Any:
    if name not in registry:
        raise FlagFault(
            f"--{flag}={name} is unknown.{suggestion(name, registry)} There are {', '.join(registry)}"
            f"{', with any patch size for a ViT' if flag == 'backbone' else ''}; --plugin adds more."
        )
    return registry[name]
