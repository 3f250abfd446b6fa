"""What a task needs of a backbone."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf
import tf_keras

from ...base import randomness
from .depth import depth_groups
from .drop_path import DropPath

# A backbone is a Keras layer that returns its feature maps by name, in order of depth. The last one feeds
# the global head; the one under LOCAL_FEATURES feeds attention.
FeatureMaps: TypeAlias = dict[str, tf.Tensor]
LOCAL_FEATURES = "block3"
POOLED = "pooled"  # A last map of one cell, from a backbone that does its own pooling.


@dataclasses.dataclass(frozen=True)
class Backbone:
    """How to make the layer, and the facts that settings are checked against before that."""

    make: Callable[[], tf_keras.layers.Layer]
    local_channels: int | None = 0  # None if there are no local features; 0 if their width is not told.
    min_image_size: int = 1
    local_is_signed: bool = False  # They do not come out of a ReLU, so neither may their reconstruction.
    takes_seed: bool = False  # Its `call` has the argument `seed`, for dropout.
    has_one_size: bool = False  # It cannot take images of another size than it was built for.
    first_centre: float = 0.0  # The pixel, down and across, on which the first local feature is centred.
    group_starts: str = ""  # A pattern for the attributes that begin a depth group. By default, all with a kernel.
    mixes_places: bool = False  # Each of its features sees the whole image, so none tells where something is.
    takes_drop_path: bool = False  # Its `call` has the argument `drop_path`, for its residual branches.
    drop_path_rate: float = 0.0  # The registry sets it from the flag.

    def run(
        self, layer: tf_keras.layers.Layer, images: tf.Tensor, training: bool, seed: tf.Tensor | None
    ) -> FeatureMaps:
        extras: dict[str, Any] = {"seed": seed} if self.takes_seed else {}
        if training and self.drop_path_rate:
            extras["drop_path"] = DropPath(self.drop_path_rate, seed, images.shape[0] or tf.shape(images)[0])
        return layer(images, training=training, **extras)

    def depth_groups(self, layer: tf_keras.layers.Layer) -> dict[str, int]:
        """The group of each variable of the built layer, by its full name, such as backbone/l2a/conv2a/kernel.

        The stem or the patches are group 0, and each block adds one. Heads are not listed: they go with the top group.
        """
        return depth_groups(layer, self.group_starts)


def spatial_mean(features: tf.Tensor) -> tf.Tensor:
    """A map of one cell. Summed in float32, since a large map would overflow float16."""
    return tf.cast(tf.reduce_mean(tf.cast(features, tf.float32), axis=[1, 2], keepdims=True), features.dtype)


def deepest(maps: FeatureMaps) -> tf.Tensor:
    """In float32, as heads and losses are at any precision."""
    return tf.cast(next(reversed(maps.values())), tf.float32)


def dropout(values: tf.Tensor, rate: float, seed: tf.Tensor | None, purpose: str) -> tf.Tensor:
    """Does nothing without a seed, as in validation."""
    if seed is None or not rate:
        return values
    kept = randomness.uniform(seed, purpose, tf.shape(values)) >= rate
    return tf.where(kept, values / (1 - rate), tf.zeros([], values.dtype))
