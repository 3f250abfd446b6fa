"""The target classes of each example of a batch, with their weights."""

from typing import NamedTuple

import tensorflow as tf

YES = 0.5  # With several labels an image, the least probability that counts as a yes. Its logit is 0.

TEMPERATURES = tuple(2 ** (quarters / 4) for quarters in range(-12, 13))  # Those that a validation tries.


class Targets(NamedTuple):
    """One class per example; two after MixUp or CutMix; any number in a multi-label set, padded with -1."""

    classes: tf.Tensor  # int32 [batch, most classes]
    weights: tf.Tensor  # float32 of the same shape; each row adds up to 1, except under --multi_label.

    @classmethod
    def of(cls, labels: tf.Tensor) -> "Targets":
        classes = labels if labels.shape.rank == 2 else labels[:, tf.newaxis]
        present = tf.cast(classes >= 0, tf.float32)
        return cls(classes, present / tf.reduce_sum(present, axis=1, keepdims=True))

    @classmethod
    def all_of(cls, labels: tf.Tensor) -> "Targets":
        """For --multi_label: each of an image's classes is wholly true, and it may have none."""
        return cls(labels, tf.cast(labels >= 0, tf.float32))

    def strongest(self) -> "Targets":
        """Keeps only the class with the largest weight for each example."""
        if self.classes.shape[1] == 1:
            return self
        return Targets.of(tf.gather(self.classes, tf.argmax(self.weights, 1, tf.int32), batch_dims=1))

    def dense(self, num_classes: int) -> tf.Tensor:
        return tf.reduce_sum(tf.one_hot(self.classes, num_classes) * self.weights[..., tf.newaxis], axis=1)
