"""Mixed precision and loss scaling."""

import numpy as np
import pytest
import tensorflow as tf

from evenstep.classes.targets import Targets
from evenstep.models.tasks.classifier import Classifier
from evenstep.models.tasks.registry import build_task
from evenstep.settings.train import TrainSettings
from evenstep.trainer.step import precision
from tests.harness import assert_close, assert_identical_runs, checkpoint, metrics, quick_run


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_layers_compute_in_16_bits_but_heads_and_losses_do_not(name):
    settings = TrainSettings(backbone="resnet_tiny", image_size=32, num_classes=3, delg_global_features=True)
    with precision.computing_in(f"mixed_{name}"):
        task = build_task(settings, channels=3)
    images = tf.random.stateless_uniform([2, 32, 32, 3], [0, 0])
    outputs = task(images)
    assert {features.dtype.name for features in outputs.maps.values()} == {name}
    values = task.training_values(images, Targets.of(tf.constant([0, 1])), None, tf.constant(True))
    assert {each.dtype for each in (*outputs[1:], *values.values(), *task.weights)} == {tf.float32}


@pytest.mark.slow
def test_bfloat16_delg_follows_float32(delg, delg_run, tmp_path):
    quick_run(logdir=tmp_path, precision="mixed_bfloat16", num_devices=2, stop_at=3, **delg)
    for row, expected in zip(metrics(tmp_path), metrics(delg_run)[:3], strict=True):
        assert row["loss/total"] == pytest.approx(expected["loss/total"], rel=0.02)
        assert row["loss/total"] != expected["loss/total"]


@pytest.fixture
def half(mlp):
    return mlp | {"precision": "mixed_float16", "micro_batch_size": 2, "clip_norm": 0.5, "save_interval": 1}


@pytest.mark.slow
def test_float16_gradients_are_unscaled_before_clipping(half, tmp_path):
    quick_run(logdir=tmp_path / "half", stop_at=1, num_devices=2, jit_compile=True, **half)
    quick_run(logdir=tmp_path / "full", stop_at=1, **half | {"precision": None})
    [row], [expected] = metrics(tmp_path / "half"), metrics(tmp_path / "full")
    assert row["loss_scale"] == 2**15 and row["grad_norm"] == pytest.approx(expected["grad_norm"], rel=0.01)
    actual, wanted = (checkpoint(tmp_path / name, 1) | {"loss_scale/good_steps": 0} for name in ("half", "full"))
    assert_close(actual, wanted, 2e-5)


def overflow_on_the_second_replica(monkeypatch, when):
    """Leaves the loss as it is, and makes its gradient infinite `when` the position is right."""
    original = Classifier.training_values

    def rigged(self, images, labels, seed, reported):
        factor = tf.where(when(seed[1]), np.inf, 1.0)
        blow_up = tf.custom_gradient(lambda loss: (loss, lambda gradient: gradient * factor))
        values = original(self, images, labels, seed, reported)
        return values | {"loss/total": blow_up(values["loss/total"])}

    monkeypatch.setattr(Classifier, "training_values", rigged)


def test_an_overflow_on_one_replica_makes_all_skip_the_step(half, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_INITIAL_SCALE", 64.0)
    overflow_on_the_second_replica(monkeypatch, lambda position: tf.equal(position, 8 + 6))
    options = half | {
        "backbone": "convnet",
        "optimizer": "adamw",
        "weight_decay": 0.1,
        "initial_lr": 1e-4,
        "stop_at": 3,
    }
    quick_run(logdir=tmp_path, num_devices=2, **options)
    rows, first, second, third = metrics(tmp_path), *(checkpoint(tmp_path, step) for step in (1, 2, 3))
    assert [row["loss_scale"] for row in rows] == [64, 64, 32]
    assert ["grad_norm" in row for row in rows] == [True, False, True]
    changed = {key for key in first if not np.array_equal(first[key], second[key])}
    assert changed == {"loss_scale/scale", "loss_scale/good_steps", "optimizer/iter", "save_counter"}
    assert third["optimizer/iter"] == 3 and not np.array_equal(second["model/head/kernel"], third["model/head/kernel"])


def test_overflowing_at_the_lowest_scale_is_divergence(half, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_INITIAL_SCALE", 4.0)
    overflow_on_the_second_replica(monkeypatch, lambda position: tf.equal(position % 8, 6))
    assert "diverged at step 3" in quick_run(logdir=tmp_path, status=3, **half).err


@pytest.mark.slow
def test_the_scale_grows_and_resumes_exactly_and_the_precision_may_change(half, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_INITIAL_SCALE", 8.0)
    monkeypatch.setattr(precision, "GROWTH_STEPS", 2)
    half["micro_batch_size"] = None
    quick_run(logdir=tmp_path / "whole", **half)
    assert [row["loss_scale"] for row in metrics(tmp_path / "whole")] == [8, 8, 16, 16, 32, 32]
    quick_run(logdir=tmp_path / "parts", stop_at=3, **half)
    quick_run(logdir=tmp_path / "parts")
    assert_identical_runs(tmp_path / "parts", tmp_path / "whole")
    result = quick_run(logdir=tmp_path / "parts", max_iters=7, precision="float32")
    assert "--precision changes from mixed_float16 to float32" in result.err
