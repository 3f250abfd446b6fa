"""The parts that DELF and DELG put on a backbone (Noh et al., 2017; Cao, Araujo and Sim, 2020)."""

import math
import random
from collections.abc import Callable, Sequence

import tensorflow as tf
import tf_keras
from tf_keras import layers

from ..cpu_kernels.fused import pays_to_fuse

_ATTENTION_L2 = 1e-4


class Attention(layers.Layer):
    """Scores each cell of a feature map."""

    def build(self, input_shape: tf.TensorShape) -> None:
        width, regularizer = max(1, input_shape[-1] // 2), tf_keras.regularizers.L2(_ATTENTION_L2)
        self.conv1 = layers.Conv2D(width, 1, kernel_regularizer=regularizer, name="conv1")
        self.bn_conv1 = layers.BatchNormalization(name="bn_conv1")
        self.conv2 = layers.Conv2D(1, 1, kernel_regularizer=regularizer, name="conv2")

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        hidden = tf.nn.relu(self.bn_conv1(self.conv1(features), training=training))
        return tf.nn.softplus(tf.cast(self.conv2(hidden), tf.float32))


class Autoencoder(layers.Layer):
    """Returns the compressed local descriptors and the feature map rebuilt from them."""

    def __init__(self, width: int, is_signed: bool) -> None:
        super().__init__(name="autoencoder")
        self._activation = None if is_signed else "relu"
        self.conv1 = layers.Conv2D(width, 1, name="conv1")

    def build(self, input_shape: tf.TensorShape) -> None:
        self.conv2 = layers.Conv2D(input_shape[-1], 1, activation=self._activation, name="conv2")

    def call(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        descriptors = self.conv1(features)
        return tf.cast(descriptors, tf.float32), tf.cast(self.conv2(descriptors), tf.float32)


def glorot(shape: Sequence[int], dtype: tf.DType = tf.float32) -> tf.Tensor:
    """The first and last side alone set the spread, so that a learning rate means the same with sub-centres."""
    limit = math.sqrt(6 / (shape[0] + shape[-1]))
    # In a graph the scaling happens in place. Run op by op, it would leave two more copies of a large head.
    draw = tf.function(lambda seed: tf.random.stateless_uniform(shape, seed, -limit, limit), autograph=False)
    return draw(tf.constant([random.getrandbits(31), 0]))


class ClassRows(layers.Layer):
    """A linear classifier with a row for each class, so that a step can draw some and leave the others untouched."""

    def __init__(self, classes: int, name: str, dtype: str) -> None:
        super().__init__(name=name, dtype=dtype)
        self._classes = classes

    def build(self, input_shape: tf.TensorShape) -> None:
        self.transposed_kernel = self.add_weight(
            "transposed_kernel", [self._classes, input_shape[-1]], initializer=glorot
        )
        self.bias = self.add_weight("bias", [self._classes], initializer="zeros")

    def call(self, features: tf.Tensor, rows_of: Callable[[tf.Variable], tf.Variable]) -> tf.Tensor:
        return tf.matmul(features, rows_of(self.transposed_kernel), transpose_b=True) + rows_of(self.bias)


def attention_pool(features: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(scores * tf.nn.l2_normalize(features, axis=-1), axis=[1, 2])


def gem_pool(features: tf.Tensor, power: float) -> tf.Tensor:
    """The generalised mean over the cells of a map."""
    floored = tf.maximum(features, 1e-6)
    # Taking the peak out first changes nothing, but keeps high powers from over- or underflowing.
    peak = tf.stop_gradient(tf.reduce_max(floored, axis=[1, 2], keepdims=True))
    return peak[:, 0, 0] * tf.reduce_mean((floored / peak) ** power, axis=[1, 2]) ** (1 / power)


def cosines(embeddings: tf.Tensor, centers: tf.Tensor) -> tf.Tensor:
    """`centers` is [width, classes], or [width, sub-centres, classes], of which the nearest counts."""
    matrix = tf.convert_to_tensor(centers)
    products = _over_column_norms(tf.nn.l2_normalize(embeddings, axis=-1), tf.reshape(matrix, [matrix.shape[0], -1]))
    return products if matrix.shape.rank == 2 else tf.reduce_max(tf.reshape(products, [-1, *matrix.shape[1:]]), axis=1)


def cosines_with_rows(embeddings: tf.Tensor, centers: tf.Tensor) -> tf.Tensor:
    """The same for the transpose of those centres."""
    matrix = tf.reshape(centers, [-1, centers.shape[-1]])
    products = tf.matmul(tf.nn.l2_normalize(embeddings, axis=-1), matrix, transpose_b=True) * _inverse_norms(matrix, 1)
    return tf.reduce_max(tf.reshape(products, [-1, centers.shape[0], matrix.shape[0] // centers.shape[0]]), axis=2)


@tf.custom_gradient
def _over_column_norms(rows: tf.Tensor, matrix: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, ...]]]:
    """The product with the normalised matrix, which for Google Landmarks has 0.7 GB.

    Dividing afterwards spares a copy of it, and the automatic gradient would make four more.
    """
    scales = _inverse_norms(matrix, 0)
    products = tf.matmul(rows, matrix) * scales
    across_columns = _compiled_across_columns if pays_to_fuse(matrix) else _across_columns

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        scaled = upstream * scales
        lengthening = tf.reduce_sum(scaled * products, axis=0) * scales
        return tf.matmul(scaled, matrix, transpose_b=True), across_columns(rows, scaled, matrix, lengthening)

    return products, gradients


def _inverse_norms(matrix: tf.Tensor, axis: int) -> tf.Tensor:
    """The op that needs no squared copy has no XLA kernel. XLA avoids the copy by itself."""
    if pays_to_fuse(matrix):
        return 1 / tf.maximum(tf.math.reduce_euclidean_norm(matrix, axis), 1e-6)
    return 1 / tf.maximum(tf.sqrt(tf.reduce_sum(tf.square(matrix), axis)), 1e-6)


def _across_columns(rows: tf.Tensor, upstream: tf.Tensor, matrix: tf.Tensor, lengthening: tf.Tensor) -> tf.Tensor:
    """A plain product's gradient, less the part that would only lengthen each column."""
    return tf.matmul(rows, upstream, transpose_a=True) - matrix * lengthening


_compiled_across_columns = tf.function(_across_columns, autograph=False, jit_compile=True)


def with_arcface_margin(class_cosines: tf.Tensor, labels: tf.Tensor, margin: float) -> tf.Tensor:
    """Widens the angle to each example's own class, unless that would take it past pi."""
    own_class = tf.one_hot(labels, class_cosines.shape[-1])
    cosine = tf.reduce_sum(class_cosines * own_class, axis=-1, keepdims=True)
    sine = tf.sqrt(tf.maximum(1 - tf.square(cosine), 1e-7))  # The floor keeps the gradient finite at 1 and -1.
    widened = cosine * math.cos(margin) - sine * math.sin(margin)
    return class_cosines + own_class * tf.where(cosine >= -math.cos(margin), widened - cosine, 0.0)
