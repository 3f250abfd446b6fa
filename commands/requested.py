"""The settings that a command line comes to, given the run that its --logdir may hold."""

import dataclasses
import os

from base import storage
from base.console import notice
from base.faults import FlagFault
from base.version import VERSION
from commands.plugins import load_plugins, refuse_untrusted
from commands.weight_sources import note_assumptions, open_weights
from models.registry import with_new_run_defaults
from models.weights.pretrained import Pretrained
from settings import resolution
from settings.data_refs import plugin_paths, with_anchored_paths
from settings.options import Values
from settings.recipes import is_shipped
from settings.request import TrainRequest
from settings.train import TrainSettings
from trainer import checkpoints
from trainer.run_config import FILE, RunConfig, read_config


def earlier_run(request: TrainRequest) -> RunConfig | None:
    """A run that never reached a checkpoint does not bind a complete command, such as one with a smaller batch."""
    logdir = request.for_new_run().logdir
    config = read_config(logdir) if logdir else None
    if config is None and not request.names_training_data:
        no_run = f"{logdir} holds no run to go on with. " if logdir else ""
        raise FlagFault(f"{no_run}Name the training data with --train_file_pattern or --dataset.")
    return None if config and request.names_training_data and not checkpoints.saved_steps(logdir) else config


def requested_settings(
    request: TrainRequest, earlier: RunConfig | None, weights: Pretrained | None = None
) -> TrainSettings:
    if earlier:
        recorded = dataclasses.asdict(earlier.settings)
        if recorded["data_dir"] and not storage.is_folder(recorded["data_dir"]):
            recorded["data_dir"] = ""  # The run has moved to another machine, which has a default of its own.
        settings = request.for_resumed_run(recorded, _recipe_as_known(request, earlier))
    else:
        settings = with_new_run_defaults(_on_weights(request, weights) if weights else request.for_new_run())
    resolution.refuse_splits_without_dataset(settings, request.typed)
    return with_anchored_paths(resolution.resolve_preprocessing(resolution.resolve_landmark_classes(settings)))


def _on_weights(request: TrainRequest, weights: Pretrained) -> TrainSettings:
    """A normalisation that is only assumed yields to a typed flag, but not to a recipe, which is for other weights."""
    assumed = {name: weights.assumed[name] for name in weights.assumed.keys() & {"value_range"} - request.typed.keys()}
    return request.for_new_run(weights.suggested, {**weights.required, **assumed})


def _recipe_as_known(request: TrainRequest, earlier: RunConfig) -> Values:
    """What a new release changes in one of our recipes is no edit of the user's, and leaves their run as it was."""
    name = request.typed.get("recipe", "")
    is_upgrade = earlier.recipe_release != VERSION and name == earlier.settings.recipe and is_shipped(name)
    return request.from_recipe if is_upgrade else earlier.recipe_values


def settings_and_weights(
    request: TrainRequest, earlier: RunConfig | None, is_under_way: bool
) -> tuple[TrainSettings, Pretrained | None]:
    """Loads the plugins too. Once a run has a checkpoint, it has no more need of its source."""
    settings = requested_settings(request, earlier)
    if earlier:
        named = plugin_paths(request.typed.get("plugin", request.from_recipe.get("plugin", ())))
        if "plugin" not in request.typed and settings.plugin != named:
            refuse_untrusted(earlier.settings.plugin, settings.logdir, os.path.join(settings.logdir, FILE))
    load_plugins(settings.plugin)
    if earlier and is_under_way:
        origin = {name: getattr(earlier.settings, name) for name in ("init_from", "imagenet_checkpoint")}
        if weight_source(settings) != weight_source(earlier.settings):
            notice(f"{weight_source(settings)} is not read: the run goes on from its own checkpoint.")
        return dataclasses.replace(settings, **origin), None
    if not weight_source(settings):
        return settings, None
    weights = open_weights(weight_source(settings)).for_training()
    settings = requested_settings(request, earlier, weights)
    note_assumptions(weights, {*request.typed, *request.from_recipe.keys() - {"value_range"}})
    return resolution.resolve_backbone_rate(settings, request, weights.largest_adam_rate), weights


def weight_source(settings: TrainSettings) -> str:
    return settings.init_from or settings.imagenet_checkpoint


def run_to_inspect(request: TrainRequest) -> RunConfig | None:
    """For a command that trains nothing. A recipe's own --logdir must not draw in whatever run lies there."""
    return earlier_run(request) if "logdir" in request.typed or not request.names_training_data else None


def data_settings(request: TrainRequest) -> TrainSettings:
    return requested_settings(request, run_to_inspect(request))
