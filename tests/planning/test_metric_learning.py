"""Whole runs with pair losses, sampled heads and classes that training never sees."""

import numpy as np
import pytest

from tests.harness import (
    ROOT,
    checkpoint,
    config,
    evenstep,
    event_steps,
    finish,
    fork,
    metrics,
    printed,
    quick_run,
    user_error,
)
from tests.samples import read_examples, write_photos
from tests.trainer.distribute.test_workers import start_pair

NAMES = [f"kind{number:02}" for number in range(12)]
OWN_GROUPS = r"^(\w+)/(?P<group>.+)"
TINY = {"backbone": "convnet", "image_size": 8, "delg_embedding_layer_dim": 8, "use_autoencoder": False}
TINY |= {"batch_size": 8, "max_iters": 4, "report_interval": 2}
SMALL = {"plugin": ROOT / "tests/small_backbone.py", "backbone": "small", "image_size": 16}


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("kinds"), dict.fromkeys(NAMES, 4) | {"lonely": 1})


def test_whole_classes_are_held_out_and_numbered_last(kinds, tmp_path):
    evenstep("build", source=kinds, output_directory=tmp_path, split_by="class", label_pattern=OWN_GROUPS)
    names = (tmp_path / "labels.txt").read_text().split()
    train, held_out = (read_examples(tmp_path, split) for split in ("train", "validation"))
    assert all(each["image/id"].decode().startswith(names[each["image/class/label"]]) for each in train + held_out)
    assert {each["image/class/label"] for each in train} == set(range(8)) and "lonely" in names[:8]
    assert sorted(each["image/class/label"] for each in held_out) == sorted([*range(8, 13)] * 4)


def test_too_few_classes_and_a_classifier_are_refused(photos, kinds, tmp_path):
    assert "--split_by=lookalike" in user_error("build", source=photos, output_directory=tmp_path, split_by="class")
    assert "retrieval" in user_error(logdir=tmp_path / "run", source=kinds, split_by="class", task="classify")


@pytest.mark.parametrize("loss", ["supcon", pytest.param("arcface", marks=pytest.mark.slow)])
def test_a_run_validates_on_classes_that_it_never_sees(kinds, tmp_path, loss):
    run, flags = tmp_path / "run", TINY | {"descriptor_loss": loss, "delg_global_features": True}
    said = quick_run(logdir=run, source=kinds, split_by="class", label_pattern=OWN_GROUPS, **flags).err
    last = metrics(run)[-1]
    assert f"(descriptor {last.get('loss/desc/supcon') or last['loss/desc/crossentropy']:.4f})" in said
    assert f"mAP@100 {last['validation/map@100']:.2%} on 20 queries" in said and "validation/top1" not in last
    assert config(run)["num_classes"] == 8 and event_steps(run)["validation/nearest"] == [4]
    assert ("model/cosine_weights" in checkpoint(run, 4)) == (loss == "arcface")
    [scores] = printed("eval", logdir=run)
    assert scores["map@100"] == pytest.approx(last["validation/map@100"]) and "top1" not in scores
    assert "already finished" in quick_run(logdir=run).err


@pytest.mark.slow
def test_a_pair_loss_validates_by_search_alone_teaches_and_names_no_class(delg, photos, tmp_path):
    run, flags = tmp_path / "run", delg | TINY | {"descriptor_loss": "multi_similarity", "eval_interval": 4}
    quick_run(logdir=run, **flags)
    assert {"validation/map@100", "validation/top1"} & metrics(run)[-1].keys() == {"validation/map@100"}
    [scores] = printed("eval", logdir=run, split_by="random")
    assert scores["map@100"] == pytest.approx(metrics(run)[-1]["validation/map@100"])
    assert (
        "top1" not in printed("eval", init_from=run, source=write_photos(tmp_path / "new", {"red": 3, "blue": 3}, 1))[0]
    )
    assert "search" in user_error("predict", logdir=run, images=photos / "red/0.jpg")

    quick_run(logdir=tmp_path / "student", teacher=run, **flags | {"validation_file_pattern": None})
    row = metrics(tmp_path / "student")[-1]
    terms = ("loss/distillation", "loss/desc/multi_similarity", "loss/attn/crossentropy", "loss/regularization")
    assert row["loss/total"] == pytest.approx(sum(row[tag] for tag in terms), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"descriptor_loss": "supcon", "precision": "mixed_float16", "jit_compile": True},
        {"descriptor_loss": "multi_similarity", "class_sample_rate": 0.3, "ema_decay": 0.9} | SMALL,
        {"sub_centers": 3, "class_sample_rate": 0.3, "optimizer": "adamw", "ema_decay": 0.9},
    ],
    ids=["supcon", "multi_similarity", "sampled"],
)
def test_the_bits_are_the_same_across_stops_on_any_devices_and_workers(records, tmp_path, options):
    flags = TINY | {"train_file_pattern": records / "train-*", "num_classes": 40, "backbone": "mlp"} | options
    flags |= {"deterministic": True, "micro_batch_size": 2, "max_iters": 4, "weight_decay": 0.01}
    moved = {"logdir": tmp_path / "moved"}
    results = finish(
        fork(flags | {"logdir": tmp_path / "calm"}), fork(flags | moved | {"num_devices": 2, "stop_at": 1})
    )
    results += finish(*start_pair(moved | {"stop_at": 3}))
    results += finish(fork(moved | {"num_devices": 4}))
    assert [each.status for each in results] == [0] * 5, results
    calm, moved = (checkpoint(tmp_path / name, 4) for name in ("calm", "moved"))
    assert calm.keys() == moved.keys() and all(np.array_equal(calm[key], moved[key]) for key in calm)
    assert metrics(tmp_path / "calm")[-1]["state_digest"] == metrics(tmp_path / "moved")[-1]["state_digest"]
