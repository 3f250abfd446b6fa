"""A run resumes exactly, whatever stopped it, or is refused and left as it was."""

import json
import resource
import shutil
import signal

import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from evenstep.base.files import locking
from evenstep.trainer.logdir import checkpoints, events
from evenstep.trainer.step.steps import Steps
from evenstep.trainer.validation import Validator
from tests.harness import (
    assert_identical_runs,
    config,
    dry_run,
    evenstep,
    event_steps,
    finish,
    fork,
    launch,
    metrics,
    quick_run,
    snapshot,
    user_error,
)


@pytest.fixture(scope="module")
def validated(mlp, records):
    return mlp | {"validation_file_pattern": records / "validation-*", "eval_interval": 2, "dropout_rate": 0.3}


@pytest.fixture(scope="module")
def whole(validated, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("whole")
    quick_run(logdir=logdir, **validated)
    return logdir


@pytest.fixture(scope="module")
def stopped_at_four(validated, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("stopped")
    assert "Stopped at step 4 of 6" in quick_run(logdir=logdir, stop_at=4, **validated).out
    return logdir


@pytest.fixture
def partial(stopped_at_four, tmp_path):
    """A run at step 4 of 6, in another place than where it began."""
    return shutil.copytree(stopped_at_four, tmp_path / "moved")


@pytest.mark.slow
def test_kills_within_and_around_saves_change_nothing(small_delg, small_delg_run, tmp_path):
    [first] = finish(launch(small_delg | {"logdir": tmp_path}, mishap="killed_within_second_save"))
    assert first.status == -signal.SIGXFSZ and list(tmp_path.glob("delf_tf2-ckpt/.writing-*/*"))
    assert metrics(tmp_path)[-1]["step"] == 6
    assert all(
        line.startswith(("Note: running the plugin", "Run", "Devices", "Data", "Model", "Length", "step", "Saved"))
        for line in first.err.splitlines()
    )

    [second] = finish(fork({"logdir": tmp_path}, mishap="killed_before_listing_a_save"))
    assert second.status == -signal.SIGKILL and "resuming from step 3" in second.err

    assert "resuming from step 6" in evenstep(logdir=tmp_path, **small_delg).err
    assert_identical_runs(tmp_path, small_delg_run)
    assert {path.name for path in tmp_path.glob("delf_*/*")} == {path.name for path in small_delg_run.glob("delf_*/*")}
    listed = tf.train.get_checkpoint_state(tmp_path / "delf_tf2-ckpt").all_model_checkpoint_paths
    assert [path.rpartition("-")[2] for path in listed] == ["3", "6", "9"]
    board = EventAccumulator(str(tmp_path / "train_logs")).Reload()
    assert [event.step for event in board.Tensors("loss/total")] == list(range(1, 10))


def test_a_moved_run_resumes_on_moved_data(partial, whole, records, tmp_path):
    moved = shutil.copytree(records, tmp_path / "data", copy_function=shutil.copy)
    quick_run(logdir=partial, train_file_pattern=moved / "train@3")
    assert_identical_runs(partial, whole)
    assert config(partial)["train_file_pattern"] == [str(moved / "train@3")] and config(partial)["changes"] == []


def test_half_written_logs_are_mended(partial, whole):
    with (partial / "metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "repl')
    with next(partial.glob("train_logs/*")).open("ab") as file:
        file.write(b"\x40\0\0\0\0")
    (partial / "delf_tf2-ckpt/checkpoint").write_text("\0\0\0")
    quick_run(logdir=partial)
    assert_identical_runs(partial, whole)


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("data-00000-of-00001", lambda content: content[:-100]),
        ("data-00000-of-00001", lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:]),
        ("data-00000-of-00001", None),
        ("index", lambda content: b""),
        ("index", lambda content: bytes(50) + content[50:]),
        ("index", None),
    ],
)
def test_any_damage_to_a_checkpoint_is_noticed(partial, capsys, suffix, damage):
    path = partial / f"delf_tf2-ckpt/ckpt-4.{suffix}"
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert checkpoints.newest_valid_step(str(partial)) == 2
    message = capsys.readouterr().err
    assert "ckpt-4" in message and "ckpt-2" in message


def test_a_run_resumes_exactly_from_before_the_damage(partial, whole):
    (partial / "delf_tf2-ckpt/ckpt-4.index").write_bytes(b"damaged")
    assert "resuming from step 2" in quick_run(logdir=partial).err
    assert_identical_runs(partial, whole)


def test_with_every_checkpoint_damaged_nothing_is_overwritten(partial):
    for path in partial.glob("delf_tf2-ckpt/*.index"):
        path.write_bytes(b"")
    before = snapshot(partial)
    assert "Every checkpoint is damaged" in user_error(logdir=partial)
    assert snapshot(partial) == before


def test_a_finished_run_says_so_and_can_be_extended(whole, validated, tmp_path):
    before = snapshot(logdir := shutil.copytree(whole, tmp_path / "run"))
    assert "already finished" in dry_run(logdir=logdir, **validated).err
    assert snapshot(logdir) == before
    result = dry_run(logdir=logdir, max_iters=8, clip_norm=2)
    assert "was 0 and becomes 0.0025" in result.err and "--clip_norm changes from 10.0 to 2.0" in result.err
    assert [row["step"] for row in metrics(logdir)] == list(range(1, 9))
    assert {"step": 6, "setting": "max_iters", "old": 6, "new": 8} in config(logdir)["changes"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "--seed: 0 in the run, 1 now"),
        ({"batch_size": 4}, "--batch_size: 8 in the run, 4 now"),
        ({"backbone": "convnet"}, "mlp in the run, convnet now"),
        ({"dataset_version": "gld_v1"}, "3 in the run, 14951 now"),
        ({"use_augmentation": False}, "True in the run, False now"),
        ({"recipe": "demo"}, "mlp in the run, resnet_tiny now"),
    ],
)
def test_what_defines_a_run_cannot_change(partial, change, words):
    before = snapshot(partial)
    message = user_error(logdir=partial, **change)
    assert words in message and "--init_from" in message
    assert snapshot(partial) == before


def test_other_data_or_classes_are_refused(partial, records, tmp_path):
    message = user_error(logdir=partial, train_file_pattern=records / "validation-*")
    assert "41 records" in message and "13 records" in message and "--init_from" in message
    renamed = shutil.copytree(records, tmp_path / "data")
    (renamed / "labels.txt").write_text("red\ngreen\nblue\n")
    patterns = {"train_file_pattern": renamed / "train-*", "validation_file_pattern": ""}
    assert "Class 0 is 'blue' in the run" in user_error(logdir=partial, **patterns)


def test_a_shipped_recipe_that_a_new_release_changed_leaves_an_older_run_as_it_was(mlp, tmp_path, monkeypatch):
    monkeypatch.setattr("evenstep.settings.recipes._RECIPES", tmp_path)
    recipe, logdir = tmp_path / "ours.flags", tmp_path / "run"
    recipe.write_text("".join(f"--{name}={value}\n" for name, value in mlp.items()))
    dry_run(logdir=logdir, recipe="ours", stop_at=1)
    newer_keys = ("recipe_release", "fake_data", "profile_steps")
    (logdir / "config.json").write_text(
        json.dumps({k: v for k, v in config(logdir).items() if k not in newer_keys} | {"format_version": 1})
    )
    recipe.write_text(recipe.read_text() + "--zero_head\n--initial_lr=0.5\n")
    dry_run(logdir=logdir, stop_at=2)
    assert "Finished at step 6" in dry_run(logdir=logdir, recipe="ours").out
    assert (config(logdir)["zero_head"], config(logdir)["initial_lr"]) == (False, 0.01)


def test_a_repeated_recipe_yields_to_the_run_but_an_edited_one_counts(mlp, tmp_path):
    recipe = tmp_path / "mine.flags"
    recipe.write_text("".join(f"--{name}={value}\n" for name, value in mlp.items()))
    dry_run(logdir=tmp_path / "run", recipe=recipe, max_iters=2)
    assert "already finished" in dry_run(logdir=tmp_path / "run", recipe=recipe).err
    recipe.write_text(recipe.read_text().replace("--max_iters=6", "--max_iters=3"))
    assert "Finished at step 3" in dry_run(logdir=tmp_path / "run", recipe=recipe).out


def test_a_run_that_never_saved_binds_nothing(mlp, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Checkpoints, "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            dry_run(logdir=tmp_path, **mlp)
    assert len(metrics(tmp_path)) == 2
    dry_run(logdir=tmp_path, **mlp | {"batch_size": 4, "max_iters": 1})
    assert [row["step"] for row in metrics(tmp_path)] == event_steps(tmp_path)["loss/total"] == [1]


def test_another_trainers_logdir_is_left_untouched(partial, mlp):
    (partial / "config.json").unlink()
    before = snapshot(partial)
    assert "--init_from" in user_error(logdir=partial, **mlp)
    assert snapshot(partial) == before and not (partial / ".lock").exists()


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda document: json.dumps(document | {"format_version": 99}), "later evenstep"),
        (lambda document: json.dumps(document | {"batch_size": "8"}), '"batch_size" cannot be "8"'),
        (lambda document: json.dumps(document)[:-9], "damaged"),
        (lambda document: "[]", "damaged"),
    ],
)
def test_an_unusable_config_is_explained(partial, edit, words):
    (partial / "config.json").write_text(edit(config(partial)))
    assert words in user_error(logdir=partial)


def test_a_second_process_is_refused(partial):
    with locking.locked(str(partial)):
        assert "in use by another evenstep (process" in user_error(logdir=partial)


def signal_before(monkeypatch, owner, call_number, signal_number):
    calls, run = [], owner.run

    def rigged(*arguments):
        calls.append(None)
        if len(calls) == call_number:
            signal.raise_signal(signal_number)
        return run(*arguments)

    monkeypatch.setattr(owner, "run", rigged)


@pytest.mark.parametrize(
    ("owner", "signal_number", "status", "step"),
    [(Steps, signal.SIGINT, 130, 3), (Validator, signal.SIGTERM, 143, 6)],
)
def test_a_signal_loses_neither_a_step_nor_a_validation(
    validated, whole, tmp_path, monkeypatch, owner, signal_number, status, step
):
    signal_before(monkeypatch, owner, 3, signal_number)
    assert f"Step {step} is saved" in quick_run(logdir=tmp_path, status=status, **validated).err
    assert metrics(tmp_path)[-1]["step"] == step and "validation/top1" not in metrics(tmp_path)[-1]
    assert f"resuming from step {step}" in quick_run(logdir=tmp_path).err
    assert_identical_runs(tmp_path, whole)


@pytest.mark.slow
def test_a_full_disk_is_explained_and_costs_no_checkpoint(partial, whole):
    before = {path: content for path, content in snapshot(partial).items() if "delf_tf2-ckpt" in str(path)}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # The weights fit; a checkpoint does not.
    try:
        message = user_error(logdir=partial)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot save step 6" in message and "full disk" in message
    assert {path: content for path, content in snapshot(partial).items() if "delf_tf2-ckpt" in str(path)} == before
    quick_run(logdir=partial)
    assert_identical_runs(partial, whole)


@pytest.mark.slow
def test_data_and_logdir_work_on_a_remote_file_system(photos, validated, whole):
    evenstep(
        "build",
        source=photos,
        output_directory="ram://bucket/data",
        validation_split_size=0.25,
        num_shards=3,
        split_by="random",
    )
    data = {
        "train_file_pattern": "ram://bucket/data/train-*",
        "validation_file_pattern": "ram://bucket/data/validation@3",
    }
    quick_run(logdir="ram://bucket/run", stop_at=3, shuffle_block=1, **validated | data)
    quick_run(logdir="ram://bucket/run")
    assert_identical_runs("ram://bucket/run", whole)
    dry_run(logdir="ram://bucket/blocks", stop_at=1, **validated | data)
    assert config("ram://bucket/blocks")["shuffle_block"] == 32


def test_winding_back_reads_only_the_newest_event_files(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "_FILE_BYTES", 100)
    log = events.EventLog(str(tmp_path))
    log.start_after(0, keep_validation=False)
    for step in range(1, 21):
        log.add(step, {"loss": 1.0}, {})
    log.close()
    read, original = [], events._read
    monkeypatch.setattr(events, "_read", lambda path: read.append(path) or original(path))
    events.EventLog(str(tmp_path)).start_after(16, keep_validation=False)
    assert len(read) <= 6 < len(list(tmp_path.glob("train_logs/*"))) and event_steps(tmp_path) == {
        "loss": list(range(1, 17))
    }
