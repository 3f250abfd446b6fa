"""ConvNeXt (Liu et al., 2022) and its second version (Woo et al., 2023)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_keras import initializers, layers

from ...base.calls import require
from .backbone import LOCAL_FEATURES, POOLED, Backbone, FeatureMaps, spatial_mean
from .depthwise import Depthwise
from .drop_path import KEEP_ALL, DropPath
from .layer_norm import LayerNorm, gelu, standardised

# The first stage's width, which each further one doubles, and the stages' depths.
SIZES = {
    "atto": (40, (2, 2, 6, 2)),
    "femto": (48, (2, 2, 6, 2)),
    "pico": (64, (2, 2, 6, 2)),
    "nano": (80, (2, 2, 8, 2)),
    "tiny": (96, (3, 3, 9, 3)),
    "small": (96, (3, 3, 27, 3)),
    "base": (128, (3, 3, 27, 3)),
    "large": (192, (3, 3, 27, 3)),
}
STAGES = (1, 2, 3, 4)


def convnext(
    size: str,
    /,
    v2: bool = False,
    widths: Sequence[int] = (),
    depths: Sequence[int] = (),
    epsilon: float = 1e-6,
    last_epsilon: float = 1e-6,
) -> Backbone:
    widths, depths = widths or [SIZES[size][0] * 2 ** (stage - 1) for stage in STAGES], depths or SIZES[size][1]
    require(len(widths) == len(depths) == len(STAGES), "widths and depths must each list four stages")
    require(min(*widths, *depths, epsilon, last_epsilon) > 0, "widths, depths and epsilons must be above 0")
    require(max(widths) <= 16_384 and max(depths) <= 1024, "widths end at 16,384, and depths at 1,024")
    return Backbone(
        lambda: ConvNeXt(widths, depths, v2, epsilon, last_epsilon),
        widths[2],
        min_image_size=32,
        local_is_signed=True,
        first_centre=7.5,
        group_starts=r"stage\d_\d+|norm",
        takes_drop_path=True,
    )


class ConvNeXt(layers.Layer):
    def __init__(
        self, widths: Sequence[int], depths: Sequence[int], v2: bool, epsilon: float, last_epsilon: float
    ) -> None:
        super().__init__(name="backbone")
        self._depths, self._epsilon = tuple(depths), epsilon
        self.stem = layers.Conv2D(widths[0], 4, 4, name="stem", **_initialised())
        self.norm_stem = LayerNorm(epsilon, "norm_stem")
        for stage, width, depth in zip(STAGES, widths, depths, strict=True):
            for position in range(depth):
                name = f"stage{stage}_{position}"
                setattr(self, name, _Block(width, stage > 1 and position == 0, v2, epsilon, name))
        self.norm = LayerNorm(last_epsilon, "norm")

    def call(self, images: tf.Tensor, training: bool = False, drop_path: DropPath = KEEP_ALL) -> FeatureMaps:
        x, maps = self.norm_stem(self.stem(images)), {}
        for stage, depth in zip(STAGES, self._depths, strict=True):
            for position in range(depth):
                dropping = drop_path.for_block(sum(self._depths[: stage - 1]) + position, sum(self._depths))
                x = getattr(self, f"stage{stage}_{position}")(x, dropping)
            if stage == 3:
                maps[LOCAL_FEATURES] = standardised(x, self._epsilon)  # The stream between blocks has no fixed scale.
        # GeM would discard the negative half of these features, so both tasks take the network's own pooling.
        return maps | {POOLED: self.norm(spatial_mean(x))}


class _Block(layers.Layer):
    def __init__(self, width: int, halves: bool, v2: bool, epsilon: float, name: str) -> None:
        super().__init__(name=name)
        self._width, self._halves, self._v2 = width, halves, v2
        if halves:
            self.norm_down = LayerNorm(epsilon, "norm_down")
            self.down = layers.Conv2D(width, 2, 2, name="down", **_initialised())
        self.depthwise = Depthwise(7, use_bias=True)
        self.norm = LayerNorm(epsilon, "norm")
        self.mlp1 = layers.Conv2D(4 * width, 1, name="mlp1", **_initialised())
        if v2:
            self.norm_response = _GlobalResponseNorm(name="norm_response")
        self.mlp2 = layers.Conv2D(width, 1, name="mlp2", **_initialised())

    def build(self, _: tf.TensorShape) -> None:
        if not self._v2:
            self.scale = self.add_weight("scale", [self._width], initializer=initializers.Constant(1e-6))

    def call(self, inputs: tf.Tensor, drop_path: DropPath) -> tf.Tensor:
        x = self.down(self.norm_down(inputs)) if self._halves else inputs
        hidden = gelu(self.mlp1(self.norm(self.depthwise(x))))
        branch = self.mlp2(self.norm_response(hidden)) if self._v2 else self.mlp2(hidden) * self.scale
        return x + drop_path(branch, self.name)


class _GlobalResponseNorm(layers.Layer):
    """Strengthens each channel by its share of the image's whole response."""

    def build(self, input_shape: tf.TensorShape) -> None:
        self.gamma = self.add_weight("gamma", input_shape[-1:], initializer="zeros")
        self.beta = self.add_weight("beta", input_shape[-1:], initializer="zeros")

    def call(self, values: tf.Tensor) -> tf.Tensor:
        squares = tf.reduce_sum(tf.square(tf.cast(values, tf.float32)), axis=[1, 2], keepdims=True)
        norms = tf.sqrt(tf.maximum(squares, 1e-24))  # The floor keeps the gradient of a silent channel finite.
        shares = tf.cast(norms / (tf.reduce_mean(norms, axis=-1, keepdims=True) + 1e-6), values.dtype)
        return values * (1 + self.gamma * shares) + self.beta


def _initialised() -> dict[str, Any]:
    return {"kernel_initializer": initializers.TruncatedNormal(stddev=0.02)}
