"""A plugin with the usual network for Omniglot: four blocks of a convolution, BatchNorm and pooling."""

import tensorflow as tf
from tf_keras import initializers, layers

import evenstep_api as evenstep


class FourBlocks(layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        as_in_pytorch = (initializers.VarianceScaling(1 / 3, distribution="uniform") for _ in range(4))
        self.convs = [layers.Conv2D(64, 3, padding="same", use_bias=False, kernel_initializer=x) for x in as_in_pytorch]
        self.norms = [layers.BatchNormalization(momentum=0.9, epsilon=1e-5) for _ in range(4)]

    def call(self, images: tf.Tensor, training: bool = False) -> dict[str, tf.Tensor]:
        maps = [images]
        for conv, norm in zip(self.convs, self.norms, strict=True):
            maps.append(tf.nn.relu(tf.nn.max_pool2d(norm(conv(maps[-1]), training=training), 2, 2, "SAME")))
        return {evenstep.LOCAL_FEATURES: maps[-2], "last": maps[-1]}


@evenstep.register_backbone
def four_blocks() -> evenstep.Backbone:
    return evenstep.Backbone(FourBlocks)
