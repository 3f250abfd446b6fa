"""Where a model looked: DELF's attention, or else the class activation map of its answer.

At each cell of a late layer, that map has the features times the answer's gradient, as HiResCAM does.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from ..datasets.photos.photo import Photo
from ..models.layer_outputs import layer_outputs
from ..models.tasks.task import has_own_descriptors
from ..models.weight_names import BACKBONE
from .crop_view import CropView
from .encoder import Encoder
from .model import TrainedModel

_LEAST_CELLS, _MOST_CELLS = 4, 16  # A side.
_LEAST_SIDE = 224


class Seen(NamedTuple):
    crop: np.ndarray  # As the model saw it, with values from 0 to 1.
    heat: np.ndarray  # [rows, columns], on any scale.
    probabilities: np.ndarray  # Empty without a classifier.

    def picture(self) -> Image.Image:
        """The photo keeps its brightness where the model looked, and takes on the heat's colour."""
        import matplotlib

        side = max(_LEAST_SIDE, len(self.crop))
        pixels = np.broadcast_to(self.crop.clip(0, 1) * 255, (*self.crop.shape[:2], 3)).astype(np.uint8)
        photo = np.asarray(Image.fromarray(pixels).resize((side, side)), np.float32)
        cells = Image.fromarray(self.heat.astype(np.float32))
        cells.thumbnail((_MOST_CELLS, _MOST_CELLS), Image.Resampling.BOX)  # Finer maps are mostly noise.
        heat = np.asarray(cells.resize((side, side), Image.Resampling.BICUBIC)).clip(0)
        colours = matplotlib.colormaps["inferno"](heat / (heat.max() or 1), bytes=True)[..., :3]
        return Image.fromarray(((photo + colours) / 2).astype(np.uint8))


def has_heat_maps(model: TrainedModel) -> bool:
    return model.classifies or has_own_descriptors(model.task)


def heat_encoder(model: TrainedModel, batch_size: int) -> Encoder[Photo]:
    """It gives a `Seen` for each photo."""
    black, white = model.preprocessing.value_range

    def look(images: tf.Tensor) -> Seen:
        attention = model.task.describe_images(images).attention if has_own_descriptors(model.task) else None
        if attention is None and model.classifies:
            probabilities, heat = _class_activations(model, images)
        else:
            probabilities = model.task.probabilities(images) if model.classifies else images[:, 0, 0, :0]
            heat = tf.zeros_like(images[..., 0]) if attention is None else tf.cast(attention[..., 0], tf.float32)
            heat -= tf.reduce_min(heat, [1, 2], keepdims=True)
        return Seen((images - black) / (white - black), heat, probabilities)

    return CropView(model).encoder(look, batch_size)


def _class_activations(model: TrainedModel, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape, layer_outputs(model.task) as outputs:
        tape.watch(images)
        probabilities = model.task.probabilities(images)
        is_answer = tf.one_hot(tf.argmax(probabilities, 1), probabilities.shape[1])
        own, others = (tf.reduce_sum(probabilities * each, 1) for each in (is_answer, 1 - is_answer))
        # The log-odds keep their gradient where a probability has rounded to 1.
        score = tf.math.log(own) - tf.math.log((1 - own if model.settings.loss == "sigmoid" else others) + 1e-30)

    def heat_of(features: tf.Tensor) -> tf.Tensor | None:
        """How much the answer would lose if a cell were like the photo's average one."""
        if (gradient := tape.gradient(score, features)) is None:
            return None
        features, gradient = (_as_map(each, model) for each in (features, gradient))
        return tf.reduce_sum(gradient * (features - tf.reduce_mean(features, [1, 2], True)), -1)

    if tokens := [x for path, x in outputs if path.removeprefix(BACKBONE) in model.backbone.heat_layers]:
        return probabilities, tf.add_n([*map(heat_of, tokens)])
    maps = [each for _, each in reversed(outputs) if each.shape.rank == 4 and (each.shape[1] or 0) >= _LEAST_CELLS]
    # The last of the coarsest. A network without feature maps is explained by its pixels.
    heats = map(heat_of, (*sorted(maps, key=lambda each: each.shape[1]), images))
    return probabilities, next((each for each in heats if each is not None), tf.zeros_like(images[..., 0]))


def _as_map(values: tf.Tensor, model: TrainedModel) -> tf.Tensor:
    """A transformer's patches are its last tokens."""
    if values.shape.rank == 3:
        side = model.settings.image_size // model.backbone.min_image_size
        values = tf.reshape(values[:, -side * side :], [-1, side, side, values.shape[-1]])
    return tf.cast(values, tf.float32)
