"""Model Garden's MobileNets and EfficientNets, without stochastic depth, whose layer there keeps random state."""

from typing import Any

import tensorflow as tf
import tf_keras
from tf_keras import layers

from ...base.calls import require
from .backbone import LOCAL_FEATURES, Backbone, FeatureMaps

PREFIX = "garden:"
_MOBILENETS = {
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v3_small": "MobileNetV3Small",
    "mobilenet_v3_large": "MobileNetV3Large",
    "mobilenet_v4_small": "MobileNetV4ConvSmall",
    "mobilenet_v4_medium": "MobileNetV4ConvMedium",
    "mobilenet_v4_large": "MobileNetV4ConvLarge",
}
_POOLING = [name for name in _MOBILENETS if name.startswith(("mobilenet_v3", "mobilenet_v4"))]
NAMES = (*_MOBILENETS, *(f"efficientnet_b{number}" for number in range(8)))
_STRIDE_16 = "4"  # Model Garden names a map by the logarithm of its stride.


def garden(name: str, /, width_scale: float = 1, pooled: bool = True) -> Backbone:
    """MobileNet V3 and V4 end in a mean and one more layer. Without `pooled`, they end at the map before those."""
    require(width_scale == 1 or (width_scale > 0 and name in _MOBILENETS), "width_scale is for MobileNets, and above 0")
    return Backbone(lambda: _Garden(name, width_scale, not pooled and name in _POOLING), local_is_signed=True)


def options_for_new_run(name: str) -> dict[str, Any]:
    """Options that new runs get. They cannot be the defaults, since stored runs that lack them must not change."""
    return {"pooled": False} if name in [PREFIX + each for each in _POOLING] else {}


class _Garden(layers.Layer):
    def __init__(self, model: str, width_scale: float, ends_before_pooling: bool) -> None:
        super().__init__(name="backbone")
        self._model, self._width_scale, self._ends_before_pooling = model, width_scale, ends_before_pooling

    def build(self, input_shape: tf.TensorShape) -> None:
        network = self._make(layers.InputSpec(shape=[None, None, None, input_shape[-1]]))
        self.network = _before_pooling(network) if self._ends_before_pooling else network

    def call(self, images: tf.Tensor, training: bool = False) -> FeatureMaps:
        maps = self.network(images, training=training)
        return {LOCAL_FEATURES: maps[_STRIDE_16], "block4": maps[max(maps, key=int)]}

    def _make(self, spec: layers.InputSpec) -> tf_keras.Model:
        from official.vision.modeling.backbones import efficientnet, mobilenet  # This takes seconds.

        if self._model in _MOBILENETS:
            return mobilenet.MobileNet(_MOBILENETS[self._model], self._width_scale, spec, name="network")
        size = self._model.removeprefix("efficientnet_")
        return efficientnet.EfficientNet(size, spec, se_ratio=0.25, activation="swish", name="network")


def _before_pooling(network: tf_keras.Model) -> tf_keras.Model:
    """A new model, so that the layers after the pooling leave no variables without gradients."""
    (pooling,) = (layer for layer in network.layers if isinstance(layer, layers.GlobalAveragePooling2D))
    maps = {_STRIDE_16: network.output[_STRIDE_16], max(network.output, key=int): pooling.input}
    return tf_keras.Model(network.input, maps, name="network")
