"""All randomness of a run: a pure function of the run's seed, a position in the run and a stream name.

The stream name is the argument `purpose`.

Everything derives from Philox integers, because TensorFlow's stateless floats differ between graph mode
and XLA while its integers agree. The order of the data depends on this module: changing a number that it
returns changes how every stored run resumes.
"""

import math
import zlib
from collections.abc import Sequence

import tensorflow as tf

_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_PHILOX_ROUNDS = 10


def seeds_at(run_seed: int, positions: tf.Tensor | int) -> tf.Tensor:
    """The seed of each position, as int32 `[..., 3]`: the run's seed and the position's two halves."""
    halves = tf.bitcast(tf.cast(positions, tf.int64), tf.int32)
    return tf.concat([tf.zeros_like(halves[..., :1]) + run_seed, halves], axis=-1)


def integers(seed: tf.Tensor, purpose: str, shape: Sequence[int] | tf.Tensor) -> tf.Tensor:
    """Uniform uint32 values. Draws from one seed under different stream names are independent."""
    key = tf.stack([seed[0], _key_of(purpose)])
    # Philox counts up in the counter's low half, so the position goes in the high half.
    counter = tf.stack([tf.zeros([2], tf.int32), seed[1:]])
    # The raw op, because the wrappers scramble a seed differently on a TPU.
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=shape,
        key=tf.bitcast(key[tf.newaxis], tf.uint64),
        counter=tf.bitcast(counter, tf.uint64),
        alg=tf.random.Algorithm.PHILOX.value,
        dtype=tf.uint32,
    )


def uniform(seed: tf.Tensor, purpose: str, shape: Sequence[int] | tf.Tensor = ()) -> tf.Tensor:
    """Floats in [0, 1), made of 24 bits so that no device has to round them."""
    return _to_floats(integers(seed, purpose, shape))


def uniform_each(seeds: tf.Tensor, purpose: str, shape: Sequence[int | tf.Tensor] = ()) -> tf.Tensor:
    """For each of a batch of seeds, what `uniform` gives for it, with no loop over the batch."""
    if seeds.shape[0] == 1:
        return uniform(seeds[0], purpose, shape)[tf.newaxis]
    count = math.prod(shape)
    words = tf.reshape(_philox(seeds, _key_of(purpose), (count + 3) // 4), [tf.shape(seeds)[0], -1])
    return _to_floats(tf.reshape(words[:, :count], [tf.shape(seeds)[0], *shape]))


def permutation(seed: tf.Tensor, purpose: str, size: tf.Tensor | int) -> tf.Tensor:
    """A uniformly random order of `range(size)`, as int64."""
    # With 64-bit keys, ties are too rare to matter even among millions.
    keys = tf.bitcast(integers(seed, purpose, [size, 2]), tf.int64)
    return tf.cast(tf.argsort(keys, direction="DESCENDING", stable=True), tf.int64)


def _key_of(purpose: str) -> int:
    return zlib.crc32(purpose.encode()) >> 1


def _to_floats(words: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.bitwise.bitwise_and(tf.bitcast(words, tf.int32), 2**24 - 1), tf.float32) * 2.0**-24


def _philox(seeds: tf.Tensor, stream_key: int, blocks: int | tf.Tensor) -> tf.Tensor:
    """Philox 4x32 (Salmon et al., 2011) as `[seeds, blocks, 4]`. TensorFlow's own op takes only one seed."""
    words = tf.bitcast(seeds, tf.uint32)
    run_key, low, high = words[:, :1], words[:, 1:2], words[:, 2:]  # A GPU cannot split 32-bit integers.
    numbers = tf.cast(tf.range(blocks), tf.uint32)[tf.newaxis]
    a, b, c, d = numbers, tf.zeros_like(numbers), low, high
    for number in range(_PHILOX_ROUNDS):
        first_key = run_key + tf.constant(number * _PHILOX_KEY_STEPS[0] % 2**32, tf.uint32)
        second_key = tf.constant((stream_key + number * _PHILOX_KEY_STEPS[1]) % 2**32, tf.uint32)
        (a_high, a_low), (c_high, c_low) = map(_wide_product, (a, c), _PHILOX_MULTIPLIERS)
        a, b, c, d = c_high ^ b ^ first_key, c_low, a_high ^ d ^ second_key, a_low
    return tf.stack([a, b, c, d], axis=-1)


def _wide_product(words: tf.Tensor, multiplier: int) -> tuple[tf.Tensor, tf.Tensor]:
    product = tf.cast(words, tf.uint64) * tf.constant(multiplier, tf.uint64)
    return tf.cast(tf.bitwise.right_shift(product, tf.constant(32, tf.uint64)), tf.uint32), tf.cast(product, tf.uint32)
