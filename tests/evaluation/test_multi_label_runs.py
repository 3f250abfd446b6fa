"""Several labels an image, from the records to the export. An image's classes are its channels that are lit."""

import csv
import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

import evenstep_api
from evenstep.base.runtime import borrowing_tensorflow
from evenstep.datasets.preprocessing.mixing import Mixing
from evenstep.datasets.records import schema
from tests.harness import config, evenstep, metrics, planned, printed, quick_run, user_error
from tests.samples import encoded, example, write_shard
from tests.shortcuts import unoptimised_graphs
from tests.trainer.distribute.test_same_bits import assert_same_bits

NAMES = ["red", "green", "blue"]
LIT = list(itertools.product((0, 1), repeat=3))


def pixels(lit, side=8):
    return np.full((side, side, 3), 200, np.uint8) * np.uint8(lit)


def record(lit, side=8):
    image = schema.EncodedImage(encoded(pixels(lit, side)), "PNG", side, side)
    return schema.serialize(image, b"id", np.flatnonzero(lit).tolist())


@pytest.fixture(scope="module")
def flags(mlp, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lamps")
    (folder / "labels.txt").write_text("\n".join(NAMES))
    return mlp | {
        "train_file_pattern": write_shard(folder / "train", map(record, LIT * 2)),
        "validation_file_pattern": write_shard(folder / "validation", (record(lit, 9) for lit in LIT)),
        "use_augmentation": False,
        "initial_lr": 0.1,
        "max_iters": 9,
        "save_interval": 9,
    }


@pytest.fixture(scope="module")
def run(flags, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("run")
    assert "validation mAP 100.00%, F1 100.00%" in quick_run(logdir=logdir, **flags).out
    return logdir


def test_the_records_choose_the_loss_and_the_scores(run):
    assert config(run)["multi_label"] and config(run)["loss"] == "sigmoid"
    row = metrics(run)[-1]
    assert row["validation/examples"] == 8 and row["validation/exact_match"] == 1 and "validation/top1" not in row
    assert json.loads(next(run.glob("best/*.json")).read_text())["tag"] == "validation/map"


def test_predict_lists_every_class_that_is_there(run):
    model = evenstep_api.load(run)
    rows = model.predict([pixels(lit) for lit in LIT])
    assert [set(row["labels"]) for row in rows] == [set(itertools.compress(NAMES, lit)) for lit in LIT]
    assert rows[0]["label"] is None and rows[-1]["label"] == rows[-1]["labels"][0]
    assert rows[-1]["scores"] == sorted(rows[-1]["scores"], reverse=True)
    assert len(model.predict(pixels(LIT[0]), min_score=0)[0]["labels"]) == 3


def test_a_new_run_follows_its_own_data(run, mlp):
    settings = planned(init_from=run, **mlp).settings
    assert not settings.multi_label and settings.loss == "softmax"


@pytest.mark.parametrize("flag", [{"task": "delf", "backbone": "resnet_tiny", "image_size": 32}, {"loss": "softmax"}])
def test_what_needs_one_label_is_refused(flags, flag, tmp_path):
    assert "needs one label an image" in user_error(logdir=tmp_path, **flags | flag)


def test_records_by_others_need_the_flag(mlp, tmp_path):
    shard = write_shard(tmp_path / "a", [example(image=encoded(pixels(1)), label=each) for each in ([2, 0], [], [1])])
    flags = mlp | {"train_file_pattern": shard}
    assert "set --multi_label" in user_error(logdir=tmp_path / "run", **flags)
    train = planned(multi_label=True, **flags).train
    assert train.labelled().tolist() == [0, 1, 2] and not train.bad_records


def test_a_new_head_starts_at_the_frequency_of_a_yes(mlp, tmp_path):
    shard = write_shard(tmp_path / "a", [example(image=encoded(pixels(1)), label=n % 10) for n in range(200)])
    flags = mlp | {"train_file_pattern": shard, "multi_label": True}
    assert planned(**flags).settings.head_bias == pytest.approx(np.log(1 / 9), abs=0.06)
    assert planned(head_bias=0, **flags).settings.head_bias == 0


def test_mixing_blends_the_answers():
    labels, shares = tf.constant([[0, 2], [2, -1], [-1, -1]]), tf.fill([3, 2], 0.75)
    _, targets = Mixing(1.0, 0.0)(tf.zeros([3, 2, 2, 3]), labels, tf.zeros([3, 3], tf.int32), shares)
    assert targets.dense(3).numpy().tolist() == [[0.75, 0, 0.75], [0.25, 0, 1], [0, 0, 0.25]]


@pytest.mark.slow
def test_eval_check_and_export(run, flags, tmp_path):
    [scores] = printed("eval", init_from=run, validation_file_pattern=flags["validation_file_pattern"], output=tmp_path)
    logged = {tag: metrics(run)[-1][f"validation/{tag}"] for tag in ("examples", "loss", "map", "f1", "macro_f1")}
    assert {tag: scores[tag] for tag in logged} == pytest.approx(logged, rel=1e-4)
    table = list(csv.reader((tmp_path / "per_class.csv").open()))
    assert table[2] == ["1", "green", "4", "4", "4", *["1.0000"] * 4]

    assert "up to 3 an image; 2 show none" in evenstep("check", output=tmp_path / "sheet.png", **flags).out

    evenstep("export", logdir=run, export_path=tmp_path / "export")
    loaded = tf.saved_model.load(str(tmp_path / "export"))
    outputs = loaded.signatures["serving_default"](images=tf.constant(np.stack([pixels(lit) for lit in LIT])))
    np.testing.assert_array_equal(outputs["is_present"], LIT)
    assert outputs["label"].numpy()[:2].tolist() == [b"", b"blue"]


@pytest.mark.slow
def test_a_mixed_run_resumes_with_the_same_bits_on_other_devices(flags, tmp_path):
    flags = flags | {"deterministic": True, "micro_batch_size": 2, "mixup_alpha": 1, "cutmix_alpha": 1}
    flags |= {"max_iters": 4, "eval_interval": 2, "save_interval": 2, "ema_decay": 0.5, "max_bad_records": 1}
    with borrowing_tensorflow():
        quick_run(logdir=tmp_path / "one", **flags)
        quick_run(logdir=tmp_path / "more", stop_at=2, **flags)
        with unoptimised_graphs():  # As for the others, but on the real pipeline.
            evenstep(logdir=tmp_path / "more", num_devices=2)
    assert_same_bits(tmp_path / "more", tmp_path / "one")
    assert "validation/ema/map" in metrics(tmp_path / "one")[-1]
