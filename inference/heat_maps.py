"""Where a model looked: DELF's attention, or else what speaks for its answer.

A convolutional network gets a class activation map. Gradients mislead where attention has mixed all places, so a
transformer is asked again with each part of the photo covered.
"""

import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from ..datasets.photos.photo import Photo
from ..models.layer_outputs import layer_outputs
from ..models.tasks.classifier import Classifier
from ..models.tasks.task import has_own_descriptors
from .crop_view import CropView
from .encoder import Encoder
from .model import TrainedModel

_LEAST_CELLS, _CELLS = 4, 6  # On a side: of a feature map, and of the grid that is covered.
_LEAST_SIDE = 224


class Seen(NamedTuple):
    crop: np.ndarray  # As the model saw it, with values from 0 to 1.
    heat: np.ndarray  # [rows, columns], around its mean and on any scale.
    probabilities: np.ndarray  # Empty without a classifier.

    def picture(self) -> Image.Image:
        """The photo is grey, so that all colour is the heat's."""
        import matplotlib

        side = max(_LEAST_SIDE, len(self.crop))
        pixels = np.broadcast_to(self.crop.clip(0, 1) * 255, (*self.crop.shape[:2], 3)).astype(np.uint8)
        photo = np.asarray(Image.fromarray(pixels).convert("L").resize((side, side)), np.float32)[..., np.newaxis]
        cells = Image.fromarray(self.heat.astype(np.float32))
        heat = np.asarray(cells.resize((side, side), Image.Resampling.BICUBIC)).clip(0)
        colours = matplotlib.colormaps["inferno"](heat / (heat.max() or 1), bytes=True)[..., :3]
        return Image.fromarray((0.7 * photo + 0.6 * colours).clip(0, 255).astype(np.uint8))


def has_heat_maps(model: TrainedModel) -> bool:
    return model.classifies or has_own_descriptors(model.task)


def is_costly(model: TrainedModel) -> bool:
    """Whether a map takes many passes."""
    return model.backbone.mixes_places and not has_own_descriptors(model.task)


def heat_encoder(model: TrainedModel, batch_size: int) -> Encoder[Photo]:
    """It gives a `Seen` for each photo."""
    black, white = model.preprocessing.value_range

    def look(images: tf.Tensor) -> Seen:
        attention = model.task.describe_images(images).attention if has_own_descriptors(model.task) else None
        if attention is None and model.classifies:
            probabilities, heat = (_by_covering if is_costly(model) else _by_activations)(model, images)
        else:
            probabilities = model.task.probabilities(images) if model.classifies else images[:, 0, 0, :0]
            heat = tf.zeros_like(images[..., 0]) if attention is None else tf.cast(attention[..., 0], tf.float32)
        return Seen((images - black) / (white - black), heat - tf.reduce_mean(heat, [1, 2], True), probabilities)

    return CropView(model).encoder(look, batch_size)


def _by_activations(model: TrainedModel, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """At each cell of the last feature map, the features times the answer's gradient, as in HiResCAM."""
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape, layer_outputs(model.task) as outputs:
        tape.watch(images)
        probabilities, logits = _outputs(model, images)
        score = _log_odds(model, logits, tf.argmax(probabilities, 1))
    maps = [each for _, each in reversed(outputs) if each.shape.rank == 4 and (each.shape[1] or 0) >= _LEAST_CELLS]
    for features in sorted(maps, key=lambda each: each.shape[1]):
        if (gradient := tape.gradient(score, features)) is not None:
            return probabilities, tf.reduce_sum(tf.cast(features, tf.float32) * tf.cast(gradient, tf.float32), -1)
    return _by_covering(model, images)


def _by_covering(model: TrainedModel, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """What the answer loses under each square of two by two cells, in the photo's mean colour."""
    (probabilities, logits), plain = _outputs(model, images), tf.reduce_mean(images, [1, 2], keepdims=True)
    answers, squares = tf.argmax(probabilities, 1), np.zeros(((_CELLS - 1) ** 2, _CELLS, _CELLS), np.float32)
    for square, (row, column) in zip(squares, itertools.product(range(_CELLS - 1), repeat=2), strict=True):
        square[row : row + 2, column : column + 2] = 1

    def covered(square: tf.Tensor) -> tf.Tensor:
        mask = tf.image.resize(square[..., tf.newaxis], images.shape[1:3], "nearest")
        return _log_odds(model, _outputs(model, images + mask * (plain - images))[1], answers)

    losses = _log_odds(model, logits, answers) - tf.map_fn(covered, squares, parallel_iterations=1)
    return probabilities, tf.tensordot(losses, squares / squares.sum(axis=0), [[0], [0]])


def _outputs(model: TrainedModel, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The probabilities, and the logits, which still move where a probability has rounded to 1."""
    if type(model.task).probabilities is Classifier.probabilities:
        return model.task.probabilities_of(logits := model.task(images)), logits
    return (probabilities := model.task.probabilities(images)), tf.math.log(probabilities + 1e-30)


def _log_odds(model: TrainedModel, logits: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
    is_answer = tf.one_hot(answers, logits.shape[1])
    own = tf.reduce_sum(logits * is_answer, 1)
    return own if model.settings.loss == "sigmoid" else own - tf.reduce_logsumexp(logits - 1e9 * is_answer, 1)
