"""Ops by name."""

from collections.abc import Callable

from ...base.registry import Registry
from . import colour, masks, randaugment, sizing, values, warps
from .op import Claim, Op

_SIZING: tuple[Callable[..., Op], ...] = (
    *(sizing.decode, sizing.decode_jpeg_and_inception_crop, sizing.inception_crop, sizing.resize),
    *(sizing.resize_small, sizing.resize_long, sizing.random_crop, sizing.central_crop, sizing.pad_to_shape),
)
_MAKERS: tuple[Callable[..., Op | Claim], ...] = (
    *_SIZING,
    *(warps.flip_lr, warps.flip_ud, warps.rotate, warps.affine, warps.pad_and_crop),
    *(randaugment.randaug, colour.color_jitter, colour.grayscale, masks.gridmask, masks.cutout, masks.random_erasing),
    *(values.value_range, values.vgg_value_range, values.clip_value_range),
    *(values.onehot, values.keep, values.drop, values.copy),
)
SIZING_OPS = {make.__name__ for make in _SIZING}
OPS = Registry("op", {make.__name__: make for make in _MAKERS})
