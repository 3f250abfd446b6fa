"""Whole runs, and what they leave in their logdir."""

import io

import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.hparams import metadata as hparams_metadata

from evenstep.models.tasks.classifier import Classifier
from evenstep.trainer.distribute import devices
from tests.harness import config, dry_run, evenstep, metrics, quick_run

TAGS = {
    *("learning_rate", "global_steps_per_sec", "loss/desc/crossentropy", "loss/attn/crossentropy", "loss/recon/mse"),
    *("train_accuracy/desc", "train_accuracy/attn", "validation/desc", "validation/attn", "desc/scale_factor"),
    *("image_range/max", "image_range/min", "attention/max", "attention/min", "attention/mean"),
    *(f"attention/percent_{percent}" for percent in (25, 50, 75)),
    *(f"sparsity/block{name}" for name in ("0", "0mp", "1", "2", "3", "4")),
    *("loss/total", "loss/regularization", "grad_norm", "images_per_sec", "input_wait_fraction"),
    "validation/calibration",
    *(
        f"validation/{name}"
        for name in ("examples", "loss", "top1", "top5", "queries", "map@100", "recall@1", "recall@5")
    ),
}


def test_tensorboard_and_metrics_have_all_tags(delg_run):
    last = metrics(delg_run)[-1]
    assert last.keys() == TAGS | {"step", "replicas", "state_digest"}
    assert all(0.1 < last[tag] < 0.9 for tag in TAGS if tag.startswith("sparsity"))
    board = EventAccumulator(str(delg_run / "train_logs")).Reload()
    shown = {tag: tf.make_ndarray(board.Tensors(tag)[-1].tensor_proto) for tag in board.PluginTagToContent("scalars")}
    assert shown == pytest.approx({tag: last[tag] for tag in TAGS})
    assert board.PluginTagToContent("images").keys() == {"batch_images", "batch_attention", "validation/nearest"}
    pictures = board.Tensors("batch_images")[-1].tensor_proto.string_val[2:]
    assert [Image.open(io.BytesIO(picture)).size for picture in pictures] == [(32, 32)] * 3


def test_the_logdir_has_its_documented_layout(delg_run):
    assert tf.train.latest_checkpoint(delg_run / "delf_tf2-ckpt").endswith("ckpt-9")
    assert {path.name.split(".")[0] for path in delg_run.glob("[!.]*")} == {
        *("config", "metrics", "delf_weights", "delf_tf2-ckpt", "train_logs", "best", "learnt")
    }
    expected = {"format_version": 4, "class_names": ["blue", "green", "red"], "num_classes": 3, "shuffle_block": 1}
    assert expected.items() <= config(delg_run).items()


@pytest.mark.slow
def test_the_demo_reaches_95_percent_and_ends_with_the_tensorboard_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = evenstep(recipe="demo")
    last = metrics("runs/demo")[-1]
    assert last["validation/top1"] >= 0.95 and last["validation/examples"] == 355
    assert result.out.endswith("tensorboard --logdir=runs/demo\n")
    assert "1,442 training examples, 355 for validation, 10 classes" in result.err
    assert result.err.count("images/s") == len(metrics("runs/demo")) and "\r" not in result.err


@pytest.mark.slow
def test_debug_runs_eagerly_validates_and_takes_the_same_steps(mlp, records, tmp_path, monkeypatch):
    options = mlp | {"validation_file_pattern": records / "validation-*", "micro_batch_size": 4}
    quick_run(logdir=tmp_path / "graph", **options)
    eager, call = [], Classifier.call
    monkeypatch.setattr(Classifier, "call", lambda *a, **k: eager.append(tf.executing_eagerly()) or call(*a, **k))
    quick_run("--debug", logdir=tmp_path / "debug", num_devices=1, **options)
    assert len(eager) > 12 and all(eager)
    debug, graph = metrics(tmp_path / "debug")[-1], metrics(tmp_path / "graph")[-1]
    assert debug["validation/examples"] == 4 and debug["loss/total"] == pytest.approx(graph["loss/total"], rel=1e-4)


@pytest.mark.slow
def test_plain_delf_trains_without_an_autoencoder(delg, tmp_path):
    options = {"delg_global_features": False, "use_autoencoder": False, "use_augmentation": False, "clip_norm": 10}
    result = quick_run(logdir=tmp_path, **delg | options | {"micro_batch_size": None, "eval_interval": 9})
    rows = metrics(tmp_path)
    assert rows[-1].keys() - {"step", "replicas", "state_digest"} == TAGS - {"loss/recon/mse", "desc/scale_factor"}
    assert rows[-1]["loss/desc/crossentropy"] < rows[0]["loss/desc/crossentropy"] / 2
    assert "--delg_embedding_layer_dim has no effect" in result.err


def test_an_unusable_gpu_is_pointed_out_with_the_remedy(mlp, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert devices.unused_gpu_advice() is None  # The tests hide GPUs on purpose.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(devices, "_tensorflow_complaint", lambda: "Cannot dlopen some GPU libraries")
    said = dry_run(logdir=tmp_path / "run", stop_at=1, **mlp).err
    assert "It says: Cannot dlopen" in said and "pip install 'tensorflow[and-cuda]==2.20" in said


@pytest.mark.slow
@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="needs a TensorFlow that looks for a driver")
def test_a_driver_that_fails_is_reported_in_tensorflows_words(monkeypatch):
    monkeypatch.setattr(devices, "_driver_lists_gpu", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-2")  # Hides any real GPU, in a way that evenstep does not know.
    advice = devices.unused_gpu_advice()
    assert "failed call to cuInit" in advice and "upgrade the NVIDIA driver" in advice and "pip" not in advice


def test_tensorboard_shows_the_settings_and_their_changes(mlp, tmp_path):
    dry_run(logdir=tmp_path, stop_at=2, weight_decay_mask="<b>|.*kernel*", **mlp)
    dry_run(logdir=tmp_path, stop_at=4, initial_lr=0.5)
    board = EventAccumulator(str(tmp_path / "train_logs"), size_guidance={"tensors": 0}).Reload()
    (content,) = board.PluginTagToContent("hparams").values()
    values = hparams_metadata.parse_session_start_info_plugin_data(content).hparams
    assert values["initial_lr"].number_value == 0.01 and values["backbone"].string_value == "mlp"
    texts = {each.step: each.tensor_proto.string_val[0].decode() for each in board.Tensors("settings")}
    assert "--initial_lr=0.01\n" in texts[0] and "--initial_lr=0.5\n" in texts[2] and "stop_at" not in texts[0]
    assert "--weight_decay_mask=&lt;b&gt;|.*kernel*" in markdown_to_safe_html(texts[0])
