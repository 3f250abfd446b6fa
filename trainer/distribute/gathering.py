"""Lets each replica see a value of the whole global batch, in its order and with the same bits on any replica count."""

import tensorflow as tf

_LABEL_BASE = 4096


def of_all_replicas(own: tf.Tensor) -> tf.Tensor:
    """Joins matrices of floats. Each lies among zeros in a sum, which every strategy has and which rounds nothing."""
    replica, size = tf.distribute.get_replica_context(), own.shape[0]
    if replica.num_replicas_in_sync == 1:
        return own
    total, start = size * replica.num_replicas_in_sync, size * replica.replica_id_in_sync_group
    padded = tf.ensure_shape(tf.pad(own, [[start, total - start - size], [0, 0]]), [total, own.shape[1]])
    return replica.all_reduce("SUM", padded)


def labels_of_all_replicas(own: tf.Tensor) -> tf.Tensor:
    """Not every device can sum integers over replicas, and one float could not hold every label."""
    digits = tf.cast(tf.stack([own // _LABEL_BASE, own % _LABEL_BASE], axis=1), tf.float32)
    high, low = tf.unstack(tf.cast(of_all_replicas(digits), tf.int32), axis=1)
    return high * _LABEL_BASE + low


def own_share(whole: tf.Tensor) -> tf.Tensor:
    replica = tf.distribute.get_replica_context()
    shares = tf.reshape(whole, [replica.num_replicas_in_sync, -1, *whole.shape[1:]])
    return tf.gather(shares, replica.replica_id_in_sync_group)
