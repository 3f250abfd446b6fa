"""Gradients of large class matrices that are kept as factors."""

import numpy as np
import pytest
import tensorflow as tf

from evenstep.base.runtime import borrowing_tensorflow
from evenstep.models.tasks.recorded_products import Recorded
from evenstep.trainer.step import low_rank
from evenstep.trainer.step.low_rank import ClassMatrix, LowRankGradient, factors_of
from tests.harness import assert_equal_steps, metrics, quick_run


@pytest.mark.parametrize(("is_normalised", "penalty"), [(True, 0.3), (False, 0.3), (False, 0.0)])
def test_the_norm_and_the_step_are_those_of_the_whole_gradient(is_normalised, penalty):
    rng = np.random.default_rng(0)
    rows, start, earlier = (rng.normal(size=shape).astype(np.float32) for shape in ([4, 130], [130, 7], [130, 7]))
    matrix, velocity = tf.Variable(start), tf.Variable(earlier)
    with tf.GradientTape() as tape:
        product = tf.matmul(rows, matrix)
        logits = product / tf.norm(matrix, axis=0) if is_normalised else product
        loss = tf.reduce_sum(tf.sin(logits)) + penalty * tf.nn.l2_loss(matrix)
    whole, upstream = tape.gradient(loss, [matrix, product])
    factors = factors_of(
        Recorded(tf.constant(rows), product, tf.norm(matrix, axis=0) if is_normalised else None), 8 * upstream
    )
    gradient = LowRankGradient(ClassMatrix("", matrix, is_normalised), factors, tf.constant(8.0), penalty)
    gradient.descend(velocity, 0.9, tf.constant(0.1))
    np.testing.assert_allclose(gradient.norm, tf.norm(whole), rtol=1e-5)
    np.testing.assert_allclose(velocity, 0.9 * earlier - 0.1 * whole, atol=1e-5)
    np.testing.assert_allclose(matrix, start + velocity, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"weight_decay": 0.1}, {"delg_global_features": None, "freeze": "backbone"}])
def test_a_run_takes_equal_steps_and_has_the_same_bits_on_two_devices(delg, tmp_path, monkeypatch, options):
    flags = delg | options | {"max_iters": 3, "layer_norms": True, "ema_decay": 0.9, "deterministic": True}
    flags["validation_file_pattern"] = None
    steps, descend = [], LowRankGradient.descend
    monkeypatch.setattr(LowRankGradient, "descend", lambda *given: steps.append(None) or descend(*given))
    with borrowing_tensorflow():
        quick_run(logdir=tmp_path / "whole", **flags)
        monkeypatch.setattr(low_rank, "_LEAST_ELEMENTS", 0)
        monkeypatch.setattr(low_rank, "_LEAST_SAVING", 0)
        for devices in (1, 2):
            quick_run(logdir=tmp_path / str(devices), num_devices=devices, **flags)
    assert len(steps) == 2 * (1 + 2)
    assert_equal_steps(tmp_path / "1", tmp_path / "whole")
    assert metrics(tmp_path / "1")[-1]["state_digest"] == metrics(tmp_path / "2")[-1]["state_digest"]
