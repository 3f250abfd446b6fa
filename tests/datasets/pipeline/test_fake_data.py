"""--fake_data."""

import json

import pytest

from evenstep.datasets.pipeline.reader import RecordReader
from tests.harness import (
    assert_equal_steps,
    config,
    metrics,
    quick_run,
    user_error,
)


@pytest.mark.slow
def test_fake_data_needs_no_data_and_takes_equal_steps(mlp, tmp_path):
    flags = mlp | {"train_file_pattern": None, "dataset": "imagenet2012", "max_iters": 3, "micro_batch_size": 4}
    for devices in (1, 2):
        result = quick_run("--fake_data", logdir=tmp_path / str(devices), num_devices=devices, mixup_alpha=0.2, **flags)
    assert "nothing to check" in user_error("check", "--fake_data")
    assert "FAKE" in result.err and config(tmp_path / "1")["num_classes"] == 1000
    assert_equal_steps(tmp_path / "2", tmp_path / "1")
    result = quick_run("diagnose", "--fake_data", seconds_per_stage=0.01, num_devices=2, **flags)
    found = json.loads(result.out.splitlines()[-1])
    assert (found["read"], found["decode"]) == (None, None) and found["model"] > 0


def test_fake_and_real_data_never_share_a_run(mlp, records, delg_run, tmp_path, monkeypatch):
    assert "on real data" in user_error("--fake_data", logdir=delg_run, max_iters=20)
    monkeypatch.setattr(RecordReader, "fetch", None)
    flags = mlp | {"validation_file_pattern": records / "validation-*", "max_iters": None, "epochs": 1}
    quick_run("--fake_data", logdir=tmp_path, stop_at=2, **flags)
    assert (config(tmp_path)["num_classes"], config(tmp_path)["max_iters"]) == (3, 5)
    assert "on fake data" in user_error(logdir=tmp_path, **flags)
    quick_run("--fake_data", logdir=tmp_path)
    assert metrics(tmp_path)[-1]["step"] == 5 and "validation/top1" not in metrics(tmp_path)[-1]
