"""A model to use rather than to train: a run's, or straight from pretrained weights."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..base.errors import UsageError, UserError
from ..base.files import checkpoint_files
from ..datasets.images.decoding import luminance
from ..datasets.images.origins import Origin
from ..datasets.images.reading import Picture, read_picture
from ..datasets.photos.learnt import NOTHING, Learnt
from ..datasets.photos.photo import Photo
from ..datasets.photos.white_level import levelled, white_level_of
from ..datasets.preprocessing.chain import Preprocessing
from ..models.backbones.backbone import Backbone
from ..models.backbones.registry import find_backbone
from ..models.plugins import load_plugins, refuse_untrusted
from ..models.tasks.registry import build_task, task_class
from ..models.tasks.task import has_own_descriptors
from ..models.weight_names import is_in_backbone, named_weights
from ..models.weights.loading import load_weights
from ..models.weights.pretrained import Pretrained
from ..settings.forms import plugin_paths
from ..settings.inference import ModelChoice
from ..settings.layers import TrainRequest
from ..settings.options import without_paths
from ..settings.resolution import preprocessing_strings
from ..settings.train import TrainSettings
from ..trainer.distribute.cluster import Cluster
from ..trainer.distribute.devices import for_inference, plain_mirror
from ..trainer.logdir import checkpoints
from ..trainer.logdir.config import FILE, RunConfig, read_config, write_config
from ..trainer.logdir.releases import Rules
from . import lineage
from .weight_sources import note_assumptions, open_run, open_weights


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    origin: str  # For messages.
    settings: TrainSettings
    class_names: list[str]  # Empty if the weights have no head.
    task: Any
    backbone: Backbone
    preprocessing: Preprocessing
    cluster: Cluster  # The devices that hold it.
    white_level: float = 0.0  # By which its images of more than 8 bits are read.
    logdir: str = ""  # Of the run that made its weights, if evenstep did.
    revision: str = ""  # Its commit on the Hugging Face Hub.
    rules: Rules = Rules()  # noqa: RUF009 (it is frozen)
    other_classes: Sequence[str] = ()  # Only its run's test data has them.
    has_lost_white_level: bool = False  # Before release 0.4, a run on records did not learn theirs.
    learnt_by_others: Learnt = NOTHING  # Those that it is compared with.

    @functools.cached_property
    def learnt(self) -> Learnt:
        return lineage.learnt_by(self.logdir) | self.learnt_by_others

    def read(self, origin: Origin) -> Picture:
        return read_picture(origin, self.white_level)

    def white_level_for(self, photos: Sequence[Photo]) -> float:
        """Its own or, if it has never seen an image of more than 8 bits, the one that suits these."""
        if self.white_level or not (self.rules.finds_white_level or self.has_lost_white_level):
            return self.white_level
        if (found := white_level_of(photos)) and self.has_lost_white_level and found not in (1, 2**16 - 1):
            raise UsageError(
                f"{self.origin} does not say how its records were built. Add --white_level={found:g} if they had that "
                "flag, and --white_level=65535 if they had none."
            )
        return 0.0 if self.has_lost_white_level else found

    def levelled(self, photos: Sequence[Photo]) -> list[Photo]:
        return levelled(photos, self.white_level_for(photos))

    @property
    def has_classifier(self) -> bool:
        return bool(self.class_names) and self.task.has_classifier(self.settings)

    @property
    def classifies(self) -> bool:
        """Whether it gives probabilities too, and not only scores."""
        return self.has_classifier and hasattr(self.task, "probabilities")

    def normalise(self, images: tf.Tensor) -> tf.Tensor:
        """From a batch of uint8 RGB images of any size to the values that the model was trained on."""
        black, white = self.preprocessing.value_range
        pixels = images if self.preprocessing.channels == 3 else luminance(images)
        return tf.cast(pixels, tf.float32) * ((white - black) / 255) + black

    def digest(self) -> str:
        """A hash of the normalisation and the weights that the descriptors depend on."""
        digest = hashlib.sha256(self.preprocessing.value_range.round(4).tobytes())
        for name, weight in sorted(named_weights(self.task).items()):
            if has_own_descriptors(self.task) or is_in_backbone(name):  # Otherwise heads have no part in descriptors.
                digest.update(name.encode() + weight.numpy().tobytes())
        return digest.hexdigest()

    def save_as_run(self, logdir: str) -> None:
        """Writes the checkpoint and config.json that `open_model` needs. Of all paths, those are its plugins."""
        checkpoint_files.write(tf.train.Checkpoint(model=self.task), checkpoints.path_of(logdir, 1))
        settings = dataclasses.replace(self.settings, **without_paths(self.settings))
        settings = dataclasses.replace(settings, plugin=self.settings.plugin)
        write_config(logdir, RunConfig(settings, self.class_names, 0, "", {}, [], rules=self.rules))
        lineage.write(logdir, lineage.OWN, self.learnt)
        lineage.write(logdir, lineage.INHERITED, NOTHING)


def open_model(choice: ModelChoice, devices: int = 1, within: str = "", remedy: str = "") -> TrainedModel:
    """0 `devices` are all GPUs. `within` is the index that holds the logdir, if one does. `remedy` tells how to change
    an assumed setting.
    """
    cluster = for_inference(devices)
    source, settings = _of_run(choice, within or choice.logdir) if choice.logdir else _of_weights(choice, remedy)
    preprocessing = Preprocessing(settings.pp_eval, "pp_eval", settings.image_size)
    with cluster.strategy.scope(), tf.variable_creator_scope(plain_mirror):
        task = build_task(settings, preprocessing.channels)
    loaded = load_weights(task, source, choice.origin, source.class_names)
    task.calibration = source.calibration
    if (loaded.new or (loaded.unused and choice.overrides)) and (choice.logdir or source.num_classes):
        mismatches = ", ".join(loaded.new or loaded.unused)
        raise UserError(
            f"The weights of {choice.origin} do not fit its model in {mismatches}. Check them and the flags."
        )
    count = settings.num_classes if choice.logdir else source.num_classes
    names = [*source.class_names, *map(str, range(len(source.class_names), count))][:count]
    white_level = choice.white_level or source.suggested.get("white_level", 0.0)
    model = TrainedModel(
        choice.origin, settings, names, task, find_backbone(settings), preprocessing, cluster, white_level
    )
    if run := source.logdir and read_config(source.logdir):
        is_lost = not (run.rules.finds_white_level or run.settings.source or within)
        return dataclasses.replace(
            model, logdir=source.logdir, rules=run.rules, other_classes=run.other_classes, has_lost_white_level=is_lost
        )
    return dataclasses.replace(model, revision=source.revision)


def _of_run(choice: ModelChoice, folder: str) -> tuple[Pretrained, TrainSettings]:
    config = read_config(choice.logdir)
    if config is None:
        raise UserError(f"{choice.logdir} has no {FILE}, so it holds no run. For other weights, use --init_from.")
    if not choice.plugin:
        refuse_untrusted(config.settings.plugin, folder, os.path.join(choice.logdir, FILE))
    load_plugins(plugins := plugin_paths(choice.plugin or config.settings.plugin))
    source = open_run(choice.logdir, config, choice.checkpoint, choice.ema)
    return source, dataclasses.replace(config.settings, plugin=plugins, logdir=choice.logdir, class_sample_rate=1.0)


def _of_weights(choice: ModelChoice, remedy: str) -> tuple[Pretrained, TrainSettings]:
    """Weights that name no task are loaded into a classifier, even if they have no head."""
    load_plugins(plugins := plugin_paths(choice.plugin))
    source = open_weights(choice.origin, choice.checkpoint)
    note_assumptions(source, choice.overrides, remedy)
    suggested = {"task": "classify", "num_classes": source.num_classes or 1, **source.suggested, "plugin": plugins}
    suggested.pop("white_level", None)  # As a flag of `train`, it needs a --source.
    flags = TrainRequest(choice.overrides).over_weights(suggested, source.required)
    derived = task_class(flags.task).derived_settings(flags, find_backbone(flags))
    return source, TrainSettings(**{**vars(flags), **derived, **preprocessing_strings(flags)})
