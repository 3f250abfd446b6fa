"""The same steps on any number of devices, with or without XLA."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests.harness import (
    assert_close,
    assert_equal_steps,
    checkpoint,
    config,
    dry_run,
    metrics,
    quick_run,
)


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "xla"), [(4, False), (2, True)])
def test_delg(small_delg, small_delg_run, tmp_path, devices, xla):
    quick_run(logdir=tmp_path, num_devices=devices, jit_compile=xla, stop_at=3, **small_delg)
    assert all(row["replicas"] == devices and row["grad_norm"] > 2 for row in metrics(tmp_path))
    assert_equal_steps(tmp_path, small_delg_run)


@pytest.fixture(scope="module")
def classifier(mlp):
    pp_train = "decode|inception_crop(8)|flip_lr|value_range(-1, 1)"
    options = {"backbone": "convnet", "dropout_rate": 0.5, "weight_decay": 0.01, "micro_batch_size": 2, "clip_norm": 1}
    return mlp | options | {"pp_train": pp_train, "save_interval": 1}


@pytest.fixture(scope="module")
def classifier_run(classifier, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("classifier")
    quick_run(logdir=logdir, stop_at=3, **classifier)
    return logdir


@pytest.mark.slow
def test_a_classifier_with_dropout_moves_between_device_counts(classifier, classifier_run, tmp_path):
    quick_run(logdir=tmp_path, num_devices=4, stop_at=1, **classifier)
    quick_run(logdir=tmp_path, num_devices=2, stop_at=2, jit_compile=True)
    quick_run(logdir=tmp_path, stop_at=3, jit_compile=False)
    assert [row["replicas"] for row in metrics(tmp_path)] == [4, 2, 1]
    assert_equal_steps(tmp_path, classifier_run)


@pytest.mark.slow
def test_adam_gets_the_same_first_gradient(classifier, tmp_path):
    moments, flags = [], classifier | {"backbone": "mlp"}
    for devices in (1, 4):
        quick_run(logdir=tmp_path / str(devices), num_devices=devices, stop_at=1, optimizer="adamw", **flags)
        saved = checkpoint(tmp_path / str(devices), 1)
        moments.append({key: value * 10 for key, value in saved.items() if key.endswith("/optimizer/m")})
    assert np.sqrt(sum((value**2).sum() for value in moments[0].values())) == pytest.approx(1, rel=1e-4)
    assert_close(*moments, 1e-5)


@pytest.mark.slow
def test_a_recorded_micro_batch_that_no_longer_fits_falls_with_a_notice(mlp, tmp_path):
    quick_run(logdir=tmp_path, stop_at=1, **mlp)
    result = quick_run(logdir=tmp_path, num_devices=4)
    assert "falls to 2" in result.err and "BatchNorm" in result.err
    assert config(tmp_path)["changes"] == [{"step": 1, "setting": "micro_batch_size", "old": 8, "new": 2}]


def test_layer_norms_add_up_and_change_nothing(classifier_run, tmp_path):
    logdir = shutil.copytree(classifier_run, tmp_path / "run")
    (logdir / "delf_tf2-ckpt/ckpt-3.index").unlink()
    quick_run("--layer_norms", logdir=logdir, stop_at=3)
    row, before, after = metrics(logdir)[-1], checkpoint(logdir, 2), checkpoint(logdir, 3)
    assert_close(after, checkpoint(classifier_run, 3), 0)
    gradients = [value for tag, value in row.items() if tag.startswith("layer_grad_norm/")]
    assert len(gradients) == 13 and np.linalg.norm(gradients) == pytest.approx(row["grad_norm"], rel=1e-5)
    old, new = (np.append(saved["model/head/kernel"], saved["model/head/bias"]) for saved in (before, after))
    assert row["layer_weight_norm/head"] == pytest.approx(np.linalg.norm(new), rel=1e-5)
    assert row["layer_update_norm/head"] == pytest.approx(np.linalg.norm(new - old), rel=1e-4)


def test_deterministic_asks_for_exact_kernels_and_no_tf32(mlp, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", lambda: asked.append("exact"))
    monkeypatch.setattr(tf.config.experimental, "enable_tensor_float_32_execution", asked.append)
    dry_run("--deterministic", logdir=tmp_path, stop_at=1, **mlp)
    assert asked == ["exact", False]


@pytest.mark.slow
def test_delg_on_a_vit_with_dropout_takes_equal_steps(delg, tmp_path):
    flags = delg | {
        "backbone": "vit_mu8",
        "backbone_options": "dropout=0.2,pool=token",
        "validation_file_pattern": None,
    }
    quick_run(logdir=tmp_path / "one", stop_at=3, **flags)
    quick_run(logdir=tmp_path / "two", stop_at=3, num_devices=2, jit_compile=True, **flags)
    assert_equal_steps(tmp_path / "two", tmp_path / "one")
