"""The workloads' models from stock layers. `keras` is either Keras 3 or tf_keras."""

from typing import Any

from ..workloads import Workload


def build_model(keras: Any, workload: Workload) -> Any:
    images = keras.Input((workload.image_size, workload.image_size, 3))
    features = {"convnet": _convnet, "resnet50": _resnet50, "vit_s16": _vit_s16}[workload.name](keras.layers, images)
    return keras.Model(images, keras.layers.Dense(workload.classes)(features))


def _conv_norm(layers: Any, x: Any, width: int, size: int, stride: int = 1) -> Any:
    return layers.BatchNormalization()(layers.Conv2D(width, size, stride, padding="same", use_bias=False)(x))


def _convnet(layers: Any, x: Any) -> Any:
    for number, width in enumerate((32, 32, 64, 64, 128, 128)):
        x = layers.MaxPooling2D()(x) if number in (2, 4) else x
        x = layers.ReLU()(_conv_norm(layers, x, width, 3))
    return layers.GlobalAveragePooling2D()(x)


def _resnet50(layers: Any, x: Any) -> Any:
    """That of `keras.applications` strides on the first 1 x 1 convolution, and so is a smaller model."""
    x = layers.MaxPooling2D(3, 2, padding="same")(layers.ReLU()(_conv_norm(layers, x, 64, 7, 2)))
    for width, depth in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for position in range(depth):
            stride = 2 if position == 0 and width > 64 else 1
            branch = layers.ReLU()(_conv_norm(layers, x, width, 1))
            branch = layers.ReLU()(_conv_norm(layers, branch, width, 3, stride))
            shortcut = x if position else _conv_norm(layers, x, 4 * width, 1, stride)
            x = layers.ReLU()(_conv_norm(layers, branch, 4 * width, 1) + shortcut)
    return layers.GlobalAveragePooling2D()(x)


def _vit_s16(layers: Any, x: Any) -> Any:
    class Positions(layers.Layer):
        def build(self, shape: tuple[int, ...]) -> None:
            self.table = self.add_weight(shape=shape[1:], initializer="random_normal")

        def call(self, tokens: Any) -> Any:
            return tokens + self.table

    x = Positions()(layers.Reshape((196, 384))(layers.Conv2D(384, 16, 16)(x)))
    for _ in range(12):
        normed = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(6, 64)(normed, normed)
        x += layers.Dense(384)(layers.Dense(1536, "gelu")(layers.LayerNormalization()(x)))
    return layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))
