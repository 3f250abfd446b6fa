"""3 x 3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016), as a gather and matrix products.

A tile of 4 x 4 outputs takes 36 multiplications a pair of channels, rather than 144. cuDNN does this by itself, but
oneDNN does not on x86.
"""

import functools
import math

import numpy as np
import tensorflow as tf
from tf_keras import layers

from .tuning import may_tune

_TILE = 4
_PADDED = _TILE + 2
# Where the polynomials are evaluated, beside infinity. The usual 1 and 2 would round several times worse.
_POINTS = (0, 0.7, -0.7, 1.5, -1.5)
_LEAST_TILES = 16  # Fewer do not pay for transforming the kernel.
_LEAST_WIDTH = 56  # With fewer channels, the transforms cost more than they save.


class Conv(layers.Conv2D):
    """Keras's Conv2D, computed by Winograd's method for the shapes where that is faster."""

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        is_plain = (self.kernel_size, self.strides, self.padding) == ((3, 3), (1, 1), "same")
        if is_plain and may_tune(inputs) and pays(inputs.shape, self.filters):
            return convolve(inputs, kernel)
        return super().convolution_op(inputs, kernel)


def pays(shape: tf.TensorShape, filters: int) -> bool:
    count, height, width, channels = shape
    tiles = math.ceil(height / _TILE) * math.ceil(width / _TILE)
    waste = tiles * _TILE**2 / (height * width)
    return count * tiles >= _LEAST_TILES and waste <= 2 and min(channels, filters) >= _LEAST_WIDTH * waste**2


def convolve(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Equals `tf.nn.conv2d(images, kernel, 1, "SAME")` up to rounding. All shapes must be known."""
    count, height, width, channels = images.shape
    rows, columns, filters = math.ceil(height / _TILE), math.ceil(width / _TILE), kernel.shape[-1]
    of_inputs, of_kernel, of_products = _transforms()
    inputs = tf.reshape(of_inputs @ _overlapping_tiles(images, rows, columns), [_PADDED**2, -1, channels])
    weights = tf.reshape(of_kernel @ tf.reshape(kernel, [9, -1]), [_PADDED**2, channels, filters])
    tiles = of_products @ tf.reshape(inputs @ weights, [_PADDED**2, -1])
    in_place = tf.transpose(tf.reshape(tiles, [_TILE, _TILE, -1, columns, filters]), [2, 0, 3, 1, 4])
    outputs = tf.reshape(in_place, [count, rows * _TILE, columns * _TILE, filters])
    return outputs if outputs.shape[1:3] == (height, width) else outputs[:, :height, :width]


@functools.cache
def _transforms() -> tuple[np.ndarray, ...]:
    """Toom-Cook's matrices for one dimension, each multiplied with itself for two."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    matrices = (np.linalg.inv(evaluation(_PADDED)).T, evaluation(3), evaluation(_TILE).T)
    return tuple(np.kron(each, each).astype(np.float32) for each in matrices)


def _overlapping_tiles(images: tf.Tensor, rows: int, columns: int) -> tf.Tensor:
    """A row for each place in a padded tile, holding that pixel of every tile."""
    count, height, width, channels = images.shape
    padded = tf.pad(images, [[0, 0], [1, rows * _TILE + 1 - height], [1, columns * _TILE + 1 - width], [0, 0]])
    down, across, image, row, column = np.ix_(*map(range, (_PADDED, _PADDED, count, rows, columns)))
    places = (image * padded.shape[1] + row * _TILE + down) * padded.shape[2] + column * _TILE + across
    pixels = tf.gather(tf.reshape(padded, [-1, channels]), places.ravel().astype(np.int32))
    return tf.reshape(pixels, [_PADDED**2, -1])
