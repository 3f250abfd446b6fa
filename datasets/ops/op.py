"""What all ops have in common: their type, their random numbers, and what they fill hidden pixels with."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from ...base import randomness
from ...base.calls import require

_LARGEST_SIDE = 16_384

Size = int | Sequence[int]
Span = float | Sequence[float]
Fill = float | str
GREY, NOISE = "grey", "noise"
_NOISE_LEVELS = 64  # Of uint8, per standard deviation.


@dataclasses.dataclass(frozen=True)
class Chance:
    """The randomness of one op for a batch. Each draw has a name, and one row per image that no other image affects."""

    seeds: tf.Tensor
    purpose: str  # The name of the op's random stream.

    def uniform(self, name: str, *shape: int | tf.Tensor, low: float = 0, high: float = 1) -> tf.Tensor:
        return low + (high - low) * randomness.uniform_each(self.seeds, f"{self.purpose}/{name}", shape)

    def integers(self, name: str, below: int | tf.Tensor) -> tf.Tensor:
        """From 0 up to but not including `below`."""
        return tf.minimum(tf.cast(self.uniform(name) * tf.cast(below, tf.float32), tf.int32), below - 1)

    def normal(self, name: str, *shape: int | tf.Tensor) -> tf.Tensor:
        radius = tf.sqrt(-2 * tf.math.log(1 - self.uniform(f"{name}/radius", *shape)))
        return radius * tf.cos(self.uniform(f"{name}/angle", *shape, high=2 * math.pi))

    def happens(self, name: str, probability: float) -> tf.Tensor:
        return self.uniform(name) < probability

    def host_seed(self, name: str) -> tf.Tensor:
        """The first image's seed for TensorFlow's own stateless ops, which differ on other devices."""
        return tf.bitcast(randomness.integers(self.seeds[0], f"{self.purpose}/{name}", [2]), tf.int32)


@dataclasses.dataclass(frozen=True)
class Op:
    """`apply` maps a batch `[images, height, width, channels]` to another. It must keep no state."""

    apply: Callable[[tf.Tensor, Chance], tf.Tensor]
    single: bool = False  # It takes one image of any size, with no batch dimension, and so stays on the host.
    decodes: bool = False
    needs_bytes: bool = False  # It works on uint8, so it must come before normalising.
    normalises: bool = False
    is_heavy: bool = False  # Worth compiling with XLA even in the input pipeline.


@dataclasses.dataclass(frozen=True)
class Claim:
    """An op of big_vision's on labels or keys. evenstep does that work itself, and only checks what the op says."""

    classes: int | None = None
    label_key: str | None = None


def sometimes(probability: float, op: Op) -> Op:
    """The op for that share of the images. The others stay as they are."""
    require(0 <= probability <= 1, "probability must be from 0 to 1")

    def apply(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        return tf.where(per_image(chance.happens("applies", probability)), op.apply(images, chance), images)

    return op if probability == 1 else dataclasses.replace(op, apply=apply)


def pair(size: Size) -> tuple[int, ...]:
    sides = (size, size) if isinstance(size, int) else tuple(size)
    require(len(sides) == 2 and min(sides) > 0, "a size must be a whole number above 0, or two of them")
    require(max(sides) <= _LARGEST_SIDE, f"a size must be at most {_LARGEST_SIDE:,}")
    return sides


def span(value: Span, name: str, around_zero: bool = False) -> tuple[float, ...]:
    """Low and high. One number means from 0 to it or, `around_zero`, from its negative."""
    ends = (-value if around_zero else 0, value) if isinstance(value, int | float) else tuple(value)
    require(len(ends) == 2 and ends[0] <= ends[1], f"{name} must be a number from 0 up, or a pair of low and high")
    return ends


def size_of(images: tf.Tensor) -> tuple[int | tf.Tensor, int | tf.Tensor]:
    """Height and width, as plain numbers where they are known."""
    return tuple(images.shape[axis] or tf.shape(images)[axis] for axis in (-3, -2))


def per_image(values: tf.Tensor | float) -> tf.Tensor:
    """Shapes one value per image, or one for all, to broadcast against a batch."""
    return tf.reshape(values, [-1, 1, 1, 1])


def rounded_like(values: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    return values if images.dtype.is_floating else tf.cast(tf.clip_by_value(values + 0.5, 0, 255), tf.uint8)


Filler = Callable[[tf.Tensor, Chance], tf.Tensor]


def filler(fill: Fill) -> Filler:
    """A number is in the units that the images have at that point. Grey is 128 before normalising, and 0 after."""
    require(not isinstance(fill, str) or fill in (GREY, NOISE), f'fill must be a number, "{GREY}" or "{NOISE}"')

    def values_for(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        is_bytes = not images.dtype.is_floating
        if fill == NOISE:
            noise = chance.normal("noise", *size_of(images), images.shape[-1])
            return rounded_like(128 + _NOISE_LEVELS * noise, images) if is_bytes else noise
        value = 128 * is_bytes if isinstance(fill, str) else fill
        require(not is_bytes or value in range(256), "before normalising, fill must be a whole number from 0 to 255")
        return tf.cast(value, images.dtype)

    return values_for
