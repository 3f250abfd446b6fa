"""Which temperature a run's weights get, and that everything applies it."""

import csv
import shutil

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import evenstep_api
from tests.harness import config, edit_json, evenstep, metrics, printed, quick_run, user_error


@pytest.fixture(scope="module")
def run(mlp, records, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("calibrated") / "run"
    flags = {"validation_file_pattern": records / "validation-*", "eval_interval": 4, "ema_decay": 0.5}
    quick_run(logdir=logdir, **mlp | flags)
    return logdir


def scores(logdir, image, **flags):
    (line,) = evenstep_api.load(logdir, **flags).predict(image, top_k=3)
    return np.array([each["score"] for each in line["top"]])


def test_each_checkpoint_gets_the_temperature_of_its_own_validation(run, photos, tmp_path):
    rows, image = {row["step"]: row for row in metrics(run)}, photos / "red/0.jpg"
    assert config(run)["calibration"] == rows[6]["validation/calibration"] != pytest.approx(1, abs=0.05)
    edit_json((plain := shutil.copytree(run, tmp_path / "plain")) / "config.json", calibration=None, rules={})
    cases = [
        ({}, rows[6]["validation/calibration"]),
        ({"ema": True}, rows[6]["validation/ema/calibration"]),
        ({"checkpoint": "4"}, rows[4]["validation/calibration"]),
        ({"checkpoint": "2"}, 1),
    ]
    for flags, temperature in cases:
        expected = softmax(np.log(scores(plain, image, **flags)) / temperature)
        np.testing.assert_allclose(scores(run, image, **flags), expected, atol=1e-4)
    np.testing.assert_array_equal(scores(run / "delf_weights", image), scores(run, image))


def test_predict_eval_and_exports_apply_what_the_config_says(run, photos, tmp_path):
    edit_json((logdir := shutil.copytree(run, tmp_path / "run")) / "config.json", calibration=0.2)
    (result,) = printed("eval", logdir=logdir, source=photos, split_by="random")
    rows = list(csv.DictReader((logdir / "eval/predictions.csv").open()))
    image, score = photos / rows[0]["id"], float(rows[0]["score"])
    assert score == pytest.approx(scores(logdir, image)[0], abs=1e-4) != pytest.approx(scores(run, image)[0], abs=0.01)
    assert result["calibration_error"] >= abs(np.mean([float(each["score"]) for each in rows]) - result["top1"]) - 1e-4
    assert "SavedModel" in evenstep_api.export(logdir=logdir, export_path=tmp_path / "saved")
    answer = (loaded := tf.saved_model.load(str(tmp_path / "saved"))).signatures["serving_bytes"]
    assert loaded and np.max(answer(tf.constant([image.read_bytes()]))["probabilities"]) == pytest.approx(
        score, abs=1e-3
    )
    edit_json(logdir / "config.json", calibration=0)
    assert '"calibration" must be above 0' in user_error("predict", logdir=logdir, images=image)


@pytest.mark.slow
def test_a_stored_run_keeps_its_scores_when_it_is_extended(released):
    evenstep(logdir=(logdir := released / "classifier"), max_iters=4)
    assert config(logdir)["calibration"] is None and "validation/top1" in metrics(logdir)[-1]
    assert "validation/calibration" not in metrics(logdir)[-1]
