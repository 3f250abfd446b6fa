"""Flips, shifts and affine warps. A warp is one gather, with a matrix per image."""

import math
from typing import TypeAlias

import tensorflow as tf

from ...base.calls import require
from .op import GREY, Chance, Fill, Op, Span, filler, per_image, rounded_like, size_of, sometimes, span

# Six values per image, as in Pillow: the output pixel centred on (x, y) comes from (ax + by + c, dx + ey + f).
Matrices: TypeAlias = tf.Tensor


def flip_lr() -> Op:
    return _flip(axis=2)


def flip_ud() -> Op:
    return _flip(axis=1)


def rotate(degrees: Span, method: str = "bilinear", fill: Fill = GREY, probability: float = 1) -> Op:
    return affine(degrees, method=method, fill=fill, probability=probability)


def affine(
    degrees: Span = 0,
    translate: float = 0,
    scale: Span = (1, 1),
    shear: Span = 0,
    method: str = "bilinear",
    fill: Fill = GREY,
    probability: float = 1,
) -> Op:
    """About the centre. Angles are in degrees, anticlockwise; `translate` is a share of each side."""
    angles, shears = span(degrees, "degrees", around_zero=True), span(shear, "shear", around_zero=True)
    zooms = span(scale, "scale")
    require(zooms[0] > 0, "scale must be a pair above 0, such as (0.8, 1.2)")
    require(0 <= translate <= 1 and max(map(abs, shears)) < 90, "translate must be from 0 to 1, and shear below 90")
    require(method in ("nearest", "bilinear"), 'method must be "nearest" or "bilinear"')
    fill_values = filler(fill)

    def apply(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        angle, slant, zoom = (
            chance.uniform(name, low=low, high=high)
            for name, (low, high) in (("angle", angles), ("shear", shears), ("scale", zooms))
        )
        shift = chance.uniform("shift", 2, low=-translate, high=translate)
        matrices = about_centre(images, angle, tf.tan(slant * (math.pi / 180)), zoom, shift)
        return warp(images, matrices, fill_values(images, chance), method)

    return sometimes(probability, Op(apply, is_heavy=True))


def pad_and_crop(padding: int, mode: str = "constant", fill: Fill = 0) -> Op:
    """Pads each side and takes a random crop of the old size, as is usual for CIFAR."""
    require(padding > 0, "padding must be above 0")
    require(mode in ("constant", "reflect"), 'mode must be "constant" or "reflect"')
    fill_values = filler(fill)

    def apply(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        height, width = size_of(images)
        require(
            mode == "constant" or all(padding < (side or math.inf) for side in images.shape[1:3]), "too much padding"
        )
        rows, columns = (
            tf.range(side) + (chance.integers(name, 2 * padding + 1) - padding)[:, tf.newaxis]
            for name, side in (("down", height), ("right", width))
        )
        rows, columns = rows[:, :, tf.newaxis], columns[:, tf.newaxis]
        if mode == "reflect":
            return _pixels_at(
                images, height - 1 - abs(height - 1 - abs(rows)), width - 1 - abs(width - 1 - abs(columns))
            )
        return _where_inside(images, rows, columns, _pixels_at(images, rows, columns), fill_values(images, chance))

    return Op(apply)


def about_centre(
    images: tf.Tensor,
    degrees: tf.Tensor,
    shear: tf.Tensor | float = 0.0,
    zoom: tf.Tensor | float = 1.0,
    shift: tf.Tensor | None = None,
) -> Matrices:
    """Shears along x, zooms, turns anticlockwise, and shifts by shares of the width and height."""
    height, width = (tf.cast(side, tf.float32) for side in size_of(images))
    cos, sin = (function(degrees * (math.pi / 180)) / zoom for function in (tf.cos, tf.sin))
    a, b, d, e = cos + shear * sin, shear * cos - sin, sin, cos
    x, y = (0.5, 0.5) if shift is None else tf.unstack(0.5 + shift, axis=1)
    c, f = width / 2 - a * x * width - b * y * height, height / 2 - d * x * width - e * y * height
    return tf.stack([a, b, c, d, e, f], axis=1)


def warp(images: tf.Tensor, matrices: Matrices, fill: tf.Tensor, method: str = "nearest") -> tf.Tensor:
    a, b, c, d, e, f = tf.unstack(matrices[:, :, tf.newaxis, tf.newaxis], axis=1)
    y, x = pixel_centres(images)
    # The epsilon rounds a point that falls between two pixels in the same way on every device.
    source_x, source_y = a * x + (b * y + c + 2**-10), d * x + (e * y + f + 2**-10)
    rows, columns = tf.cast(tf.floor(source_y), tf.int32), tf.cast(tf.floor(source_x), tf.int32)
    sampled = _pixels_at(images, rows, columns) if method == "nearest" else _bilinear(images, source_y, source_x)
    return _where_inside(images, rows, columns, sampled, fill)


def pixel_centres(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A column of y and a row of x."""
    y, x = (tf.cast(tf.range(side), tf.float32) + 0.5 for side in size_of(images))
    return y[:, tf.newaxis], x


def _flip(axis: int) -> Op:
    def apply(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        flips = chance.happens("flips", 0.5)
        if images.shape[0] == 1:
            return tf.cond(flips[0], lambda: tf.reverse(images[0], [axis - 1])[tf.newaxis], lambda: images)
        return tf.where(per_image(flips), tf.reverse(images, [axis]), images)

    return Op(apply)


def _bilinear(images: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    top, left = tf.floor(y - 0.5), tf.floor(x - 0.5)
    down, right = (y - 0.5 - top)[..., tf.newaxis], (x - 0.5 - left)[..., tf.newaxis]

    def along_row(row: tf.Tensor) -> tf.Tensor:
        near, far = (
            tf.cast(_pixels_at(images, tf.cast(row, tf.int32), tf.cast(column, tf.int32)), tf.float32)
            for column in (left, left + 1)
        )
        return near + (far - near) * right

    upper = along_row(top)
    return rounded_like(upper + (along_row(top + 1) - upper) * down, images)


def _pixels_at(images: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Places outside the image give its nearest pixel."""
    height, width = size_of(images)
    first_rows = tf.range(tf.shape(images)[0])[:, tf.newaxis, tf.newaxis] * height
    places = (first_rows + tf.clip_by_value(rows, 0, height - 1)) * width + tf.clip_by_value(columns, 0, width - 1)
    return tf.ensure_shape(tf.gather(tf.reshape(images, [-1, images.shape[-1]]), places), images.shape)


def _where_inside(
    images: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor, found: tf.Tensor, fill: tf.Tensor
) -> tf.Tensor:
    height, width = size_of(images)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return tf.where(inside[..., tf.newaxis], found, fill)
