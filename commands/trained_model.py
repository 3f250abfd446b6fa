"""A model to use rather than to train: a run's, or straight from pretrained weights."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from base import checkpoint_files
from base.faults import Fault
from base.weight_names import is_in_backbone, named_weights
from commands.plugins import load_plugins, refuse_untrusted
from commands.weight_sources import note_assumptions, open_run, open_weights
from datasets.decoding import luminance
from datasets.photos import Photo, prepared_batches
from datasets.preprocessing import Preprocessing
from models.extraction import Extractor
from models.registry import build_task, find_backbone, resolve_model
from models.weights.loading import load_weights
from models.weights.pretrained import Pretrained
from settings.data_refs import plugin_paths
from settings.predict import ModelChoice
from settings.request import TrainRequest
from settings.resolution import resolve_preprocessing
from settings.train import TrainSettings
from trainer import checkpoints
from trainer.run_config import FILE, RunConfig, read_config, write_config


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    settings: TrainSettings
    class_names: list[str]  # Empty if the weights have no head.
    task: Any
    preprocessing: Preprocessing

    def normalise(self, images: tf.Tensor) -> tf.Tensor:
        """From a batch of uint8 RGB images of any size to the values that the model was trained on."""
        black, white = self.preprocessing.value_range
        pixels = images if self.preprocessing.channels == 3 else luminance(images)
        return tf.cast(pixels, tf.float32) * ((white - black) / 255) + black

    def extractor(self) -> Extractor:
        return Extractor(self.task, find_backbone(self.settings), self.normalise)

    def digest(self) -> str:
        """Of what the model computes, wherever it came from."""
        digest = hashlib.sha256(self.preprocessing.value_range.round(4).tobytes())
        for name, weight in sorted(named_weights(self.task).items()):
            if self.settings.task == "delf" or is_in_backbone(name):  # Other heads have no part in descriptors.
                digest.update(name.encode() + weight.numpy().tobytes())
        return digest.hexdigest()

    def save_as_run(self, logdir: str) -> None:
        """Enough of a logdir for `open_model`."""
        checkpoint_files.write(tf.train.Checkpoint(model=self.task), checkpoints.path_of(logdir, 1))
        write_config(logdir, RunConfig(self.settings, self.class_names, 0, "", {}, []))

    def run_on_photos(
        self, work: Callable[[tf.Tensor], tf.Tensor], paths: Iterable[str], batch_size: int
    ) -> Iterator[tuple[Photo, np.ndarray | None]]:
        """Each photo with its row of what `work` makes of a batch, or None if it cannot be read."""
        preprocessing = self.preprocessing

        @tf.function(autograph=False, reduce_retracing=True)
        def traced(images: tf.Tensor) -> tf.Tensor:
            return work(preprocessing.finish(images, tf.zeros([tf.shape(images)[0], 3], tf.int32)))

        for photos, images in prepared_batches(paths, preprocessing, batch_size):
            rows = iter(traced(tf.stack(images)).numpy() if images else ())
            yield from ((photo, None if photo.problem else next(rows)) for photo in photos)


def open_model(choice: ModelChoice, within: str = "") -> TrainedModel:
    """`within` is the index that holds the logdir, if one does."""
    source, settings = _source_and_settings(choice, within or choice.logdir)
    preprocessing = Preprocessing(settings.pp_eval, "pp_eval", settings.image_size)
    task = build_task(resolve_model(settings), preprocessing.channels)
    origin = choice.logdir or choice.init_from
    loaded = load_weights(task, source, origin, source.class_names)
    if (loaded.new or (loaded.unused and choice.overrides)) and (choice.logdir or source.num_classes):
        misfits = ", ".join(loaded.new or loaded.unused)
        raise Fault(f"The weights of {origin} do not fit its model in {misfits}. Check the flags, and whose they are.")
    count = settings.num_classes if choice.logdir else source.num_classes
    names = [*source.class_names, *map(str, range(len(source.class_names), count))][:count]
    return TrainedModel(settings, names, task, preprocessing)


def _source_and_settings(choice: ModelChoice, folder: str) -> tuple[Pretrained, TrainSettings]:
    plugins = plugin_paths(choice.plugin)
    if not choice.logdir:
        load_plugins(plugins)
        source = open_weights(choice.init_from)
        values = {"task": "classify", "num_classes": source.num_classes or 1, **source.suggested, "plugin": plugins}
        note_assumptions(source, choice.overrides)
        return source, resolve_preprocessing(TrainRequest(choice.overrides, {}).for_new_run(values, source.required))
    config = read_config(choice.logdir)
    if config is None:
        raise Fault(f"{choice.logdir} has no {FILE}, so it holds no run. For other weights, use --init_from.")
    if not choice.plugin:
        refuse_untrusted(plugins := config.settings.plugin, folder, os.path.join(choice.logdir, FILE))
    load_plugins(plugins)
    source = open_run(choice.logdir, config, choice.checkpoint, choice.ema)
    return source, dataclasses.replace(config.settings, plugin=plugins)
