"""Ops that hide parts of an image. Each masks the whole pixel grid, so no tensor's shape is random."""

import math

import tensorflow as tf

from ...base.calls import require
from .op import GREY, NOISE, Chance, Fill, Op, Span, filler, per_image, size_of, sometimes, span
from .warps import pixel_centres

_ERASING_ATTEMPTS = 10


def gridmask(ratio: Span = (0, 0.5), rotation: Span = 54, fill: Fill = 0, probability: float = 1) -> Op:
    """A turned grid of square holes (Chen et al., 2020). `ratio` is a hole's side over the grid's period."""
    ratios, angles = span(ratio, "ratio"), span(rotation, "rotation", around_zero=True)
    require(ratios[0] >= 0 and ratios[1] <= 1, "ratio must lie from 0 to 1")
    require(0 <= probability <= 1, "probability must be from 0 to 1")
    fill_values = filler(fill)

    def apply(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        draws = tf.unstack(chance.uniform("grid", 6)[..., tf.newaxis, tf.newaxis], axis=1)
        size, hole, turn, shift_along, shift_across, applies = draws
        height, width = (tf.cast(side, tf.float32) for side in size_of(images))
        shortest, longest = tf.minimum(0.5 * height, 0.3 * width), tf.maximum(0.5 * height, 0.3 * width) + 1
        period = shortest + size * (longest - shortest)
        angle = (angles[0] + turn * (angles[1] - angles[0])) * (math.pi / 180)
        cos, sin = tf.cos(angle) / period, tf.sin(angle) / period
        side = tf.where(applies < probability, ratios[0] + hole * (ratios[1] - ratios[0]), 0.0)
        y, x = pixel_centres(images)
        along, across = cos * x + (shift_along - sin * y), sin * x + (shift_across + cos * y)
        hidden = tf.maximum(along - tf.floor(along), across - tf.floor(across)) < side
        return tf.where(hidden[..., tf.newaxis], fill_values(images, chance), images)

    return Op(apply, is_heavy=True)


def cutout(size: int, fill: Fill = GREY, probability: float = 1) -> Op:
    """A square around a random pixel, clipped at the border (DeVries and Taylor, 2017)."""
    require(size >= 0, "size must be 0 or more")
    fill_values = filler(fill)

    def apply(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        return tf.where(box_anywhere(images, chance, size, size), fill_values(images, chance), images)

    return sometimes(probability, Op(apply))


def random_erasing(probability: float = 0.25, area: Span = (2, 33), ratio: Span = (0.3, 3.3), fill: Fill = NOISE) -> Op:
    """A rectangle wholly inside the image (Zhong et al., 2020), with its area in percent."""
    areas, ratios = span(area, "area"), span(ratio, "ratio")
    require(areas[0] >= 0 and 1 < areas[1] <= 100, "area is in percent, such as (2, 33)")
    require(ratios[0] > 0, "ratio must be a pair above 0")
    fill_values = filler(fill)

    def apply(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        height, width = size_of(images)
        share = chance.uniform("area", _ERASING_ATTEMPTS, low=areas[0] / 100, high=areas[1] / 100)
        aspect = tf.exp(chance.uniform("ratio", _ERASING_ATTEMPTS, low=math.log(ratios[0]), high=math.log(ratios[1])))
        pixels = share * tf.cast(height * width, tf.float32)
        heights, widths = (tf.cast(tf.sqrt(each) + 0.5, tf.int32) for each in (pixels * aspect, pixels / aspect))
        fits = tf.cast((heights <= height) & (widths <= width), tf.int32)
        is_first_fit = fits * tf.cast(tf.cumsum(fits, axis=1) == 1, tf.int32)
        tall, wide = (tf.reduce_sum(sides * is_first_fit, axis=1) for sides in (heights, widths))
        top, left = chance.integers("top", height - tall + 1), chance.integers("left", width - wide + 1)
        return tf.where(_box(images, top, left, tall, wide), fill_values(images, chance), images)

    return sometimes(probability, Op(apply, is_heavy=True))


def box_anywhere(images: tf.Tensor, chance: Chance, tall: tf.Tensor | int, wide: tf.Tensor | int) -> tf.Tensor:
    """True in a box around a random pixel of each image."""
    height, width = size_of(images)
    top, left = chance.integers("row", height) - tall // 2, chance.integers("column", width) - wide // 2
    return _box(images, top, left, tall, wide)


def _box(images: tf.Tensor, top: tf.Tensor, left: tf.Tensor, tall: tf.Tensor | int, wide: tf.Tensor | int) -> tf.Tensor:
    height, width = size_of(images)
    rows = tf.range(height)[:, tf.newaxis, tf.newaxis] - per_image(top)
    columns = tf.range(width)[:, tf.newaxis] - per_image(left)
    return ((rows >= 0) & (rows < per_image(tall))) & ((columns >= 0) & (columns < per_image(wide)))
