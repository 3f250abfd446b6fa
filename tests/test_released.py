"""What earlier releases stored and offered. `released/make.py` made the files; they are never edited."""

import inspect
import json
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf

import evenstep_api
from evenstep import flags
from evenstep.datasets.building.encoding import forms_of
from evenstep.datasets.images.reading import read_picture
from evenstep.datasets.records import shard_index, tfrecord
from evenstep.inference.model import open_model
from evenstep.settings.inference import ModelChoice
from evenstep.settings.options import options_of
from evenstep.settings.train import TrainSettings
from evenstep.trainer.logdir.releases import MEANT_BY_FORMAT
from tests.harness import (
    ROOT,
    TIMINGS,
    config,
    dry_run,
    edit_json,
    evenstep,
    finish,
    launch,
    metrics,
    opened,
    printed,
    quick_run,
    slow_cases,
)
from tests.samples import read_examples

RUNS = ("delg", "classifier", "plugin")


def nearly(rows):
    """Processors round differently."""
    return [{k: v if isinstance(v, str) else pytest.approx(v, 2e-3, 1e-4) for k, v in row.items()} for row in rows]


@pytest.fixture
def outputs(released):
    return json.loads((released / "outputs.json").read_text())


@pytest.mark.parametrize("run", ["0.2.0/classifier", "0.3.0/patient"])
def test_no_default_of_today_reaches_a_stored_run(run):
    stored = config(ROOT / "tests/released" / run)
    assert options_of(TrainSettings).keys() <= set(stored).union(*MEANT_BY_FORMAT.values())


def test_every_flag_keeps_its_name(outputs):
    for command, defaults in outputs["flags"].items():
        assert defaults.keys() <= flags.COMMANDS[command].options.keys(), command


def test_every_name_of_the_api_keeps_its_arguments(outputs):
    """The fields of `TrainSettings` are read by name, so their order is free."""
    for name, arguments in outputs["api"].items():
        assert name in evenstep_api.__all__ and hasattr(evenstep_api, name)
        now = list(inspect.signature(getattr(evenstep_api, name)).parameters) if arguments else []
        assert set(arguments) <= set(now) if name == "TrainSettings" else now[: len(arguments)] == arguments


@pytest.mark.parametrize("run", slow_cases(RUNS, lambda run: run != "classifier"))
def test_a_run_is_scored_exported_and_resumed_as_its_release_would(released, outputs, run, monkeypatch):
    monkeypatch.chdir(released)
    expected = outputs[run]
    [scores] = printed("eval", logdir=run, checkpoint="best")
    assert [{name: scores[name] for name in expected["eval"]}] == nearly([expected["eval"]])
    rows = printed("predict", logdir=run, images="photos/red")
    assert rows == nearly(expected["predict"])

    evenstep("export", logdir=run, export_path="out", export_kind="global" if run == "delg" else "classifier")
    exported = tf.saved_model.load("out").signatures["serving_bytes"](tf.io.read_file("photos/red/0.jpg")[None])
    for name, values in expected["export"].items():
        np.testing.assert_allclose(exported[name], values, atol=1e-4)

    assert "resuming from step 3" in quick_run(logdir=run).err
    untimed = dict.fromkeys([*TIMINGS, "state_digest"], 0)  # 0.2 logged no digest.
    assert [row | untimed for row in metrics(run)] == nearly(row | untimed for row in expected["metrics"])


def test_an_index_is_searched_and_grows(released, outputs, photos, monkeypatch):
    monkeypatch.chdir(released)
    expected = nearly(outputs["search"][0]["results"])
    assert printed("search", index_path="index", images="photos/green/0.jpg", top_k=5)[0]["results"] == expected
    assert "25 photos, 1 added" in evenstep("index", index_path="index", logdir="delg", images=photos / "red/0.jpg").out
    [answer] = printed("search", index_path="index", images=photos / "red/0.jpg", top_k=99)
    assert len(answer["results"]) == 25 and answer["results"][0]["path"] == str(photos / "red/0.jpg")


def test_records_are_read_through_their_index_and_built_again_alike(released, monkeypatch):
    shards = sorted(released.glob("records/*-of-*"))
    before = [shard.read_bytes() for shard in shards]
    for shard in shards:
        os.utime(shard, ns=(0, shard_index.load(shard_index.path_beside(str(shard))).stamp[1]))  # Git keeps no times.
    with monkeypatch.context() as patch:
        patch.setattr(tfrecord, "plain_chunks", None)
        assert len(opened(released / "records/train-*")) == 18
    options = {
        "output_directory": released / "records",
        "validation_split_size": 0.25,
        "num_shards": 2,
        "split_by": "random",
    }
    evenstep("build", "--overwrite", source=released / "photos", **options)
    assert [shard.read_bytes() for shard in shards] == before


@pytest.fixture
def outputs_0_3(released_0_3):
    return json.loads((released_0_3 / "outputs.json").read_text())


def assert_same_scores(scores, expected, changed=""):
    """Apart from the intervals, which were too narrow. The loss on a source was that of photos encoded anew."""
    names = [name for name in expected if "interval" not in name and name != changed]
    assert [{name: scores[name] for name in names}] == nearly([{name: expected[name] for name in names}])


@pytest.mark.parametrize("run", slow_cases(("source", "deterministic", "patient"), lambda run: run != "patient"))
def test_a_run_of_0_3_gives_what_it_gave(outputs_0_3, run):
    expected, newest = outputs_0_3[run], {"logdir": run, "checkpoint": "newest"}
    assert_same_scores(*printed("eval", **newest), expected["eval"])
    assert_same_scores(*printed("eval", source="new", split_by="random", **newest), expected["eval_new"], "loss")
    assert printed("predict", images="new/red", **newest) == nearly(expected["predict"])
    assert printed("predict", logdir=run, images="new/red") == nearly(
        expected["predict_best" if run == "patient" else "predict"]
    )
    shutil.rmtree(f"{run}/source_records", ignore_errors=True)  # It must be built again alike.
    [result] = finish(launch({"logdir": os.path.abspath(run)})) if run != "patient" else [quick_run(logdir=run)]
    untimed = dict.fromkeys([*TIMINGS, "state_digest"], 0)
    assert result.status == 0 and [row | untimed for row in metrics(run)] == nearly(
        row | untimed for row in expected["metrics"]
    )


@pytest.mark.parametrize("run", ["source", "patient"])
def test_what_a_run_of_0_3_has_learnt_is_worked_out_from_its_records(released_0_3, run):
    """Some of its photos were turned upright, so its records have other pixels."""
    model = open_model(ModelChoice(logdir=run))
    photos = {f"{path.parent.name}/{path.name}": read_picture(str(path)) for path in released_0_3.glob("photos/*/*")}
    learnt = {name for name, picture in photos.items() if model.learnt.has(forms_of(picture, model.learnt.sides))}
    assert learnt == {each["image/id"].decode() for each in read_examples(released_0_3 / "records", "train")}
    assert any(name.endswith("/1.jpg") for name in learnt)


@pytest.mark.parametrize("index", slow_cases(("index", "small_index"), lambda index: index != "index"))
def test_an_index_of_0_3_keeps_its_view_its_labels_and_its_removal(outputs_0_3, index):
    def assert_same_answers():
        for answer, expected in zip(
            printed("search", index_path=index, images="new/red", top_k=99), outputs_0_3[index], strict=True
        ):
            assert (answer["label"], answer["results"]) == (expected["label"], nearly(expected["results"]))

    assert_same_answers()
    assert "23 photos, 0 added" in evenstep("index", index_path=index, prune=True).out
    opened = evenstep_api.open_index(index)
    opened.add("new/blue/2.jpg")
    opened.remove("new/blue/2.jpg")
    assert_same_answers()


@pytest.mark.slow
def test_the_exports_of_0_3_may_be_replaced_by_ones_that_answer_alike(released_0_3, outputs_0_3):
    for path in ("export", "export.tflite"):
        evenstep("export", "--overwrite", logdir="deterministic", export_path=path)
    signatures = tf.saved_model.load("export").signatures
    files = tf.constant([path.read_bytes() for path in sorted(released_0_3.glob("new/red/*"))])
    for name, key in {"classify_bytes": "probabilities", "describe_bytes": "descriptors"}.items():
        np.testing.assert_allclose(signatures[name](files)[key], outputs_0_3["export"][name], atol=1e-4)
    vectors = np.load("vectors.npy")
    evenstep("embed", index_path="index", output="vectors.npy")
    np.testing.assert_array_equal(np.load("vectors.npy"), vectors)


def test_a_stored_run_that_began_on_a_part_of_a_set_resumes(mlp, records, tmp_path):
    folder = shutil.copytree(records, tmp_path / "records")
    (folder / "train-00001-of-00003").unlink()
    named = ",".join(map(str, folder.glob("train-*")))
    dry_run(logdir=(run := tmp_path / "run"), stop_at=2, **mlp | {"train_file_pattern": named})
    edit_json(run / "config.json", rules={}, train_file_pattern=[str(folder / "train-*")])
    assert "resuming from step 2" in dry_run(logdir=run).err
