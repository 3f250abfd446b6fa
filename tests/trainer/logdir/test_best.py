"""The weights that validated best."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf

from evenstep.inference.model import open_model
from evenstep.models.tasks.registry import build_task
from evenstep.settings.inference import ModelChoice
from evenstep.settings.train import TrainSettings
from evenstep.trainer.logdir import best
from evenstep.trainer.step.state import create_state
from tests.harness import metrics, quick_run, tensors


@pytest.mark.slow
def test_the_best_weights_outlive_their_checkpoint(mlp, records, tmp_path):
    options = {
        "validation_file_pattern": records / "validation-*",
        "eval_interval": 1,
        "max_iters": 30,
        "initial_lr": 0.1,
    }
    quick_run(logdir=tmp_path, **mlp | options | {"save_interval": 30})
    winner = max(metrics(tmp_path), key=lambda row: row["validation/top1"])
    assert 1 < winner["step"] < 30 and {path.name.split(".")[0] for path in tmp_path.glob("best/*")} == {
        f"ckpt-{winner['step']}"
    }
    quick_run(logdir=tmp_path / "short", stop_at=winner["step"], **mlp | options)
    model = open_model(ModelChoice(logdir=str(tmp_path), checkpoint="best"))
    np.testing.assert_array_equal(model.task.head.kernel, tensors(tmp_path / "short/delf_weights")["head/kernel"])


def test_the_best_winds_back_with_the_run(tmp_path):
    settings = TrainSettings(task="classify", backbone="mlp", image_size=2, num_classes=2)
    state = create_state(tf.distribute.get_strategy(), lambda: build_task(settings, 3), settings)
    keeper = best.Best(str(tmp_path), state, "top1", "data", 0)
    keeper.consider(1, {"validation/top1": 0.5})
    keeper.settle()
    keeper.consider(2, {"validation/top1": 0.6})
    keeper.consider(3, {"validation/top1": 0.4, "validation/ema/top1": 0.7})
    assert dataclasses.astuple(best.read_best(str(tmp_path))) == (3, "validation/ema/top1", 0.7, True, "data")
    keeper = best.Best(str(tmp_path), state, "top1", "other data", 1)
    assert [json.loads(path.read_text())["step"] for path in tmp_path.glob("best/*.json")] == [1]
    keeper.consider(2, {"validation/top1": 0.1})
    assert best.read_best(str(tmp_path)).step == 2
