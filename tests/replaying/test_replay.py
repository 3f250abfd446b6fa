"""`replay` takes the very step that the run took."""

import csv
import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

import evenstep_api
from evenstep.replaying.retaking import config_at
from evenstep.replaying.spikes import Passed, describe_spikes
from evenstep.trainer.logdir.config import read_config
from tests.harness import dry_run, evenstep, metrics, printed, snapshot, training_batches, user_error


def table(folder):
    return list(csv.DictReader((folder / "batch.csv").open()))


@pytest.mark.parametrize(
    ("step", "devices", "start"), [(6, 2, "2 steps from the checkpoint"), (1, 1, "1 step from the")]
)
def test_a_deterministic_step_has_its_recorded_bits_on_other_devices(mlp, tmp_path_factory, step, devices, start):
    folder = tmp_path_factory.getbasetemp() / "replayed"
    if not (logdir := folder / "run").exists():
        evenstep(logdir=logdir, **mlp, deterministic=True, micro_batch_size=2, mixup_alpha=0.4, dropout_rate=0.2)
    before, result = snapshot(logdir), evenstep("replay", logdir=logdir, step=step, num_devices=devices, output=folder)
    line, loss = json.loads(result.out), metrics(logdir)[step - 1]["loss/total"]
    assert line == {"step": step, "loss/total": loss, "recorded": loss, "same": True} | (
        {"same_state": True} if step == 6 else {}
    )
    assert start in result.err and snapshot(logdir) == before
    losses = [float(row["loss"]) for row in table(folder)]
    assert losses == sorted(losses, reverse=True) and np.mean(losses) == pytest.approx(loss, rel=1e-5)


def test_it_names_and_shows_the_photos_that_made_the_loss(mlp, photos, tmp_path):
    shutil.copytree(photos, tmp_path / "photos")
    Image.new("RGB", (40, 40), (0, 255, 0)).save(tmp_path / "photos/blue/planted.png")
    evenstep("build", source=tmp_path / "photos", output_directory=tmp_path / "data")
    flags = mlp | {"train_file_pattern": tmp_path / "data/train-*", "max_iters": 14, "save_interval": 7}
    evenstep(logdir=tmp_path / "run", **flags, initial_lr=0.03)
    step = max(metrics(tmp_path / "run")[7:], key=lambda row: row["loss/total"])["step"]
    hints = evenstep("replay", logdir=tmp_path / "run", step=14, output=tmp_path).err
    assert f"batch:\n  step {step}: blue/planted.png" in hints
    assert evenstep_api.replay(logdir=tmp_path / "run", step=step, output=tmp_path)["same"]
    assert (table(tmp_path)[0]["id"], table(tmp_path)[0]["label"]) == ("blue/planted.png", "blue")
    assert Image.open(tmp_path / "batch.png").getpixel((80, 80)) == pytest.approx((0, 255, 0), abs=4)
    labels = training_batches(step, **flags)["labels"][-1]
    assert sorted(row["label"] for row in table(tmp_path)) == sorted(np.array(["blue", "green", "red"])[labels])


@pytest.mark.slow
def test_each_stretch_gets_the_settings_that_it_had_and_a_forged_log_shows(mlp, tmp_path):
    evenstep(logdir=(logdir := tmp_path / "run"), **mlp, stop_at=2)
    evenstep(logdir=logdir, initial_lr=0.2, label_smoothing=0.3, stop_at=4)
    evenstep(logdir=logdir, label_smoothing=0.1, max_iters=5)
    for path in [*logdir.glob("delf_tf2-ckpt/ckpt-2.*")]:
        path.unlink()
    assert printed("replay", logdir=logdir, step=4, num_devices=2, output=tmp_path)[0]["same"]
    rows = [row | {"loss/total": 0.01} for row in metrics(logdir)]
    (logdir / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert printed("replay", logdir=logdir, step=5, output=tmp_path)[0]["same"] is False
    assert "ends at step 5" in user_error("replay", logdir=logdir, step=6)
    assert "holds no run" in user_error("replay", logdir=tmp_path, step=1)


def test_steps_that_were_taken_again_after_a_lost_checkpoint_have_the_later_settings(mlp, tmp_path):
    dry_run(logdir=tmp_path, **mlp, stop_at=4)
    dry_run(logdir=tmp_path, initial_lr=0.2, stop_at=5)
    for path in [*tmp_path.glob("delf_tf2-ckpt/ckpt-[45].*")]:
        path.unlink()
    dry_run(logdir=tmp_path)
    assert [config_at(read_config(str(tmp_path)), step).settings.initial_lr for step in (2, 3)] == [0.01, 0.2]


@pytest.mark.slow
def test_a_start_with_a_fitted_head_replays_from_weights_that_have_moved(mlp, tmp_path):
    evenstep(logdir=tmp_path / "parent", **mlp)
    evenstep(logdir=tmp_path / "run", **mlp, init_from=tmp_path / "parent", fit_head=True, ema_decay=0.5)
    moved = (tmp_path / "parent").rename(tmp_path / "moved")
    assert printed("replay", logdir=tmp_path / "run", step=2, init_from=moved, output=tmp_path)[0]["same_state"]


def test_a_spike_is_a_rise_and_not_the_high_loss_of_the_start():
    passed = [Passed.of(step, loss, np.array([loss, loss])) for step, loss in enumerate([5, 4, 3, 2, 1, 1, 1, 2], 1)]
    assert describe_spikes(passed, lambda _: "ab").startswith("Step 8 rose most, from 1 to 2.")
    assert "rose" not in describe_spikes(passed[:5], lambda _: "ab")


PLUGIN = """
import tensorflow as tf
import evenstep_api

@evenstep_api.register_task("fragile")
class Fragile(evenstep_api.Classifier):
    def training_values(self, images, targets, seed, reported):
        values = super().training_values(images, targets, seed, reported)
        return values | {"loss/total": values["loss/total"] + %s}
"""


@pytest.mark.parametrize(
    ("term", "rate", "culprit"),
    [
        ("0", 1e30, "the output of the layer backbone/dense"),
        pytest.param(
            "tf.where(targets.classes[:, 0] == 1, float('nan'), 0.0)",
            0.01,
            "the loss of green/",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "tf.sqrt(tf.reduce_sum(self.head.bias**2))", 0.01, "the gradient of head/bias", marks=pytest.mark.slow
        ),
    ],
)
def test_a_run_that_diverges_prints_the_command_that_names_the_cause(mlp, tmp_path, monkeypatch, term, rate, culprit):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plugin.py").write_text(PLUGIN % term)
    flags = mlp | {"plugin": tmp_path / "plugin.py", "task": "fragile", "initial_lr": rate}
    _, *command = shlex.split(evenstep(logdir="my run", **flags, status=3).err.splitlines()[-1])
    (line,) = printed(*command)
    assert line["not_finite"].startswith(culprit) and line["recorded"] is line["same"] is None
    assert "green" not in culprit or table(tmp_path / "replay")[0]["loss"] == "nan"


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"descriptor_loss": "supcon", "deterministic": True},
        {"class_sample_rate": 0.9, "augment_repeats": 2, "ema_decay": 0.5, "max_bad_records": 1},
        {"fake_data": True},
    ],
)
def test_runs_for_retrieval_replay_too(small_delg, tmp_path, flags):
    evenstep(logdir=tmp_path / "run", **small_delg | flags, stop_at=5)
    assert printed("replay", logdir=tmp_path / "run", step=5, output=tmp_path)[0]["same"]
    assert len(table(tmp_path)) == 16
