"""RandAugment (Cubuk et al., 2020), with the 16 ops and the strengths of big_vision.

A single image runs only its chosen op. A batch cannot branch per image, so each image selects a look-up table and a
warp matrix, and the whole batch passes through one look-up and one warp.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ...base.calls import require
from ...base.errors import suggestion
from . import colour, masks, warps
from .op import Chance, Op, per_image, size_of

TABLE_OPS = ("autocontrast", "equalize", "invert", "posterize", "solarize", "solarize_add", "contrast", "brightness")
# Which entry of the matrix each changes, and by how much at magnitude 10.
_SLIDES = {"shear_x": (1, 0.3), "shear_y": (3, 0.3), "translate_x": (2, 100), "translate_y": (5, 100)}
WARP_OPS = ("rotate", *_SLIDES)
PIXEL_OPS = ("color", "sharpness", "cutout")
ALL_OPS = (*TABLE_OPS, *WARP_OPS, *PIXEL_OPS)
_QUIRKS = ("contrast", "solarize")
_GREY = 128
_IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


def randaug(num_layers: int = 2, magnitude: float = 10, ops: Sequence[str] = ALL_OPS, quirks: Sequence[str] = ()) -> Op:
    require(0 <= num_layers <= 10 and 0 <= magnitude <= 30, "num_layers must be from 0 to 10, and magnitude to 30")
    for name, given, known in (("ops", ops, ALL_OPS), ("quirks", quirks, _QUIRKS)):
        for each in given:
            require(each in known, f"'{each}' is unknown.{suggestion(each, known)} The {name} are {', '.join(known)}")
    require(len(ops) > 0, "ops must name at least one")
    layer = _Layer(tuple(ops), magnitude / 10, tuple(quirks))

    def apply(images: tf.Tensor, chance: Chance) -> tf.Tensor:
        for number in range(num_layers):
            images = layer(images, dataclasses.replace(chance, purpose=f"{chance.purpose}/{number}"))
        return images

    return Op(apply, needs_bytes=True, is_heavy=True)


@dataclasses.dataclass(frozen=True)
class _Layer:
    ops: tuple[str, ...]
    strength: float  # 1 at magnitude 10.
    quirks: tuple[str, ...]

    def __call__(self, images: tf.Tensor, chance: Chance) -> tf.Tensor:
        choices = chance.integers("op", len(self.ops))
        signs = tf.where(chance.happens("sign", 0.5), 1.0, -1.0)
        if images.shape[0] == 1:
            branches = [functools.partial(self._alone, name, images, signs, chance) for name in self.ops]
            return tf.switch_case(choices[0], branches)
        return self._together(choices, images, signs, chance)

    def _alone(self, name: str, images: tf.Tensor, signs: tf.Tensor, chance: Chance) -> tf.Tensor:
        if name in TABLE_OPS:
            return colour.look_up(images, self._table(name, images))
        if name in WARP_OPS:
            return warps.warp(images, self._matrices(name, images, signs), tf.constant(_GREY, tf.uint8))
        return self._pixels(name, images, chance)

    def _together(self, choices: tf.Tensor, images: tf.Tensor, signs: tf.Tensor, chance: Chance) -> tf.Tensor:
        def chosen(
            family: Sequence[str], make: Callable[[str], tf.Tensor], chooser: tf.Tensor, rest: tf.Tensor
        ) -> tf.Tensor:
            for number, name in enumerate(self.ops):
                if name in family:
                    rest = tf.where(chooser == number, make(name), rest)
            return rest

        tables = chosen(TABLE_OPS, lambda name: self._table(name, images), choices[:, None, None], colour.levels())
        matrices = chosen(
            WARP_OPS, lambda name: self._matrices(name, images, signs), choices[:, None], tf.constant([_IDENTITY])
        )
        changed = colour.look_up(warps.warp(images, matrices, tf.constant(_GREY, tf.uint8)), tables)
        return chosen(PIXEL_OPS, lambda name: self._pixels(name, images, chance), per_image(choices), changed)

    @property
    def _factor(self) -> float:
        return 0.1 + 1.8 * self.strength

    def _table(self, name: str, images: tf.Tensor) -> tf.Tensor:
        levels, threshold = colour.levels(), int(256 * self.strength)
        if "solarize" in self.quirks:
            threshold %= 256  # big_vision's overflows in uint8, and at magnitude 10 inverts the whole image.
        lost = 2 ** max(0, 8 - int(4 * self.strength))
        tables = {
            "autocontrast": lambda: colour.autocontrast_table(images),
            "equalize": lambda: colour.equalize_table(images),
            "invert": lambda: 255 - levels,
            "posterize": lambda: levels // lost * lost,
            "solarize": lambda: tf.where(levels < threshold, levels, 255 - levels),
            "solarize_add": lambda: tf.where(levels < 128, tf.minimum(levels + int(110 * self.strength), 255), levels),
            "contrast": lambda: colour.blend_table(self._contrast_grey(images), self._factor),
            "brightness": lambda: colour.blend_table(0.0, self._factor),
        }
        return tables[name]()

    def _contrast_grey(self, images: tf.Tensor) -> tf.Tensor:
        if "contrast" not in self.quirks:
            return colour.mean_grey(images)
        height, width = size_of(images)  # big_vision averages the histogram's counts rather than the pixels.
        return tf.cast(tf.minimum(height * width // 256, 255), tf.float32)

    def _matrices(self, name: str, images: tf.Tensor, signs: tf.Tensor) -> warps.Matrices:
        if name == "rotate":
            return warps.about_centre(images, signs * 30 * self.strength)
        entry, amount = _SLIDES[name]
        return _IDENTITY + signs[:, tf.newaxis] * tf.one_hot(entry, 6, float(amount * self.strength), 0.0)

    def _pixels(self, name: str, images: tf.Tensor, chance: Chance) -> tf.Tensor:
        if name == "cutout":
            return masks.cutout(2 * int(40 * self.strength)).apply(images, chance)
        return (colour.with_saturation if name == "color" else colour.with_sharpness)(images, self._factor)
