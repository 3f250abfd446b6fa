"""Colour changes on batches of uint8 images, in Pillow's arithmetic.

Most are a table of 256 values for each image and channel, so a batch can mix them and still be looked up once.
"""

from typing import TypeAlias

import tensorflow as tf

from ...base.calls import require
from ..images.decoding import luminance
from .op import Chance, Op, per_image, rounded_like, sometimes

Factor: TypeAlias = tf.Tensor | float  # One per image, or one for all.


def look_up(images: tf.Tensor, tables: tf.Tensor) -> tf.Tensor:
    """`tables` broadcasts to `[images, channels, 256]`."""
    count, channels = tf.shape(images)[0], images.shape[-1]
    flat = tf.reshape(tf.broadcast_to(tf.cast(tables, tf.uint8), [count, channels, 256]), [-1])
    return tf.ensure_shape(tf.gather(flat, _table_places(images)), images.shape)


def levels() -> tf.Tensor:
    return tf.range(256)


def autocontrast_table(images: tf.Tensor) -> tf.Tensor:
    low, high = (tf.cast(end(images, [1, 2]), tf.int32)[..., tf.newaxis] for end in (tf.reduce_min, tf.reduce_max))
    stretched = (levels() - low) * 255 // tf.maximum(high - low, 1)
    return tf.where(high > low, tf.clip_by_value(stretched, 0, 255), levels())


def equalize_table(images: tf.Tensor) -> tf.Tensor:
    counts = _histograms(images)
    below = tf.cumsum(counts, axis=-1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, below, 0), axis=-1, keepdims=True) // 255
    return tf.where(step > 0, tf.minimum((below + step // 2) // tf.maximum(step, 1), 255), levels())


def blend_table(grey: tf.Tensor | float, factor: float) -> tf.Tensor:
    """Moves each level away from `grey`, or towards it if the factor is below 1."""
    return tf.cast(_blend(tf.reshape(grey, [-1, 1, 1]), levels(), factor), tf.int32)


def mean_grey(images: tf.Tensor) -> tf.Tensor:
    # Summing rows as integers first keeps the mean the same on every device.
    row_sums = tf.reduce_sum(tf.cast(_grey(images), tf.int32), axis=[2, 3])
    height, width = tf.shape(images)[1], tf.shape(images)[2]
    total = tf.reduce_sum(row_sums // width, axis=1) + tf.reduce_sum(row_sums % width, axis=1) // width
    return tf.cast((2 * total + height) // (2 * height), tf.float32)


def with_saturation(images: tf.Tensor, factor: Factor) -> tf.Tensor:
    return _blend(_grey(images), images, per_image(factor))


def with_sharpness(images: tf.Tensor, factor: Factor) -> tf.Tensor:
    """Blends with a blur that has weight 5 in the middle and 1 around it. The border stays."""
    values = tf.cast(images, tf.float32)
    padded = tf.pad(values, [[0, 0], [1, 1], [1, 1], [0, 0]])
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    blurred = tf.floor((rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:] + 4 * values) * (1 / 13) + 0.5)
    y, x = (tf.range(tf.shape(images)[axis]) for axis in (1, 2))
    inside = ((y > 0) & (y < tf.size(y) - 1))[:, tf.newaxis] & (x > 0) & (x < tf.size(x) - 1)
    return _blend(tf.where(inside[..., tf.newaxis], blurred, values), images, per_image(factor))


def with_hue_turned(images: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
    """Keeps HSV's saturation and value."""
    values = tf.cast(images, tf.float32)
    red, green, blue = tf.split(values, 3, axis=-1)
    high = tf.maximum(tf.maximum(red, green), blue)
    spread = high - tf.minimum(tf.minimum(red, green), blue)
    sixths = tf.where(
        high == red, green - blue, tf.where(high == green, blue - red + 2 * spread, red - green + 4 * spread)
    )
    place = (sixths / tf.maximum(spread, 1) + 6 * per_image(turns) + [5, 3, 1]) % 6
    return rounded_like(high - spread * tf.clip_by_value(tf.minimum(place, 4 - place), 0, 1), images)


def color_jitter(
    brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0, probability: float = 1
) -> Op:
    """Each of the first three draws a factor within that much of 1; `hue` is a share of the colour wheel."""
    require(min(brightness, contrast, saturation, hue) >= 0 and hue <= 0.5, "amounts start at 0, and hue ends at 0.5")
    require(any((brightness, contrast, saturation, hue)), "give at least one amount, or it does nothing")

    def apply(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        def factor(name: str, amount: float) -> tf.Tensor:
            return per_image(chance.uniform(name, low=max(0, 1 - amount), high=1 + amount))

        changed = _blend(0.0, images, factor("brightness", brightness)) if brightness else images
        if contrast:
            changed = _blend(per_image(mean_grey(changed)), changed, factor("contrast", contrast))
        if saturation:
            changed = with_saturation(changed, factor("saturation", saturation))
        if hue and images.shape[-1] == 3:
            changed = with_hue_turned(changed, chance.uniform("hue", low=-hue, high=hue))
        return changed

    return sometimes(probability, Op(apply, needs_bytes=True, is_heavy=True))


def grayscale(probability: float = 1) -> Op:
    """Keeps the number of channels."""
    to_grey = Op(lambda images, _: tf.concat([_grey(images)] * images.shape[-1], axis=-1), needs_bytes=True)
    return sometimes(probability, to_grey)


def _grey(images: tf.Tensor) -> tf.Tensor:
    return luminance(images) if images.shape[-1] == 3 else images


def _blend(base: tf.Tensor | float, images: tf.Tensor, factor: Factor) -> tf.Tensor:
    base = tf.cast(base, tf.float32)
    blended = base + tf.cast(factor, tf.float32) * (tf.cast(images, tf.float32) - base)
    # The epsilon keeps a whole number from being truncated to the one below on some devices and not on others.
    return tf.cast(tf.clip_by_value(blended + 2**-10, 0, 255), tf.uint8)


def _table_places(images: tf.Tensor) -> tf.Tensor:
    """Where each value lies in the flattened tables of all images and channels."""
    channels = images.shape[-1]
    firsts = per_image(tf.range(tf.shape(images)[0])) * channels + tf.range(channels)
    return firsts * 256 + tf.cast(images, tf.int32)


def _histograms(images: tf.Tensor) -> tf.Tensor:
    places, count = _table_places(images), tf.shape(images)[0] * images.shape[-1] * 256
    return tf.reshape(tf.math.unsorted_segment_sum(tf.ones_like(places), places, count), [-1, images.shape[-1], 256])
