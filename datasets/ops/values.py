"""Ops that normalise pixel values, and big_vision's ops on labels and keys."""

from collections.abc import Sequence

import tensorflow as tf

from ...base.calls import require
from .op import Chance, Claim, Op


def value_range(
    vmin: float = -1, vmax: float = 1, in_min: float = 0, in_max: float = 255, clip_values: bool = False
) -> Op:
    require(vmin < vmax and in_min < in_max, "each range must go from low to high")

    def apply(images: tf.Tensor, _: Chance) -> tf.Tensor:
        scaled = (tf.cast(images, tf.float32) - in_min) * ((vmax - vmin) / (in_max - in_min)) + vmin
        return tf.clip_by_value(scaled, vmin, vmax) if clip_values else scaled

    return Op(apply, needs_bytes=in_max - in_min > 100, normalises=True)


def vgg_value_range(
    mean: Sequence[float] = (0.485 * 255, 0.456 * 255, 0.406 * 255),
    std: Sequence[float] = (0.229 * 255, 0.224 * 255, 0.225 * 255),
) -> Op:
    require(len(mean) == len(std) > 0 and min(std) > 0, "mean and std need a value per channel, with std above 0")
    require(max(std) >= 1, "mean and std are on the scale of 0 to 255, so multiply those of PyTorch by 255")

    def apply(images: tf.Tensor, _: Chance) -> tf.Tensor:
        require(images.shape[-1] == len(mean), f"it has {len(mean)} means for {images.shape[-1]} channels")
        return (tf.cast(images, tf.float32) - list(map(float, mean))) * [1 / each for each in std]

    return Op(apply, needs_bytes=True, normalises=True)


def clip_value_range() -> Op:
    mean, std = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    return vgg_value_range([255 * each for each in mean], [255 * each for each in std])


def onehot(
    depth: int, key: str = "labels", key_result: str | None = None, multi: bool = True, on: float = 1, off: float = 0
) -> Claim:
    require((on, off) == (1, 0), "on and off must stay 1 and 0; use --label_smoothing")
    return Claim(classes=depth, label_key=key)


def keep(*keys: str) -> Claim:
    require("image" in keys, 'it must keep "image"')
    return Claim()


def drop(*keys: str) -> Claim:
    require("image" not in keys, 'it must not drop "image"')
    return Claim()


def copy(inkey: str, outkey: str) -> Claim:
    require(outkey != "image", "choose the image with --image_key")
    return Claim(label_key=inkey if outkey in ("label", "labels") else None)
