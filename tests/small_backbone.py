"""A plugin with the least that DELG needs of a backbone. A tiny run's time goes with the number of its layers."""

import tensorflow as tf
from tf_keras import layers

import evenstep_api
from evenstep.models.backbones.small_networks import ConvNorm


class TwoNormalisedConvolutions(layers.Layer):
    def __init__(self):
        super().__init__(name="backbone")
        self.first, self.second = ConvNorm(16, 3, 4, "first"), ConvNorm(512, 3, 2, "second")

    def call(self, images, training=False):
        local = tf.nn.relu(self.first(images, training=training))
        return {evenstep_api.LOCAL_FEATURES: local, "last": tf.nn.relu(self.second(local, training=training))}


@evenstep_api.register_backbone
def small():
    return evenstep_api.Backbone(TwoNormalisedConvolutions, local_channels=16)
