"""The fitted temperature, and the calibration error."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from evenstep.models.tasks.losses import tempered
from evenstep.scoring.calibration import Reliability, fitted_temperature


def fitted(logits, is_right):
    scores = tempered(tf.constant(logits, tf.float32), lambda each: tf.reduce_max(tf.nn.softmax(each), axis=-1))
    return fitted_temperature(scores.numpy(), is_right)


def drawn(count, classes, spread=3):
    """Logits whose softmax is the truth, and whether their answers are right."""
    random = np.random.default_rng(0)
    logits = spread * random.normal(size=(count, classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1) == logits.argmax(axis=1)


@pytest.mark.parametrize(("temperature", "classes"), [(0.45, 10), (1, 2), (2.6, 10), (1.3, 5000)])
def test_it_finds_the_temperature_that_spoilt_honest_scores(temperature, classes):
    logits, is_right = drawn(4000 if classes < 100 else 500, classes, 3 if classes < 100 else 4)
    assert fitted(temperature * logits, is_right) == pytest.approx(temperature, rel=0.1)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = np.tile([2.0, 0, 0], (12, 1))
    assert 0.79 < softmax(logits[0] / fitted(logits, np.ones(12)))[0] < 13 / 14


def test_equal_logits_leave_the_temperature_at_one():
    assert fitted(np.zeros((20, 4)), np.arange(20) % 4 == 0) == pytest.approx(1)


def test_the_error_is_the_mean_gap_of_the_bins():
    scores, is_right = np.array([0.55, 0.55, 1.0, 0.92, 0.93, 0.95]), np.array([1, 1, 1, 0, 1, 0], bool)
    assert Reliability.of(scores, is_right).error == pytest.approx((2 * 0.45 + 4 * 0.45) / 6)
