"""What the rest of evenstep asks of a task, so that it never has to ask which task it is."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_keras import layers

from ...settings.options import Values
from ...settings.train import TrainFlags
from ..backbones.backbone import LOCAL_FEATURES, POOLED, Backbone, deepest
from .delf_heads import gem_pool

CLASSES, DESCRIPTORS = "classes", "descriptors"
_GEM_POWER = 3.0


class Descriptors(NamedTuple):
    """The global and local descriptors of a batch of images. Neither kind is normalised."""

    global_descriptors: tf.Tensor
    local_descriptors: tf.Tensor | None = None  # [images, rows, columns, width]
    attention: tf.Tensor | None = None  # [images, rows, columns, 1]


class Task(layers.Layer):
    """Heads and losses on the layer in `self.backbone`. `trainer.protocols.Task` has the methods that must be added."""

    FLAGS: type | None = None  # The group of flags that only this task reads.
    MULTI_LABEL = False  # Whether it can be trained with --multi_label.
    IMITATES = ""  # What its `imitation_values` takes from a teacher: the probabilities of CLASSES, or DESCRIPTORS.
    EXPORT_KIND = ""  # The default of --export_kind, if it is not a classifier's or a plain descriptor's.
    calibration = 1.0  # The temperature of its probabilities. It is 1 within a run.

    @classmethod
    def title(cls, flags: TrainFlags) -> str:
        return flags.task

    @classmethod
    def backbone_defaults(cls, backbone: str) -> dict[str, Any]:
        """The --backbone_options that a new run starts from."""
        return {}

    @classmethod
    def derived_settings(cls, flags: TrainFlags, backbone: Backbone) -> Values:
        """Refuses flags that do not suit the backbone, and gives the settings that follow from it."""
        return {}

    @classmethod
    def has_batch_loss(cls, flags: TrainFlags) -> bool:
        return hasattr(cls, "batch_values")

    @classmethod
    def has_classifier(cls, flags: TrainFlags) -> bool:
        """Without one, it is scored only by search."""
        return hasattr(cls, "validation_values") or hasattr(cls, "probabilities")

    def calibrated(self, logits: tf.Tensor) -> tf.Tensor:
        return logits if self.calibration == 1 else logits * (1 / self.calibration)

    def class_tables(self) -> list[tf.Variable]:
        return []

    def describe_images(self, images: tf.Tensor) -> Descriptors:
        """By default from the backbone alone: its pooled last map, and local features with their norms as attention."""
        maps = self.backbone(images, training=False)
        pooled = deepest(maps)[:, 0, 0] if POOLED in maps else gem_pool(deepest(maps), _GEM_POWER)
        if LOCAL_FEATURES not in maps:
            return Descriptors(pooled)
        local = tf.cast(maps[LOCAL_FEATURES], tf.float32)
        return Descriptors(pooled, local, tf.norm(local, axis=-1, keepdims=True))

    def summarize(self, maps: dict[str, np.ndarray]) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        return {}, {}


def has_own_descriptors(task: Any) -> bool:
    """Whether it is for retrieval. It takes a task or its class."""
    kind: Any = task if isinstance(task, type) else type(task)
    return kind.describe_images is not Task.describe_images


def unit_descriptors(task: Any, images: tf.Tensor) -> tf.Tensor:
    return tf.nn.l2_normalize(task.describe_images(images).global_descriptors, axis=-1)
