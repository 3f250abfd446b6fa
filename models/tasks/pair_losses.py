"""Losses that compare each descriptor of a batch with all others. Each gives a value for each anchor.

An example with the label -1 is in no pair.
"""

from typing import NamedTuple

import tensorflow as tf

_ALPHA, _BETA, _THRESHOLD, _MINING_MARGIN = 2.0, 50.0, 0.5, 0.1
_TEMPERATURE = 0.1
_NEVER = -1e9  # Finite, so that a row without any pair has a gradient of 0 and not NaN.


class Pairs(NamedTuple):
    """Matrices with a row for each anchor."""

    cosines: tf.Tensor
    positive: tf.Tensor
    negative: tf.Tensor

    @classmethod
    def of(cls, descriptors: tf.Tensor, labels: tf.Tensor) -> "Pairs":
        units, numbers = tf.nn.l2_normalize(descriptors, axis=-1), tf.range(labels.shape[0])
        is_pair = (tf.minimum(labels[:, tf.newaxis], labels) >= 0) & tf.not_equal(numbers[:, tf.newaxis], numbers)
        is_alike = tf.equal(labels[:, tf.newaxis], labels)
        return cls(tf.matmul(units, units, transpose_b=True), is_pair & is_alike, is_pair & ~is_alike)

    def nearest_is_positive(self) -> tf.Tensor:
        return tf.cast(_largest(self.cosines, self.positive) > _largest(self.cosines, self.negative), tf.float32)[:, 0]


def multi_similarity(pairs: Pairs) -> tf.Tensor:
    """Wang et al., 2019, with its miner: only pairs that come near the hardest pair of the other kind count."""
    cosines = pairs.cosines
    positive = pairs.positive & (cosines - _MINING_MARGIN < _largest(cosines, pairs.negative))
    negative = pairs.negative & (cosines + _MINING_MARGIN > -_largest(-cosines, pairs.positive))
    pull = tf.nn.softplus(_log_sum_exp(_ALPHA * (_THRESHOLD - cosines), positive)) / _ALPHA
    return pull + tf.nn.softplus(_log_sum_exp(_BETA * (cosines - _THRESHOLD), negative)) / _BETA


def supcon(pairs: Pairs) -> tf.Tensor:
    """Khosla et al., 2020. Scaled so that its mean over the batch is the mean over the anchors that count."""
    logits, positives = pairs.cosines / _TEMPERATURE, tf.cast(pairs.positive, tf.float32)
    counts = tf.reduce_sum(positives, axis=1)
    of_positives = tf.reduce_sum(positives * logits, axis=1) / tf.maximum(counts, 1)
    is_anchor = (counts > 0) & tf.reduce_any(pairs.negative, axis=1)
    losses = tf.where(is_anchor, _log_sum_exp(logits, pairs.positive | pairs.negative) - of_positives, 0.0)
    return losses * (losses.shape[0] / tf.maximum(tf.reduce_sum(tf.cast(is_anchor, tf.float32)), 1))


PAIR_LOSSES = {"multi_similarity": multi_similarity, "supcon": supcon}


def _largest(values: tf.Tensor, among: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(tf.where(among, values, _NEVER), axis=1, keepdims=True)


def _log_sum_exp(values: tf.Tensor, among: tf.Tensor) -> tf.Tensor:
    return tf.reduce_logsumexp(tf.where(among, values, _NEVER), axis=1)
