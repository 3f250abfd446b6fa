"""A damaged file of ours, an absurd size or a machine that runs out gets one message, and never a wrong result."""

import json
import random
import re
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from evenstep.base.errors import UserError
from evenstep.base.files.json_data import to_json
from evenstep.datasets.preprocessing.op_strings import for_any_size
from evenstep.models.tasks.classifier import Classifier
from evenstep.retrieval import metrics
from evenstep.retrieval.index_store import Descriptors
from evenstep.trainer.step.accumulation import Accumulator
from evenstep.workflows import planned_run
from evenstep.workflows.diagnose import measuring
from evenstep.workflows.weight_sources import open_weights
from tests.harness import edit_json, fault, finish, launch, printed
from tests.models.test_backbones import BATCH, CPU, PlainFeed, settings_for, state_for
from tests.samples import encoded, example, write_shard


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_damaged_descriptors_are_noticed(released, is_old, filler):
    Descriptors(folder := str(released / "index")).add([("a.jpg", 0, 0)], [np.full(16, 0.25)])
    part = released / f"index/parts/00000{int(not is_old)}.npy"
    part.write_bytes(part.read_bytes()[:-16] + filler * 16)
    with pytest.raises(UserError, match=f"{part.name} or its .json file is damaged"):
        Descriptors(folder)


def test_a_sync_clients_copies_are_passed_over(released):
    for suffix in ("json", "npy"):
        (released / f"index/parts/000000 2.{suffix}").write_bytes(
            (released / f"index/parts/000000.{suffix}").read_bytes()
        )
    assert len(Descriptors(str(released / "index"))) == 24


def test_what_is_not_finite_is_printed_as_null():
    assert json.loads(to_json({"a": [float("nan"), {"b": -np.inf}], "c": 1.5})) == {"a": [None, {"b": None}], "c": 1.5}


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("index.json", {"scales": "1"}),
        ("index.json", {"scales": []}),
        ("index.json", {"max_side": None}),
        ("model/config.json", {"plugin": [1]}),
        ("model/config.json", {"class_names": [1, 2, 3]}),
        ("model/config.json", {"image_size": True}),
        ("model/config.json", {"freeze": "("}),
    ],
)
def test_wrong_types_in_our_files_are_named(released, file, change):
    edit_json(released / "index" / file, **change)
    assert f"{file} is damaged" in fault("search", index_path=released / "index", images=released / "photos")


@pytest.mark.parametrize(
    "flag",
    [
        *("batch_size=1e12", "num_classes=1e9", "num_devices=10000", "image_size=1e6", "max_iters=1e30"),
        *("epochs=1e300", "delg_embedding_layer_dim=1e9", "pp_train=decode|resize(99999)|resize(8)"),
    ],
)
def test_an_absurd_size_meets_a_stated_limit(mlp, tmp_path, flag):
    message = fault(f"--{flag}", logdir=tmp_path, train_file_pattern=mlp["train_file_pattern"], backbone="mlp")
    assert re.search(r"(from 1 to|at most) [\d,]+", message)


@pytest.mark.parametrize("error", [MemoryError(), tf.errors.ResourceExhaustedError(None, None, "OOM when allocating")])
def test_a_lack_of_memory_is_explained(mlp, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(planned_run, "build_task", fail)
    assert "Out of memory" in fault(logdir=tmp_path, **mlp)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_standard_output_on_a_full_disk_is_explained():
    with open("/dev/full", "w") as full:
        [result] = finish(launch({}, "--help", stdout=full))
    assert result.status == 1 and result.err.count("\n") == 1 and "No space left" in result.err


def test_a_run_ends_cleanly_while_a_huge_photo_is_being_decoded(tmp_path):
    huge = encoded(np.asarray(Image.new("L", (16_320, 12_240), 90)), "JPEG")
    shard = write_shard(tmp_path / "shard", [example(image=huge, label=label) for label in (0, 1)])
    flags = {"train_file_pattern": shard, "backbone": "mlp", "image_size": 8, "batch_size": 2, "max_iters": 1}
    assert finish(launch(flags | {"logdir": tmp_path / "run"}))[0].status == 0


def test_a_loss_that_is_already_a_mean_is_refused(monkeypatch):
    monkeypatch.setattr(Classifier, "training_values", lambda self, x, *_: {"loss/total": tf.reduce_mean(self(x))})
    settings = settings_for(task="classify", backbone="mlp")
    with pytest.raises(UserError, match="one value for each of the 2 examples"):
        Accumulator(CPU, state_for(settings), PlainFeed(), settings)(BATCH, tf.constant(1.0), tf.constant(False))


def test_diagnose_starts_somewhere_else_whatever_the_seed():
    plan, starts = type("Plan", (), {"train": None, "settings": settings_for()}), set()
    for _ in range(3):
        random.seed(0)
        with measuring._from_anywhere(plan, None) as step:
            starts.add(step)
    assert len(starts) > 1


def test_a_runs_strings_are_read_by_their_syntax(released):
    text = "decode(precise=True, channels=1)|resize_long(16)|pad_to_shape((16, 16, 1), 16)|central_crop(crop_size=8)"
    assert for_any_size(text + "|onehot(16)|cutout(16)", 8) == (
        "decode(precise=True, channels=1)|resize_long({image_size/0.5})|"
        "pad_to_shape(({image_size/0.5}, {image_size/0.5}, 1), 16)|central_crop(crop_size={image_size})|cutout(16)"
    )
    edit_json(released / "classifier/config.json", pp_eval=text)
    assert open_weights(str(released / "classifier")).channels == 1


def test_flags_override_what_weights_suggest_but_not_a_run(released):
    flags = {"images": released / "photos/red/0.jpg", "delg_gem_power": 2, "image_size": 24}
    assert printed("predict", ckpt_path=released / "delg", **flags) != printed(
        "predict", init_from=released / "delg", images=flags["images"]
    )
    assert "goes with --init_from" in fault("predict", logdir=released / "delg", **flags)


def test_a_flag_file_reads_alike_however_it_was_saved(tmp_path):
    (tmp_path / "flags").write_text(f"# Mine\r\n--flagfile={tmp_path}/flags\r\n--source=café\r\n", encoding="utf-16")
    assert "--source=café does not exist" in fault("build", flagfile=tmp_path / "flags", output_directory=tmp_path)


def test_many_copies_of_one_query_deepen_no_other_search(monkeypatch):
    random = np.random.default_rng(0)
    descriptors, labels = random.normal(size=(600, 4)).astype(np.float32), random.integers(0, 5, 600)
    index = {"descriptors": descriptors, "labels": labels, "fingerprints": np.maximum(np.arange(600), 399)}
    queries = {key: rows[398:] for key, rows in index.items()}
    expected = []
    for row in range(398, 600):
        others = np.flatnonzero(index["fingerprints"] != index["fingerprints"][row])
        is_hit = labels[others[np.argsort(-descriptors[others] @ descriptors[row], kind="stable")]] == labels[row]
        expected.append(metrics.average_precision_at_100(is_hit, is_hit.sum()))
    depths, nearest = [], metrics.nearest
    monkeypatch.setattr(metrics, "nearest", lambda *given: depths.append(given[2]) or nearest(*given))
    assert metrics.score_by_label(queries, index)["map@100"] == pytest.approx(np.mean(expected))
    assert max(depths) == 101
