"""Losses, hits and scores, for each example."""

from collections.abc import Callable

import tensorflow as tf

from ...classes.targets import TEMPERATURES, Targets


def cross_entropy(logits: tf.Tensor, targets: Targets, smoothing: float = 0.0) -> tf.Tensor:
    if targets.classes.shape[1] == 1:
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(targets.classes[:, 0], logits)
    else:
        loss = -tf.reduce_sum(targets.dense(logits.shape[-1]) * tf.nn.log_softmax(logits), axis=1)
    if not smoothing:
        return loss
    against_uniform = tf.reduce_logsumexp(logits, axis=-1) - tf.reduce_mean(logits, axis=-1)
    return (1 - smoothing) * loss + smoothing * against_uniform


def sigmoid_cross_entropy(logits: tf.Tensor, targets: Targets, smoothing: float = 0.0) -> tf.Tensor:
    """The sum over one yes-or-no question for each class."""
    classes = logits.shape[-1]
    wanted = (1 - smoothing) * targets.dense(classes) + smoothing / classes
    return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(wanted, logits), axis=1)


def divergence(logits: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    """Kullback and Leibler's, from a teacher's probabilities. They may be those of only some of its classes."""
    taught = tf.nn.log_softmax(tf.math.log(probabilities + 1e-30))
    return tf.reduce_sum(tf.exp(taught) * (taught - tf.nn.log_softmax(logits)), axis=1)


def sigmoid_divergence(logits: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    """The same for one yes-or-no question for each class."""
    entropy = -sum(each * tf.math.log(each + 1e-30) for each in (probabilities, 1 - probabilities))
    return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(probabilities, logits) - entropy, axis=1)


def exact_matches(logits: tf.Tensor, targets: Targets) -> tf.Tensor:
    """1 where the answer is right for every class. In a mixed image, the classes with the larger share count."""
    is_right = tf.equal(logits >= 0, targets.dense(logits.shape[-1]) >= 0.5)
    return tf.cast(tf.reduce_all(is_right, axis=1), tf.float32)


def hits(logits: tf.Tensor, targets: Targets, k: int = 1) -> tf.Tensor:
    """1 where any of the classes is among the top k. Ties go to the lower class, so equal logits are not all hits."""
    classes = targets.classes
    own = tf.gather(logits, tf.maximum(classes, 0), batch_dims=1)[..., tf.newaxis]
    is_lower_class = tf.range(logits.shape[-1]) < classes[..., tf.newaxis]
    ahead = (logits[:, tf.newaxis] > own) | (tf.equal(logits[:, tf.newaxis], own) & is_lower_class)
    is_hit = (tf.reduce_sum(tf.cast(ahead, tf.int32), axis=-1) < k) & (classes >= 0)
    return tf.cast(tf.reduce_any(is_hit, axis=1), tf.float32)


def tempered(logits: tf.Tensor, confidence_of: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """The answer's score at each of `TEMPERATURES`, from which a validation fits one."""
    # One at a time, since the logits of a million classes are large.
    rows = tf.map_fn(lambda each: confidence_of(logits / each), tf.constant(TEMPERATURES), parallel_iterations=1)
    return tf.transpose(rows)
