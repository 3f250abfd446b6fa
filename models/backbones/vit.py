"""The Vision Transformer (Dosovitskiy et al., 2021), with big_vision's initialisers.

Its options also make it DINOv2, CLIP, SigLIP and the ViTs of timm.
"""

import dataclasses
import functools
import math
from typing import Any

import tensorflow as tf
from tf_keras import initializers, layers

from ...base.calls import require
from .backbone import LOCAL_FEATURES, POOLED, Backbone, FeatureMaps, dropout
from .drop_path import KEEP_ALL, DropPath
from .layer_norm import LayerNorm, gelu, standardised
from .positions import resized_positions, sincos2d

# Width, depth, width of the MLP, and heads.
SIZES = {
    "mu": (32, 1, 128, 2),
    "ti": (192, 12, 768, 3),
    "s": (384, 12, 1536, 6),
    "m": (512, 12, 2048, 8),
    "b": (768, 12, 3072, 12),
    "l": (1024, 24, 4096, 16),
    "h": (1280, 32, 5120, 16),
}


@dataclasses.dataclass
class Shape:
    """The size and the patch come from the backbone's name, and the rest are its options. 0 takes the size's value."""

    size: str
    patch: int
    positions: str = "learned"
    pool: str = "mean"
    token_position: bool = False
    pre_logits: bool | int = False
    dropout: float = 0
    width: int = 0
    depth: int = 0
    mlp: int = 0
    heads: int = 0
    exact_gelu: bool = False
    epsilon: float = 1e-6
    layer_scale: bool = False
    quick_gelu: bool = False
    unpooled_token: bool = False
    registers: int = 0
    first_norm: bool = False
    last_norm: str = "before"
    projection: int = 0
    antialias: bool = False

    def __post_init__(self) -> None:
        measures = zip((self.width, self.depth, self.mlp, self.heads), SIZES[self.size], strict=True)
        width, depth, mlp, heads = (given or usual for given, usual in measures)
        self.width, self.depth, self.mlp, self.heads = width, depth, mlp, heads
        self.pre_logits = width if self.pre_logits is True else int(self.pre_logits)
        self.has_token, is_learned = self.pool == "token" or self.unpooled_token, self.positions == "learned"
        require(self.positions in ("learned", "sincos2d"), "positions must be learned or sincos2d")
        require(self.pool in ("mean", "token", "attention"), "pool must be mean, token or attention")
        require(self.last_norm in ("before", "after", "none"), "last_norm must be before or after the pooling, or none")
        require(not (self.exact_gelu and self.quick_gelu), "exact_gelu and quick_gelu exclude each other")
        require(not self.token_position or (is_learned and self.has_token), "token_position needs pool=token, learned")
        divides = min(width, depth, mlp, heads) > 0 and width % heads == 0
        require(divides, f"the width {width} must divide into {heads} heads")
        widest = max(width, mlp, self.pre_logits, self.projection)
        require(widest <= 65_536 and depth <= 1024, "widths end at 65,536, and the depth at 1,024")
        require(is_learned or (width % 4 == 0 and width > 4), "sincos2d needs a width of 8, 12, 16 and so on")
        require(0 <= self.dropout < 1 and self.epsilon > 0, "dropout or epsilon is out of range")
        require(self.pre_logits >= 0 and self.projection >= 0, "pre_logits or projection is out of range")
        require(0 <= self.registers <= 1024, "registers is out of range")


@functools.wraps(Shape, updated=())  # So its signature lists the options.
def vit(size: str, patch: int, **options: Any) -> Backbone:
    shape = Shape(size, patch, **options)
    return Backbone(
        lambda: VisionTransformer(shape),
        shape.width,
        patch,
        local_is_signed=True,
        takes_seed=True,
        first_centre=(patch - 1) / 2,
        group_starts=r"encoder\d+|norm",
        takes_drop_path=True,
        mixes_places=True,
    )


class VisionTransformer(layers.Layer):
    def __init__(self, shape: Shape) -> None:
        super().__init__(name="backbone")
        self._shape = shape
        self.patches = layers.Conv2D(
            shape.width, shape.patch, shape.patch, kernel_initializer="lecun_normal", name="patches"
        )
        if shape.first_norm:
            self.norm_first = LayerNorm(shape.epsilon, "norm_first")
        for number in range(shape.depth):
            setattr(self, f"encoder{number}", _Encoder(shape, f"encoder{number}"))
        if shape.last_norm != "none":
            self.norm = LayerNorm(shape.epsilon, "norm")
        if shape.pool == "attention":
            self.pooling = _AttentionPooling(shape, "pooling")
        if shape.projection:
            self.projection = layers.Dense(shape.projection, use_bias=False, name="projection")
        if shape.pre_logits:
            self.pre_logits = layers.Dense(
                shape.pre_logits, "tanh", kernel_initializer="lecun_normal", name="pre_logits"
            )

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = self._shape
        # The original ViT, which gives the class token a position, draws them closer to zero than big_vision.
        spread = 0.02 if shape.token_position else 1 / math.sqrt(shape.width)
        if shape.positions == "learned":
            grid = [side // shape.patch for side in input_shape[1:3]]
            self.positions = self.add_weight("positions", [*grid, shape.width], initializer=_normal(spread))
        if shape.has_token:
            self.token = self.add_weight("token", [shape.width], initializer="zeros")
        if shape.token_position:
            self.token_position = self.add_weight("token_position", [shape.width], initializer=_normal(spread))
        if shape.registers:
            self.registers = self.add_weight("registers", [shape.registers, shape.width], initializer=_normal(0.02))

    def call(
        self, images: tf.Tensor, training: bool = False, seed: tf.Tensor | None = None, drop_path: DropPath = KEEP_ALL
    ) -> FeatureMaps:
        shape, seed = self._shape, seed if training else None
        patches = self.patches(images)
        sides = [patches.shape[axis] or tf.shape(patches)[axis] for axis in (1, 2)]
        tokens = self._prefixed(tf.reshape(patches + self._positions(sides), [-1, sides[0] * sides[1], shape.width]))
        tokens = dropout(tokens, shape.dropout, seed, "tokens")
        tokens = self.norm_first(tokens) if shape.first_norm else tokens
        first_patch, maps = shape.has_token + shape.registers, {}
        for number in range(shape.depth):
            tokens = getattr(self, f"encoder{number}")(tokens, seed, drop_path.for_block(number, shape.depth))
            if number == max(0, shape.depth * 3 // 4 - 1):
                # The stream between encoders has no fixed scale.
                local = standardised(tokens[:, first_patch:], shape.epsilon)
                maps[LOCAL_FEATURES] = tf.reshape(local, [-1, *sides, shape.width])
        pooled = self._pooled(tokens, first_patch)
        pooled = self.projection(pooled) if shape.projection else pooled
        return maps | {POOLED: (self.pre_logits(pooled) if shape.pre_logits else pooled)[:, tf.newaxis, tf.newaxis]}

    def _positions(self, sides: list[int | tf.Tensor]) -> tf.Tensor:
        if self._shape.positions == "sincos2d":
            return tf.cast(sincos2d(sides[0], sides[1], self._shape.width), self.compute_dtype)
        return resized_positions(tf.convert_to_tensor(self.positions), sides[0], sides[1], self._shape.antialias)

    def _prefixed(self, tokens: tf.Tensor) -> tf.Tensor:
        """The class token comes first, then the registers (Darcet et al., 2024), then the patches."""
        shape, prefix = self._shape, []
        if shape.has_token:
            prefix.append(self.token + self.token_position if shape.token_position else self.token)
        if shape.registers:
            prefix.append(self.registers)
        return tf.concat([*(tf.zeros_like(tokens[:, :1]) + each for each in prefix), tokens], 1) if prefix else tokens

    def _pooled(self, tokens: tf.Tensor, first_patch: int) -> tf.Tensor:
        pool, last_norm = self._shape.pool, self._shape.last_norm
        if pool == "token":
            return tokens[:, 0] if last_norm == "none" else self.norm(tokens[:, 0])
        patches = tokens[:, first_patch:] if first_patch else tokens
        patches = self.norm(patches) if last_norm == "before" else patches
        pooled = self.pooling(patches) if pool == "attention" else tf.reduce_mean(patches, axis=1)
        return self.norm(pooled) if last_norm == "after" else pooled


class _AttentionAndMlp(layers.Layer):
    """Each projection is a plain matrix, so that Xavier's rule sees its true fans. Keras's attention layer does not.

    It works on a row for each token, because Dense layers fuse their bias only on matrices.
    """

    def __init__(self, shape: Shape, name: str, norms: tuple[str, ...]) -> None:
        super().__init__(name=name)
        self._shape = shape
        for norm in norms:
            setattr(self, norm, LayerNorm(shape.epsilon, norm))
        for projection in ("query", "key", "value", "out"):
            setattr(self, projection, layers.Dense(shape.width, name=projection))
        self.mlp1 = layers.Dense(shape.mlp, bias_initializer=_normal(1e-6), name="mlp1")
        self.mlp2 = layers.Dense(shape.width, bias_initializer=_normal(1e-6), name="mlp2")

    def _attend(
        self, asking: tf.Tensor, queries: int | tf.Tensor, rows: tf.Tensor, count: int | tf.Tensor
    ) -> tf.Tensor:
        """Each image has `queries` of the rows in `asking`, and `count` of those in `rows`."""
        heads, width = self._shape.heads, self._shape.width

        def by_head(projected: tf.Tensor, length: int | tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(projected, [-1, length, heads, width // heads]), [0, 2, 1, 3])

        query = by_head(self.query(asking), queries)
        key, value = by_head(self.key(rows), count), by_head(self.value(rows), count)
        scores = tf.matmul(query * (width // heads) ** -0.5, key, transpose_b=True)
        weights = tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32)), value.dtype)
        return self.out(tf.reshape(tf.transpose(tf.matmul(weights, value), [0, 2, 1, 3]), [-1, width]))

    def _hidden(self, rows: tf.Tensor) -> tf.Tensor:
        return gelu(self.mlp1(self.norm2(rows)), exact=self._shape.exact_gelu, quick=self._shape.quick_gelu)


class _Encoder(_AttentionAndMlp):
    def __init__(self, shape: Shape, name: str) -> None:
        super().__init__(shape, name, ("norm1", "norm2"))

    def build(self, _: tf.TensorShape) -> None:
        for name in ("scale1", "scale2") if self._shape.layer_scale else ():
            setattr(self, name, self.add_weight(name, [self._shape.width], initializer="ones"))

    def call(self, tokens: tf.Tensor, seed: tf.Tensor | None, drop_path: DropPath) -> tf.Tensor:
        shape, count = self._shape, tokens.shape[1] or tf.shape(tokens)[1]

        def dropped(values: tf.Tensor, place: str) -> tf.Tensor:
            return dropout(values, shape.dropout, seed, f"{self.name}/{place}")

        rows = tf.reshape(tokens, [-1, shape.width])
        normalised = self.norm1(rows)
        attended = dropped(self._attend(normalised, count, normalised, count), "attention")
        rows += drop_path(attended * self.scale1 if shape.layer_scale else attended, f"{self.name}/attention")
        mixed = dropped(self.mlp2(dropped(self._hidden(rows), "hidden")), "mlp")
        rows += drop_path(mixed * self.scale2 if shape.layer_scale else mixed, f"{self.name}/mlp")
        return tf.reshape(rows, [-1, count, shape.width])


class _AttentionPooling(_AttentionAndMlp):
    """One learned query attends to the patches (Zhai et al., 2022), as in SigLIP."""

    def __init__(self, shape: Shape, name: str) -> None:
        super().__init__(shape, name, ("norm2",))

    def build(self, _: tf.TensorShape) -> None:
        self.probe = self.add_weight("probe", [self._shape.width], initializer=_normal(self._shape.width**-0.5))

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        probes, rows = tf.zeros_like(tokens[:, 0]) + self.probe, tf.reshape(tokens, [-1, self._shape.width])
        pooled = self._attend(probes, 1, rows, tokens.shape[1] or tf.shape(tokens)[1])
        return pooled + self.mlp2(self._hidden(pooled))


def _normal(spread: float) -> initializers.Initializer:
    return initializers.RandomNormal(stddev=spread)
