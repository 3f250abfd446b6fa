"""Decoding, resizes and crops, with big_vision's names and arguments. They take images of any size, one at a time."""

from collections.abc import Callable

import tensorflow as tf

from ...base.calls import require
from ..images.decoding import decode_by_format, decode_image, decode_scaled_crop
from .op import Chance, Op, Size, pair

_METHODS = ("area", "bicubic", "bilinear", "gaussian", "lanczos3", "lanczos5", "mitchellcubic", "nearest")
_Window = tuple[tf.Tensor, tf.Tensor]  # Top and left; height and width.


def decode(channels: int = 3, precise: bool = False) -> Op:
    require(channels in (1, 3), "channels must be 1 or 3")
    return Op(lambda encoded, _: decode_image(encoded, channels, precise), single=True, decodes=True)


def decode_jpeg_and_inception_crop(
    size: Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    ratio_min: float = 0.75,
    ratio_max: float = 1.33,
    method: str = "bilinear",
    antialias: bool = False,
    coverage: float = 0,
    attempts: int = 100,
    fallback_fraction: float | None = None,
    scaled: bool = False,
) -> Op:
    """Decodes only the crop of a JPEG; other formats are decoded whole and then cropped."""
    require(size is not None or not scaled, "scaled needs a size")
    require(fallback_fraction is None or 0 < fallback_fraction <= 1, "fallback_fraction must be above 0 and at most 1")
    sample = _window_sampler(area_min, area_max, (ratio_min, ratio_max), coverage, attempts)
    finish = _fixed_resizer(size, method, antialias)

    def draw_window(shape: tf.Tensor, chance: Chance) -> _Window:
        window = sample(shape, chance)
        if fallback_fraction is None:
            return window
        is_whole = tf.reduce_all(window[1] == shape[:2])  # What the sampler gives when all attempts fail.
        return tf.cond(is_whole, lambda: _central_square(shape, fallback_fraction), lambda: window)

    def apply(encoded: tf.Tensor, chance: Chance) -> tf.Tensor:
        def from_jpeg(shape: tf.Tensor) -> tf.Tensor:
            window = tf.concat(draw_window(shape, chance), axis=0)
            if size and scaled:
                return decode_scaled_crop(encoded, window, pair(size))
            return tf.image.decode_and_crop_jpeg(encoded, window, channels=3)

        def from_whole(image: tf.Tensor) -> tf.Tensor:
            return _cut(image, draw_window(tf.shape(image), chance))

        return finish(decode_by_format(encoded, from_jpeg, from_whole))

    return Op(apply, single=True, decodes=True)


def inception_crop(
    size: Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    method: str = "bilinear",
    antialias: bool = False,
) -> Op:
    sample = _window_sampler(area_min, area_max, (0.75, 1.33), coverage=0, attempts=100)
    finish = _fixed_resizer(size, method, antialias)
    return Op(lambda image, chance: finish(_cut(image, sample(tf.shape(image), chance))), single=True)


def resize(size: Size, method: str = "bilinear", antialias: bool = False) -> Op:
    resizer = _fixed_resizer(size, method, antialias)
    return Op(lambda image, _: resizer(image), single=True)


def resize_small(smaller_size: int, method: str = "area", antialias: bool = False) -> Op:
    return _keeping_aspect(smaller_size, tf.reduce_min, method, antialias)


def resize_long(longer_size: int, method: str = "area", antialias: bool = True) -> Op:
    return _keeping_aspect(longer_size, tf.reduce_max, method, antialias)


def random_crop(crop_size: Size) -> Op:
    def corner(excess: tf.Tensor, chance: Chance) -> tf.Tensor:
        return tf.concat([chance.integers("top", excess[0] + 1), chance.integers("left", excess[1] + 1)], axis=0)

    return _fixed_crop(crop_size, corner)


def central_crop(crop_size: Size | None = None, fraction: float = 1) -> Op:
    """Without a size, a square of `fraction` of the shorter side."""
    require(0 < fraction <= 1, "fraction must be above 0 and at most 1")
    if crop_size is None:
        return Op(lambda image, _: _cut(image, _central_square(tf.shape(image), fraction)), single=True)
    require(fraction == 1, "give a size or a fraction, not both")
    return _fixed_crop(crop_size, lambda excess, _: excess // 2)


def pad_to_shape(size: Size, pad_value: float = 0, where: str = "after") -> Op:
    """As in big_vision, `size` may also hold the channels."""
    require(where in ("before", "both", "after"), 'where must be "before", "both" or "after"')
    sides = pair(size if isinstance(size, int) else size[:2])

    def apply(image: tf.Tensor, _: Chance) -> tf.Tensor:
        lack = sides - tf.shape(image)[:2]
        before = {"before": lack, "both": lack // 2, "after": lack * 0}[where]
        padding = tf.concat([tf.stack([before, lack - before], axis=1), [[0, 0]]], axis=0)
        padded = tf.pad(image, padding, constant_values=tf.cast(pad_value, image.dtype))
        return tf.ensure_shape(padded, [*sides, image.shape[-1]])

    return Op(apply, single=True)


def _cut(image: tf.Tensor, window: _Window) -> tf.Tensor:
    cut = tf.slice(image, tf.concat([window[0], [0]], axis=0), tf.concat([window[1], [-1]], axis=0))
    return tf.ensure_shape(cut, [None, None, image.shape[-1]])


def _central_square(shape: tf.Tensor, fraction: float) -> _Window:
    side = tf.maximum(1, tf.cast(tf.cast(tf.reduce_min(shape[:2]), tf.float32) * fraction, tf.int32))
    return (shape[:2] - side) // 2, tf.stack([side, side])


def _fixed_crop(size: Size, corner: Callable[[tf.Tensor, Chance], tf.Tensor]) -> Op:
    sides = pair(size)
    too_small = f"the image is smaller than the crop of {sides[0]} x {sides[1]}; put resize_small before it"

    def apply(image: tf.Tensor, chance: Chance) -> tf.Tensor:
        require(all(known is None or known >= side for known, side in zip(image.shape, sides, strict=False)), too_small)
        excess = tf.shape(image)[:2] - sides
        with tf.control_dependencies([tf.Assert(tf.reduce_min(excess) >= 0, [too_small])]):
            crop = _cut(image, (corner(excess, chance), tf.constant(sides)))
        return tf.ensure_shape(crop, [*sides, image.shape[-1]])

    return Op(apply, single=True)


def _keeping_aspect(size: int, side_of: Callable[[tf.Tensor], tf.Tensor], method: str, antialias: bool) -> Op:
    pair(size)
    resizer = _resizer(method, antialias)

    def apply(image: tf.Tensor, _: Chance) -> tf.Tensor:
        sides = tf.cast(tf.shape(image)[:2], tf.float32)
        return resizer(image, tf.maximum(1, tf.cast(tf.round(sides * (size / side_of(sides))), tf.int32)))

    return Op(apply, single=True)


def _fixed_resizer(size: Size | None, method: str, antialias: bool) -> Callable[[tf.Tensor], tf.Tensor]:
    resizer, sides = _resizer(method, antialias), None if size is None else pair(size)
    return lambda image: resizer(image, sides) if sides else image


def _resizer(method: str, antialias: bool) -> Callable[[tf.Tensor, tf.Tensor | tuple[int, ...]], tf.Tensor]:
    """Keeps the image's type, so uint8 values are truncated, as in big_vision."""
    require(method in _METHODS, f"method must be one of {', '.join(_METHODS)}")
    return lambda image, sides: tf.saturate_cast(tf.image.resize(image, sides, method, False, antialias), image.dtype)


def _window_sampler(
    area_min: float, area_max: float, ratios: tuple[float, float], coverage: float, attempts: int
) -> Callable[[tf.Tensor, Chance], _Window]:
    require(0 < area_min <= area_max <= 100, "areas are percentages, with 0 < area_min <= area_max <= 100")
    require(area_max > 1, "areas are percentages, so 100 is the whole image")
    require(0 < ratios[0] <= ratios[1], "ratios must be above 0 and go from low to high")
    require(0 <= coverage <= 1 and attempts > 0, "coverage must be from 0 to 1, and attempts above 0")

    def draw(shape: tf.Tensor, chance: Chance) -> _Window:
        begin, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
            shape,
            tf.zeros([0, 0, 4]),
            chance.host_seed("window"),
            min_object_covered=float(coverage),
            aspect_ratio_range=ratios,
            area_range=(area_min / 100, area_max / 100),
            max_attempts=attempts,
            use_image_if_no_bounding_boxes=True,
        )
        return begin[:2], extent[:2]

    return draw
