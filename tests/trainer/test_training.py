import io
import os
import pty
import sys
import termios

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from evenstep.datasets.records import schema
from evenstep.models.tasks.classifier import Classifier
from evenstep.trainer import loop
from evenstep.trainer.distribute import devices
from evenstep.trainer.loop import steps_for_next_call
from evenstep.trainer.step.steps import Steps
from evenstep.workflows import planned_run
from main import main
from tests.harness import arguments, assert_identical_runs, checkpoint, config, evenstep, fault, metrics, snapshot
from tests.samples import dot, numbered_record, write_shard

TAGS = {
    *("learning_rate", "global_steps_per_sec", "loss/desc/crossentropy", "loss/attn/crossentropy", "loss/recon/mse"),
    *("train_accuracy/desc", "train_accuracy/attn", "validation/desc", "validation/attn", "desc/scale_factor"),
    *("image_range/max", "image_range/min", "attention/max", "attention/min", "attention/mean"),
    *(f"attention/percent_{percent}" for percent in (25, 50, 75)),
    *(f"sparsity/block{name}" for name in ("0", "0mp", "1", "2", "3", "4")),
    *("loss/total", "loss/regularization", "grad_norm", "images_per_sec", "input_wait_fraction"),
    *(f"validation/{name}" for name in ("examples", "loss", "top1", "top5")),
}


def test_tensorboard_and_metrics_have_all_tags(delg_run):
    last = metrics(delg_run)[-1]
    assert last.keys() == TAGS | {"step", "replicas"}
    assert all(0.1 < last[tag] < 0.9 for tag in TAGS if tag.startswith("sparsity"))
    board = EventAccumulator(str(delg_run / "train_logs")).Reload()
    shown = {tag: tf.make_ndarray(board.Tensors(tag)[-1].tensor_proto) for tag in board.PluginTagToContent("scalars")}
    assert shown == pytest.approx({tag: last[tag] for tag in TAGS})
    assert board.PluginTagToContent("images").keys() == {"batch_images", "batch_attention"}
    pictures = board.Tensors("batch_images")[-1].tensor_proto.string_val[2:]
    assert [Image.open(io.BytesIO(picture)).size for picture in pictures] == [(32, 32)] * 3


def test_the_logdir_has_its_documented_layout(delg_run):
    assert tf.train.latest_checkpoint(delg_run / "delf_tf2-ckpt").endswith("ckpt-9")
    assert {path.name.split(".")[0] for path in delg_run.glob("[!.]*")} == {
        *("config", "metrics", "delf_weights", "delf_tf2-ckpt", "train_logs", "best")
    }
    expected = {"format_version": 1, "class_names": ["blue", "green", "red"], "num_classes": 3, "shuffle_block": 1}
    assert expected.items() <= config(delg_run).items()


def test_the_demo_reaches_95_percent_and_ends_with_the_tensorboard_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = evenstep(recipe="demo")
    last = metrics("runs/demo")[-1]
    assert last["validation/top1"] >= 0.95 and last["validation/examples"] == 355
    assert result.out.endswith("tensorboard --logdir=runs/demo\n")
    assert "1,442 training examples, 355 for validation, 10 classes" in result.err
    assert result.err.count("images/s") == len(metrics("runs/demo")) and "\r" not in result.err


def test_results_do_not_depend_on_how_steps_are_grouped(mlp, tmp_path, monkeypatch):
    counts, run = [], Steps.run
    monkeypatch.setattr(Steps, "run", lambda self, *given: counts.append(given[1]) or run(self, *given))
    for size in (1, 5):
        monkeypatch.setattr(loop, "steps_for_next_call", lambda *_, size=size: size)
        evenstep(logdir=tmp_path / str(size), **mlp | {"max_iters": 9, "report_interval": 7, "save_interval": 99})
    assert counts == [1] * 9 + [1, 5, 1, 2]
    assert_identical_runs(tmp_path / "5", tmp_path / "1")


def test_calls_grow_to_about_a_second():
    assert [steps_for_next_call(*call) for call in [(1, 0.001), (100, 0.5), (100, 4.0), (1, 9.0)]] == [8, 200, 25, 1]


def test_cadence_subset_and_retention(mlp, records, tmp_path):
    options = {"max_iters": None, "epochs": 2.5, "report_interval": 5, "eval_interval": 4, "save_interval": 1}
    evenstep(logdir=tmp_path, validation_file_pattern=records / "validation-*", validation_examples=5, **mlp | options)
    examples = {row["step"]: row.get("validation/examples") for row in metrics(tmp_path)}
    assert examples == {4: 5, 5: None, 8: 5, 10: None, 12: 5, 13: 13}
    assert {path.stem for path in tmp_path.glob("delf_tf2-ckpt/*.index")} == {f"ckpt-{n}" for n in range(4, 14)}


def test_debug_runs_eagerly_validates_and_takes_the_same_steps(mlp, records, tmp_path, monkeypatch):
    options = mlp | {"validation_file_pattern": records / "validation-*", "micro_batch_size": 4}
    evenstep(logdir=tmp_path / "graph", **options)
    eager, call = [], Classifier.call
    monkeypatch.setattr(Classifier, "call", lambda *a, **k: eager.append(tf.executing_eagerly()) or call(*a, **k))
    evenstep("--debug", logdir=tmp_path / "debug", num_devices=1, **options)
    assert len(eager) > 12 and all(eager)
    debug, graph = metrics(tmp_path / "debug")[-1], metrics(tmp_path / "graph")[-1]
    assert debug["validation/examples"] == 4 and debug["loss/total"] == pytest.approx(graph["loss/total"], rel=1e-4)


def test_plain_delf_trains_without_an_autoencoder(delg, tmp_path):
    options = {"delg_global_features": False, "use_autoencoder": False, "use_augmentation": False, "clip_norm": 10}
    result = evenstep(logdir=tmp_path, **delg | options | {"micro_batch_size": None, "eval_interval": 9})
    rows = metrics(tmp_path)
    assert rows[-1].keys() - {"step", "replicas"} == TAGS - {"loss/recon/mse", "desc/scale_factor"}
    assert rows[-1]["loss/desc/crossentropy"] < rows[0]["loss/desc/crossentropy"] / 2
    assert "--delg_embedding_layer_dim has no effect" in result.err


def test_a_terminal_gets_a_bar_instead_of_lines(mlp, tmp_path, monkeypatch):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with open(terminal, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        assert main(arguments(logdir=tmp_path, **mlp)) == 0
        stream.flush()
        shown = os.read(screen, 65_536).decode()
    os.close(screen)
    assert "Training" in shown and "images/s" in shown and " left" in shown and "step 1/6" not in shown


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setattr(planned_run, "build_task", lambda *_: pytest.fail("The model was built."))


@pytest.mark.usefixtures("no_model")
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"train_file_pattern": "nowhere/train-*"}, "no file matches"),
        ({"validation_file_pattern": "nowhere/v-*"}, "--validation_file_pattern"),
        ({"train_file_pattern": None}, "holds no run"),
        ({"num_classes": 2}, "has the label 2, out of range"),
        ({"num_devices": 3}, "--batch_size=8 does not divide among 3 devices"),
        ({"num_devices": 2, "micro_batch_size": 8}, "Use 4"),
        ({"task": "delf", "backbone": "resnet_tiny", "local_feature_map_channels": 1024}, "has 64 channels"),
        ({"pp_eval": "decode(channels=1)|resize(8)"}, "channels"),
        ({"strategy": "multi_worker"}, "TF_CONFIG"),
    ],
)
def test_faults_come_before_the_model_and_leave_no_logdir(mlp, tmp_path, options, words):
    assert words in fault(logdir=tmp_path / "run", **mlp | options)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("no_model")
def test_unwritable_logdirs_are_faults(mlp, tmp_path):
    (tmp_path / "file").touch()
    assert "is a file" in fault(logdir=tmp_path / "file", **mlp)
    assert "Cannot write to --logdir" in fault(logdir=tmp_path / "file/run", **mlp)


@pytest.mark.usefixtures("no_model")
def test_validation_data_must_fit_the_training_classes(mlp, tmp_path):
    shard = write_shard(tmp_path / "shard", [numbered_record(0, 0), numbered_record(1, -1)])
    assert f"{shard}, record 1 (id '1') has the label -1" in fault(
        logdir=tmp_path / "a", validation_file_pattern=shard, **mlp
    )
    (tmp_path / "labels.txt").write_text("grene\nred\n")
    assert "'grene'. Did you mean green?" in fault(logdir=tmp_path / "a", validation_file_pattern=shard, **mlp)


@pytest.mark.parametrize("flag", ["train_file_pattern", "validation_file_pattern"])
def test_an_undecodable_record_is_named(mlp, tmp_path, flag):
    broken = schema.serialize(schema.EncodedImage(dot()[:-30], "PNG", 1, 1), b"x", 0)
    shard = write_shard(tmp_path / "shard", [*(numbered_record(n, n % 3) for n in range(20)), broken])
    message = fault(logdir=tmp_path / "run", **mlp | {flag: shard, "save_interval": 99})
    assert f"{shard}, record 20 (id 'x') cannot be read as an image" in message
    assert (tmp_path / "run/delf_tf2-ckpt/ckpt-6.index").exists() == (flag == "validation_file_pattern")


def test_divergence_names_the_exact_step_and_keeps_the_good_checkpoint(mlp, tmp_path, monkeypatch):
    evenstep(logdir=tmp_path, stop_at=2, **mlp | {"max_iters": 50})
    before = snapshot(tmp_path)
    monkeypatch.setattr(loop, "steps_for_next_call", lambda *_: 20)
    result = evenstep(logdir=tmp_path, initial_lr=1e30, report_interval=50, save_interval=50, status=3)
    assert "diverged at step 4" in result.err and "step 2 is untouched" in result.err
    assert all(path.read_bytes() == content for path, content in before.items() if "delf_" in str(path))
    evenstep(logdir=tmp_path, initial_lr=0.01, stop_at=5)
    assert all(np.isfinite(value).all() for value in checkpoint(tmp_path, 5).values())


def test_a_weight_that_overflows_is_never_saved(mlp, tmp_path):
    options = {"optimizer": "adamw", "initial_lr": 1e30, "weight_decay": 1e30, "save_interval": 1}
    assert "at step 1: the weight" in evenstep(logdir=tmp_path, status=3, **mlp | options).err
    assert not list(tmp_path.rglob("*.index"))


def test_an_unusable_gpu_is_pointed_out_with_the_remedy(mlp, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert devices.unused_gpu_advice() is None  # The tests hide GPUs on purpose.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert "pip install 'tensorflow[and-cuda]==2.20" in evenstep(logdir=tmp_path / "run", stop_at=1, **mlp).err
