"""Saving and rotating delete or replace only what the run wrote."""

import os
import time

import pytest
import tensorflow as tf

from evenstep.base.errors import UserError
from evenstep.base.files import checkpoint_files, storage
from evenstep.trainer.logdir import best, checkpoints
from tests.harness import printed, snapshot, user_error
from tests.parts import settings_for, state_for
from tests.samples import write_files


@pytest.fixture(scope="module")
def state():
    return state_for(settings_for(task="classify", backbone="mlp", image_size=2))


def test_rotation_stays_within_a_logdir_with_brackets(state, tmp_path):
    checkpoints.Checkpoints(str(tmp_path / "run1"), state).save(1)
    before, saver = snapshot(tmp_path / "run1"), checkpoints.Checkpoints(logdir := str(tmp_path / "run[1]"), state)
    for step in range(1, 13):
        saver.save(step)
    assert snapshot(tmp_path / "run1") == before and checkpoints.saved_steps(logdir) == list(range(3, 13))
    saver.restore(checkpoints.newest_valid_step(logdir))


def test_one_checkpoint_in_three_hours_is_kept_for_good(state, tmp_path, monkeypatch):
    saver = checkpoints.Checkpoints(str(tmp_path), state)
    for step in range(1, 19):
        monkeypatch.setattr(time, "time", lambda step=step: 3600.0 * step)
        saver.save(step)
    assert checkpoints.saved_steps(str(tmp_path)) == [4, 7, *range(9, 19)]


def test_saving_leaves_files_with_similar_names_alone(state, tmp_path):
    names = ("best/ckpt-5000.pt", "best/ckpt-1.index.bak", "thesis.tmp1", "cache.tmpdb/a", "delf_weights_temp_backup/a")
    mine = write_files(tmp_path, *names, ".writing-notes", "delf_tf2-ckpt/ckpt-1.data-notes")
    storage.discard_temporaries(str(tmp_path))
    keeper = best.Best(str(tmp_path), state, "top1", "data", 0)
    for step in range(1, 13):
        keeper.consider(step, {"validation/top1": step})
        checkpoints.Checkpoints(str(tmp_path), state).save(step)
        keeper.settle()
    assert mine.items() <= snapshot(tmp_path).items()


@pytest.mark.parametrize("name", ["best/ckpt-7.json", "bad_records.jsonl", "delf_weights.data-00000-of-00001"])
def test_a_folder_with_a_strangers_file_of_one_of_our_names_is_refused(mlp, tmp_path, name):
    mine = write_files(tmp_path, name)
    assert name in user_error(logdir=tmp_path, **mlp) and snapshot(tmp_path) == mine


@pytest.mark.parametrize("removed", [["delf_tf2-ckpt"], ["delf_tf2-ckpt", "delf_weights*"], ["delf_tf2-ckpt/*"]])
def test_a_run_whose_checkpoints_were_removed_never_starts_again(released, removed, mlp):
    run = released / "classifier"
    for path in [path for pattern in removed for path in run.glob(pattern)]:
        storage.remove(str(path))
    before = snapshot(run)
    assert all("earlier training" in user_error(logdir=run, **flags) for flags in ({}, mlp)) and snapshot(run) == before
    which = "newest" if list(run.glob("delf_weights*")) else "best"
    assert len(printed("predict", logdir=run, checkpoint=which, images=released / "photos/red")) == 8


def test_a_checkpoint_that_cannot_be_read_now_is_not_damaged(state, tmp_path, monkeypatch):
    for step in (1, 2):
        checkpoints.Checkpoints(str(tmp_path), state).save(step)
    reader = tf.compat.v1.train.NewCheckpointReader

    def outage(prefix):
        if prefix.endswith("ckpt-2"):
            raise tf.errors.OpError(None, None, "All 10 retry attempts failed", tf.errors.UNKNOWN)
        return reader(prefix)

    monkeypatch.setattr(tf.compat.v1.train, "NewCheckpointReader", outage)
    assert checkpoints.newest_valid_step(str(tmp_path)) == 2
    os.remove(data := checkpoints.path_of(str(tmp_path), 2) + ".data-00000-of-00001")
    os.symlink("/an/unmounted/disk", data)
    with pytest.raises(UserError, match=r"Cannot read .*ckpt-2 now.*may well be intact"):
        checkpoint_files.find_damage(checkpoints.path_of(str(tmp_path), 2))
