import tensorflow as tf
from tf_keras import layers

import evenstep_api as evenstep


@evenstep.register_op
def darken(most: float = 0.5) -> evenstep.Op:
    def apply(images, chance):
        factors = chance.uniform("factor", low=1 - most)  # One for each image.
        return tf.cast(tf.cast(images, tf.float32) * evenstep.per_image(factors), images.dtype)

    return evenstep.Op(apply, needs_bytes=True)


class TwoConvolutions(layers.Layer):
    def __init__(self, width):
        super().__init__()
        self.first = layers.Conv2D(width, 3, 2, "same", activation="relu")
        self.second = layers.Conv2D(2 * width, 3, 2, "same", activation="relu")

    def call(self, images, training=False):
        local = self.first(images)
        return {evenstep.LOCAL_FEATURES: local, "last": self.second(local)}


@evenstep.register_backbone
def two_convolutions(width: int = 16) -> evenstep.Backbone:
    return evenstep.Backbone(lambda: TwoConvolutions(width))


@evenstep.register_task("focal")
class Focal(evenstep.Classifier):
    def training_values(self, images, targets, seed, reported):
        loss = evenstep.cross_entropy(self(images, training=True, seed=seed), targets)
        return {"loss/total": (1 - tf.exp(-loss)) ** 2 * loss, "loss/plain": loss}
