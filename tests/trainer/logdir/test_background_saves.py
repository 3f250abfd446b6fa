"""On GPUs and to buckets, training goes on while a checkpoint is written. A `file://` logdir counts as a bucket."""

import errno
import signal
import threading
import time
from unittest import mock

import pytest
import tensorflow as tf

from evenstep.base.errors import Diverged, UserError
from evenstep.base.files import checkpoint_files
from evenstep.base.signals import Stopped
from evenstep.models.tasks.registry import build_task
from evenstep.settings.train import TrainFlags
from evenstep.trainer import loop
from evenstep.trainer.distribute.cluster import Cluster
from evenstep.trainer.distribute.devices import one_machine
from evenstep.trainer.logdir import best
from evenstep.trainer.logdir.checkpoints import Checkpoints, saved_steps
from evenstep.trainer.step.state import create_state
from evenstep.trainer.step.steps import Steps
from tests.harness import assert_identical_runs, dry_run, quick_run
from tests.parts import settings_for


@pytest.fixture
def hold_saves(monkeypatch):
    """Each save is written only when the loop waits for it, as if the storage were very slow. Lists what happens."""
    happened, awaited, write, wait = [], threading.Semaphore(0), Checkpoints._write, Checkpoints.wait

    def held(self, step, *contents):
        assert awaited.acquire(timeout=60)
        write(self, step, *contents)
        happened.append(f"wrote {step}")

    def released(self):
        if self._writing:
            awaited.release()
        wait(self)

    def hold():
        monkeypatch.setattr(Checkpoints, "_write", held)
        monkeypatch.setattr(Checkpoints, "wait", released)
        monkeypatch.setattr(loop, "steps_for_next_call", lambda *_: 1)
        return happened

    return hold


@pytest.fixture
def full_at_step_4(monkeypatch):
    write = checkpoint_files.write

    def failing(content, prefix):
        if prefix.endswith("delf_tf2-ckpt/ckpt-4"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(content, prefix)

    monkeypatch.setattr(checkpoint_files, "write", failing)


@pytest.mark.parametrize(
    ("device", "logdir", "expected"),
    [("GPU", "runs/a", True), ("CPU", "runs/a", False), ("CPU", "ram://a", True), ("TPU", "ram://a", False)],
)
def test_which_runs_save_in_the_background(device, logdir, expected):
    assert Cluster(tf.distribute.get_strategy(), device).saves_in_background(TrainFlags(logdir=logdir)) == expected


def test_a_snapshot_writes_the_bytes_that_tensorflow_would_have(tmp_path):
    settings = settings_for(task="classify", backbone="mlp", image_size=2, optimizer="adamw", ema_decay=0.9)
    state = create_state(one_machine(2).strategy, lambda: build_task(settings, 3), settings)
    table = tf.Variable([1.0, 2.0])
    table.scatter_nd_update([[0]], [3.0])  # From now on, such updates write into the memory that a save reads.
    whole = tf.train.Checkpoint(model=state.task, optimizer=state.optimizer, table=table, **state.ema.for_checkpoint())
    checkpoint_files.write(whole, str(tmp_path / "direct"))
    snapshot = checkpoint_files.Snapshot(whole, {})
    table.scatter_nd_update([[0]], [4.0])
    for variable in state.updated_variables():
        variable.assign_add(tf.ones_like(variable))
    checkpoint_files.write(snapshot, str(tmp_path / "later"))
    direct, later = ({f.suffix: f.read_bytes() for f in tmp_path.glob(f"{stem}.*")} for stem in ("direct", "later"))
    assert len(direct) == 2 and later == direct


def test_steps_go_on_during_a_save_and_do_not_reach_it(mlp, tmp_path, hold_saves, monkeypatch):
    flags = mlp | {"max_iters": 4, "save_interval": 2}
    quick_run(logdir=tmp_path / "local", **flags)
    happened, run = hold_saves(), Steps.run
    monkeypatch.setattr(Steps, "run", lambda *given: happened.append("step") or run(*given))
    result = quick_run(logdir=f"file://{tmp_path}/bucket", **flags)
    assert happened == ["step"] * 4 + ["wrote 2", "wrote 4"] and result.err.count("Saved step") == 2
    assert_identical_runs(tmp_path / "bucket", tmp_path / "local")
    for pattern in ("*/ckpt-2.data*", "delf_weights.data*", "delf_weights.index"):
        local, bucket = (next(tmp_path.glob(f"{name}/{pattern}")).read_bytes() for name in ("local", "bucket"))
        assert bucket == local


def test_a_failed_save_stops_the_run_and_is_never_called_saved(mlp, tmp_path, full_at_step_4):
    said = dry_run(logdir=f"file://{tmp_path}", status=1, **mlp | {"max_iters": 9, "save_interval": 2}).err
    assert "Cannot save step 4" in said and "No space left" in said and "Saved step 4" not in said
    assert saved_steps(str(tmp_path)) == [2]


def test_the_best_weights_of_the_last_written_step_stay(mlp, records, tmp_path, hold_saves, monkeypatch):
    """A kill during a save resumes from the one before, and needs the weights that were best then."""
    hold_saves()
    kept, write = {}, Checkpoints._write
    score = loop.Loop._score
    monkeypatch.setattr(
        loop.Loop, "_score", lambda self, validator: score(self, validator) | {"validation/top1": self.step / 10}
    )

    def noting(self, step, *contents):
        write(self, step, *contents)
        kept[step] = sorted(set(best.files_in(str(tmp_path)).values()))

    monkeypatch.setattr(Checkpoints, "_write", noting)
    flags = {"validation_file_pattern": records / "validation-*", "eval_interval": 1, "save_interval": 1}
    dry_run(logdir=f"file://{tmp_path}", **mlp | flags | {"max_iters": 3})
    assert kept == {1: [1], 2: [1, 2], 3: [2, 3]} and set(best.files_in(str(tmp_path)).values()) == {3}


def test_a_diverged_run_names_the_save_that_was_under_way(mlp, tmp_path, hold_saves, monkeypatch):
    hold_saves()
    monkeypatch.setattr(
        loop.TrainState, "first_non_finite", lambda self: "w" if self.optimizer.iterations > 2 else None
    )
    said = dry_run(logdir=f"file://{tmp_path}", status=3, **mlp | {"save_interval": 2}).err
    assert "step 2 is untouched" in said and saved_steps(str(tmp_path)) == [2]


@pytest.mark.parametrize(("error", "status", "saved"), [(Diverged, 3, [2]), (UserError, 1, [2, 5])])
def test_a_failed_save_hides_no_error_of_a_validation(
    error, status, saved, mlp, records, tmp_path, hold_saves, full_at_step_4, monkeypatch
):
    """Diverged weights are never saved, and those before a bad record always are."""
    hold_saves()
    if error is Diverged:
        monkeypatch.setattr(loop.Loop, "_score", lambda *_: {"validation/loss": float("nan")})
    else:
        monkeypatch.setattr(loop.Loop, "_score", mock.Mock(side_effect=UserError("A bad record at step 5.")))
    flags = {"validation_file_pattern": records / "validation-*", "eval_interval": 5, "save_interval": 2}
    said = dry_run(logdir=f"file://{tmp_path}", status=status, **mlp | flags).err
    assert "Cannot save step 4" in said and "at step 5" in said and saved_steps(str(tmp_path)) == saved


def test_ctrl_c_again_and_again_leaves_no_thread_writing(mlp, tmp_path, monkeypatch):
    write, sync, is_locked = Checkpoints._write, loop.Loop._sync_hosts, []
    is_waited_for = threading.Event()

    def stop_at_step_3(self):
        if self.step == 3:
            is_waited_for.set()
            raise Stopped(signal.SIGINT)
        sync(self)

    def interrupting(self, *given):
        assert is_waited_for.wait(60)
        while self._writing:
            time.sleep(0.01)
        for _ in range(3):
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        write(self, *given)
        is_locked.append(any(tmp_path.glob(".lock*")))

    monkeypatch.setattr(loop, "steps_for_next_call", lambda *_: 1)
    monkeypatch.setattr(loop.Loop, "_sync_hosts", stop_at_step_3)
    monkeypatch.setattr(Checkpoints, "_write", interrupting)
    said = dry_run(logdir=f"file://{tmp_path}", status=130, **mlp | {"save_interval": 2}).err
    assert "Waiting for step 2" in said and is_locked == [True] and saved_steps(str(tmp_path)) == [2]
