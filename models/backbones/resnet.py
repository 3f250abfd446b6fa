"""ResNets (He et al., 2016). Attribute names are those of the DELF trainer's checkpoints, in every variant."""

import dataclasses
import functools
import string
from collections.abc import Callable, Sequence

import tensorflow as tf
from tf_keras import initializers, layers

from ...base.calls import require
from ..cpu_kernels.winograd import Conv
from .backbone import Backbone, FeatureMaps
from .drop_path import KEEP_ALL, DropPath

DEPTHS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_WIDTHS = (64, 128, 256, 512)


@dataclasses.dataclass(frozen=True)
class Style:
    is_caffe: bool  # Biased convolutions, the stride on a unit's first, and a projection in each stage's first unit.
    pads_evenly: bool  # As in PyTorch. TensorFlow's "same" pads less before than after, and DELF's pooling not at all.
    epsilon: float
    momentum: float
    zero_last_norm: bool = False

    def conv(self, width: int, size: int, stride: int, name: str) -> layers.Layer:
        initializer = "glorot_uniform" if self.is_caffe else initializers.VarianceScaling(2.0, "fan_out")
        options = {"use_bias": self.is_caffe, "kernel_initializer": initializer, "name": name}
        if self.pads_evenly and stride > 1 and size > 1:
            return _EvenlyPaddedConv(width, size, stride, **options)
        return Conv(width, size, stride, padding="same", **options)

    def norm(self, name: str, is_last: bool = False) -> layers.Layer:
        scale = "zeros" if is_last and self.zero_last_norm else "ones"
        return layers.BatchNormalization(-1, self.momentum, self.epsilon, gamma_initializer=scale, name=name)


_STYLES = {
    "delf": Style(is_caffe=True, pads_evenly=False, epsilon=1e-3, momentum=0.99),
    "keras": Style(is_caffe=True, pads_evenly=True, epsilon=1.001e-5, momentum=0.99),
    "torchvision": Style(is_caffe=False, pads_evenly=True, epsilon=1e-5, momentum=0.9),
}


class _EvenlyPaddedConv(layers.Conv2D):
    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return super().convolution_op(_padded(inputs, self.kernel_size[0] // 2), kernel)

    def compute_output_shape(self, input_shape: tf.TensorShape) -> tf.TensorShape:
        batch, *sides, _ = input_shape
        return tf.TensorShape([batch, *(side and -(-side // self.strides[0]) for side in sides), self.filters])


class Unit(layers.Layer):
    """Two 3 x 3 convolutions, or a bottleneck of three, and the shortcut around them."""

    def __init__(self, style: Style, is_bottleneck: bool, width: int, stride: int, projects: bool, name: str) -> None:
        super().__init__(name=name)
        shapes = [(width, 1), (width, 3), (4 * width, 1)] if is_bottleneck else [(width, 3), (width, 3)]
        strided = 1 if is_bottleneck and not style.is_caffe else 0
        self._letters = "abc"[: len(shapes)]
        for number, (letter, shape) in enumerate(zip(self._letters, shapes, strict=True)):
            setattr(self, f"conv2{letter}", style.conv(*shape, stride if number == strided else 1, f"conv2{letter}"))
            setattr(self, f"bn2{letter}", style.norm(f"bn2{letter}", is_last=number == len(shapes) - 1))
        self.projects = projects and (style.is_caffe or is_bottleneck or stride > 1)
        if self.projects:
            self.conv_shortcut = style.conv(shapes[-1][0], 1, stride, "conv_shortcut")
            self.bn_shortcut = style.norm("bn_shortcut")

    def call(self, inputs: tf.Tensor, training: bool = False, drop_path: DropPath = KEEP_ALL) -> tf.Tensor:
        x = inputs
        for letter in self._letters:
            x = getattr(self, f"conv2{letter}")(x if letter == "a" else tf.nn.relu(x))
            x = getattr(self, f"bn2{letter}")(x, training=training)
        shortcut = self.bn_shortcut(self.conv_shortcut(inputs), training=training) if self.projects else inputs
        return tf.nn.relu(drop_path(x, self.name) + shortcut)


class ResNet(layers.Layer):
    def __init__(
        self,
        stem: tuple[layers.Layer, layers.Layer, Callable[[tf.Tensor], tf.Tensor]],
        unit: Callable[..., layers.Layer],
        widths: Sequence[int],
        depths: Sequence[int],
    ) -> None:
        super().__init__(name="backbone")
        self.conv1, self.bn_conv1, self._max_pool = stem
        self._depths = tuple(depths)
        for block, width in enumerate(widths, start=1):
            for position in range(depths[block - 1]):
                name, stride = unit_name(block, position), 2 if position == 0 and block > 1 else 1
                setattr(self, name, unit(width, stride, projects=position == 0, name=name))

    def call(self, images: tf.Tensor, training: bool = False, drop_path: DropPath = KEEP_ALL) -> FeatureMaps:
        maps = {"block0": tf.nn.relu(self.bn_conv1(self.conv1(images), training=training))}
        x = maps["block0mp"] = self._max_pool(maps["block0"])
        for block, depth in enumerate(self._depths, start=1):
            for position in range(depth):
                dropping = drop_path.for_block(sum(self._depths[: block - 1]) + position, sum(self._depths))
                x = getattr(self, unit_name(block, position))(x, training=training, drop_path=dropping)
            maps[f"block{block}"] = x
        return maps


def unit_name(block: int, position: int) -> str:
    """l2a is the first unit of block 1; past z come za, zb and so on."""
    return f"l{block + 1}{'z' * (position // 26)}{string.ascii_lowercase[position % 26]}"


def resnet(depth: int, /, variant: str = "delf", zero_last_norm: bool = False) -> Backbone:
    require(variant in _STYLES, f"variant must be one of {', '.join(_STYLES)}")
    style, is_bottleneck = dataclasses.replace(_STYLES[variant], zero_last_norm=zero_last_norm), depth >= 50

    def max_pool(features: tf.Tensor) -> tf.Tensor:
        return tf.nn.max_pool2d(_padded(features, 1) if style.pads_evenly else features, 3, 2, "VALID")

    def make() -> ResNet:
        stem = (style.conv(64, 7, 2, "conv1"), style.norm("bn_conv1"), max_pool)
        return ResNet(stem, functools.partial(Unit, style, is_bottleneck), _WIDTHS, DEPTHS[depth])

    return Backbone(make, local_channels=1024 if is_bottleneck else 256, min_image_size=5, takes_drop_path=True)


def _padded(features: tf.Tensor, margin: int) -> tf.Tensor:
    return tf.pad(features, [[0, 0], [margin, margin], [margin, margin], [0, 0]])
