"""Integer sums: exact in any order, and loud when a number does not fit."""

import functools
import types

import numpy as np
import pytest
import tensorflow as tf

from evenstep.trainer.step.sums import FloatSummation, IntegerSummation, Sums

STATE = types.SimpleNamespace(weights={"a": tf.zeros([3, 50]), "b": tf.zeros([7])}, statistics=[tf.zeros([5])])


def drawn(seed, scale=1.0):
    rng = np.random.default_rng(seed)

    def like(tensor):
        return tf.constant(rng.normal(size=tensor.shape) * 10 ** rng.uniform(-4, 1), tf.float32)

    return Sums(like(tf.zeros([])), [like(each) * scale for each in STATE.weights.values()], [like(*STATE.statistics)])


def total_of(parts, scale=1.0, summation=None):
    summation, scale = summation or IntegerSummation(STATE, len(parts), fuses=False), tf.constant(scale)
    totals = functools.reduce(lambda so_far, part: summation.add(so_far, part, scale), parts, summation.zeros())
    return summation.read(summation.for_all_reduce(totals), scale)


def flat(sums):
    return np.concatenate([np.ravel(each) for each in tf.nest.flatten(sums)])


def test_the_order_changes_float_sums_but_not_integer_sums():
    parts, floats = [drawn(seed) for seed in range(8)], FloatSummation(STATE, replicas=2)
    assert (flat(total_of(parts, summation=floats)) != flat(total_of(parts[::-1], summation=floats))).any()
    assert (flat(total_of(parts)) == flat(total_of(parts[::-1]))).all()
    exact = np.sum([flat(part) for part in parts], axis=0, dtype=np.float64)
    np.testing.assert_allclose(flat(total_of(parts)), exact, rtol=1e-7, atol=4 * 2**-30)


def test_fusing_changes_no_bit():
    parts = [drawn(0), drawn(1)]
    assert (flat(total_of(parts, summation=IntegerSummation(STATE, 2, fuses=True))) == flat(total_of(parts))).all()


def test_the_loss_scale_uses_up_no_range():
    plain, scaled = (total_of([drawn(0, scale), drawn(1, scale)], scale) for scale in (1.0, 2.0**24))
    assert (flat(scaled.gradients) == 2**24 * flat(plain.gradients)).all() and scaled.loss == plain.loss


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30, 2.0**21])
def test_a_gradient_that_does_not_fit_reads_as_nan_and_spares_the_loss(value):
    """Each part of 2 ** 21 fits an int64, but the sum of eight would wrap around to zero."""
    part = drawn(0)._replace(gradients=[tf.zeros([3, 50]), tf.one_hot(0, 7, float(value))])
    total = total_of([part] * 8)
    assert np.isnan(flat(total.gradients)).all() and np.isfinite(total.loss)


def test_large_statistics_fit_until_they_make_the_loss_nan():
    fitting, beyond = (total_of([drawn(0)._replace(batch_norm_updates=[tf.fill([5], x)])] * 2) for x in (1e8, 1e10))
    assert flat(fitting.batch_norm_updates).tolist() == [2e8] * 5 and np.isnan(beyond.loss)
