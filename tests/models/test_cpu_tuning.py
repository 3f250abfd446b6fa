"""The forms that layers take when training on a CPU compute what the plain ones do."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from evenstep.models.cpu_kernels import winograd
from evenstep.models.tasks import delf_heads
from evenstep.trainer.step.accumulation import Accumulator
from tests.harness import assert_identical_runs, quick_run
from tests.parts import CPU, PlainFeed, settings_for, state_for


def noise(*shape, dtype=tf.float32):
    return tf.constant(np.random.default_rng(shape).normal(size=shape), dtype)


def with_gradients(function, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    upstream = tf.cast(noise(*result.shape), result.dtype)
    return [result, *tape.gradient(result, list(inputs), upstream)]


def assert_near(actual, expected, share):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(theirs).max() + 1e-7)


@pytest.mark.parametrize("sides", [(8, 8), (7, 13), (1, 2), (21, 4)])
def test_winograd_equals_a_convolution_in_double_precision(sides):
    inputs = noise(3, *sides, 40), noise(3, 3, 40, 24)
    exact = with_gradients(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), *(tf.cast(each, tf.float64) for each in inputs))
    assert_near(with_gradients(winograd.convolve, *inputs), exact, 1e-5)


def test_the_cosines_own_gradient_equals_the_automatic_one():
    inputs = noise(5, 12), noise(12, 30) * tf.range(1.0, 31)
    plain = with_gradients(lambda rows, matrix: tf.nn.l2_normalize(rows, 1) @ tf.nn.l2_normalize(matrix, 0), *inputs)
    assert_near(with_gradients(delf_heads.cosines, *inputs), plain, 1e-5)


@pytest.mark.parametrize(
    ("options", "mark"),
    [
        ({"task": "classify", "backbone": "convnet"}, "GatherV2"),
        ({"task": "classify", "backbone": "vit_mu2", "backbone_options": "width=64,exact_gelu=true"}, "backward"),
        ({"backbone": "mlp", "delg_global_features": True, "num_classes": 9000}, "across_columns"),
    ],
)
def test_a_tuned_step_has_the_gradients_of_a_plain_one(options, mark):
    settings = settings_for(batch_size=4, micro_batch_size=4, **options)
    state = state_for(settings)
    batch = {"images": noise(4, 32, 32, 3), "labels": tf.range(4) % 3, "seeds": tf.ones([4, 3], tf.int32)}
    arguments, gradients = (None, batch, tf.constant(1.0), tf.constant(False)), {}
    for debug in (False, True):
        accumulate = Accumulator(CPU, state, PlainFeed(), dataclasses.replace(settings, debug=debug))
        traced = tf.function(accumulate._add_micro_batch, autograph=False).get_concrete_function(*arguments)
        in_model = [
            str(op.node_def) for op in traced.graph.get_operations() if "backbone" in op.name or "f" in op.node_def.attr
        ]
        assert any(mark in each for each in in_model) != debug
        sums = accumulate.summation.read(traced(*arguments).totals, 1.0)
        gradients[debug] = tf.concat([tf.reshape(each, [-1]) for each in sums.gradients], 0)
    # Rounding can tip a ReLU or a maximum, so single values may differ by more.
    assert tf.norm(gradients[False] - gradients[True]) < 1e-3 * tf.norm(gradients[True])


@pytest.mark.slow
def test_a_tuned_run_resumes_exactly(mlp, tmp_path):
    flags = mlp | {"backbone": "convnet", "image_size": 32, "max_iters": 3}
    quick_run(logdir=tmp_path / "calm", **flags)
    quick_run(logdir=tmp_path / "stopped", stop_at=1, **flags)
    quick_run(logdir=tmp_path / "stopped")
    assert_identical_runs(tmp_path / "stopped", tmp_path / "calm")
