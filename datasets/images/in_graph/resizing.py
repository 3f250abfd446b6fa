"""Resizes photos as Pillow's bicubic filter does, step for step, and only with ops that ONNX has too.

TensorFlow's own bicubic resize is not close enough for a model that attends to fine texture.
"""

import tensorflow as tf

REDUCING_GAP = 3  # Pillow first averages blocks of pixels, as long as this much shrinking is left for the filter.


def resized_like_pillow(photos: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """Takes and gives a batch of uint8 RGB photos of one size. `wanted` is the height and width, in float64."""
    sides = tf.cast(tf.shape(photos)[1:3], tf.float64)
    block = tf.maximum(tf.cast(sides / wanted / REDUCING_GAP, tf.int32), 1)
    extents, wanted = tf.cast(sides / tf.cast(block, tf.float64), tf.float32), tf.cast(wanted, tf.float32)
    planes = tf.transpose(_block_means(photos, block), [0, 3, 1, 2])

    def in_order(first: int, second: int) -> tf.Tensor:
        halfway = _along(first, planes, extents[first], wanted[first])
        return _along(second, halfway, extents[second], wanted[second])

    # Pillow rounds after each pass, so their order matters. It starts with the height where that saves much work.
    excess = tf.cast(tf.shape(planes)[2:], tf.float32) - wanted
    resized = tf.cond(excess[0] > tf.maximum(2 * excess[1], 0), lambda: in_order(0, 1), lambda: in_order(1, 0))
    return tf.cast(tf.transpose(resized, [0, 2, 3, 1]), tf.uint8)


def _block_means(photos: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
    """The blocks at the bottom and on the right may be smaller."""
    count, sides = tf.shape(photos)[0], tf.shape(photos)[1:3]
    cells = (sides + block - 1) // block
    lack = cells * block - sides
    padded = tf.cast(tf.pad(photos, [[0, 0], [0, lack[0]], [0, lack[1]], [0, 0]]), tf.float32)
    bands = tf.reduce_sum(tf.reshape(padded, [count, cells[0], block[0], -1]), axis=2)
    sums = tf.reduce_sum(tf.reshape(bands, [count, cells[0], cells[1], block[1], 3]), axis=3)
    heights, widths = (tf.minimum(sides[axis] - tf.range(cells[axis]) * block[axis], block[axis]) for axis in (0, 1))
    areas = tf.reshape(heights, [-1, 1, 1]) * tf.reshape(widths, [-1, 1])
    # Pillow multiplies by a reciprocal of 24 bits. Unless that is exact, a whole quotient falls just short.
    rounding = areas // 2 - tf.minimum(2**24 % areas, 1)
    return tf.maximum(tf.floor((sums + tf.cast(rounding, tf.float32)) / tf.cast(areas, tf.float32)), 0)


def _along(axis: int, planes: tf.Tensor, extent: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """Keys's cubic filter, widened when shrinking. `extent` is the side's length, whose last cell may be partial."""
    step = extent / wanted
    old, new = (tf.range(count) + 0.5 for count in (tf.cast(tf.shape(planes)[2 + axis], tf.float32), wanted))
    d = tf.minimum(tf.abs(tf.reshape(old, [-1, 1]) - new * step) / tf.maximum(step, 1.0), 2.0)
    weights = tf.where(d <= 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    weights /= tf.reduce_sum(weights, axis=0)
    return tf.clip_by_value(tf.floor((planes @ weights if axis else tf.transpose(weights) @ planes) + 0.5), 0, 255)
