"""Saves and rotates checkpoints, and finds the newest one that can be trusted."""

import concurrent.futures
import os
import re
import time

import tensorflow as tf
from google.protobuf import text_format

from ...base.console import notice
from ...base.errors import UserError, listing, reason
from ...base.files import checkpoint_files, storage
from ...base.files.outputs import MARK
from ...base.signals import Stopped
from ...base.tf_internals import CheckpointState
from ..step.state import TrainState

FOLDER = "delf_tf2-ckpt"
WEIGHTS = "delf_weights"
_LISTING = "checkpoint"  # In the form of tf.train.CheckpointManager, for tf.train.latest_checkpoint.
_UNSAVED = ".unsaved"  # Marks a run that has yet to save, which tells it from one whose checkpoints were removed.
_KEEP_NEWEST = 10
_KEEP_EVERY_SECONDS = 3 * 3600
_NAME = re.compile(r"ckpt-(\d+)")


def path_of(logdir: str, step: int) -> str:
    return os.path.join(logdir, FOLDER, f"ckpt-{step}")


def saved_steps(logdir: str) -> list[int]:
    """Oldest first. The .index file is written last, so a save that was cut short does not count."""
    folder = os.path.join(logdir, FOLDER)
    with storage.failing_as(f"Cannot list {folder} now", "Check your access to it, and try again."):
        complete = [name.removesuffix(".index") for name in storage.list_names(folder) if name.endswith(".index")]
        on_disk = {int(match[1]) for match in map(_NAME.fullmatch, complete) if match}
        return sorted(on_disk | set(_read_listing(folder)[0]))


def awaits_first_save(logdir: str) -> bool:
    return storage.exists(os.path.join(logdir, FOLDER, _UNSAVED))


def newest_valid_step(logdir: str) -> int:
    """The step to resume from; 0 if nothing was saved yet."""
    damaged: list[str] = []
    for step in reversed(saved_steps(logdir)):
        path = path_of(logdir, step)
        if damage := checkpoint_files.find_damage(path):
            damaged.append(f"{path}: {damage}")
            continue
        if damaged:
            notice(f"using {path} instead of what is damaged:{listing(damaged)}")
        return step
    if damaged:
        raise UserError(
            f"Every checkpoint is damaged. Restore one, or train anew in another --logdir:{listing(damaged)}"
        )
    return 0


class Checkpoints:
    """Only one process may save. TensorFlow's manager would delete by glob, which can reach into other runs."""

    def __init__(self, logdir: str, state: TrainState, in_background: bool = False) -> None:
        self._logdir = logdir
        self._writer = concurrent.futures.ThreadPoolExecutor(1) if in_background else None
        self._writing: concurrent.futures.Future[None] | None = None
        self._folder = os.path.join(logdir, FOLDER)
        self._whole = tf.train.Checkpoint(
            **{MARK: tf.Module()},
            model=state.task,
            optimizer=state.optimizer,
            loss_scale=state.loss_scale,
            **state.ema.for_checkpoint(),
        )
        self._weights = tf.train.Checkpoint(root=state.task, **{MARK: tf.Module()})

    def restore(self, step: int) -> None:
        path = path_of(self._logdir, step)
        try:
            with checkpoint_files.literal(path) as prefix:
                self._whole.restore(prefix).expect_partial().assert_existing_objects_matched()
        except (AssertionError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise UserError(
                f"{path} does not fit the model in config.json: {reason(error)}. Is it from another run?"
            ) from None
        except storage.FILE_ERRORS as error:
            raise UserError(
                f"Cannot read {path} now: {reason(error)}. Check your access to it, and try again."
            ) from None

    def start_after(self, step: int) -> None:
        """Removes the temporary files of a killed process, and marks a run that has not saved yet."""
        storage.make_folder(self._folder)
        storage.discard_temporaries(self._folder)
        if step:
            storage.remove(os.path.join(self._folder, _UNSAVED))
        else:
            storage.write_atomically(os.path.join(self._folder, _UNSAVED), b"")

    def save(self, step: int) -> None:
        """In the background, the step is saved only once `wait` has returned."""
        self.wait()
        self._whole.save_counter.assign(step)  # Counting saves would depend on how often the run was stopped.
        if self._writer:
            whole = checkpoint_files.Snapshot(self._whole, {})
            weights = checkpoint_files.Snapshot(self._weights, whole.below("model/"))
            self._writing = self._writer.submit(self._write, step, weights, whole)
        else:
            self._write(step, self._weights, self._whole)

    @property
    def is_writing(self) -> bool:
        return self._writing is not None and not self._writing.done()

    def wait(self) -> None:
        """Until the last save is written. Raises its error, if it failed."""
        writing, self._writing = self._writing, None
        try:
            if writing:
                writing.result()
        except Stopped:  # The thread cannot be stopped, and must not write once the logdir's lease is given up.
            self._writing = writing
            self.wait()
            raise

    def _write(self, step: int, weights: checkpoint_files.Writable, whole: checkpoint_files.Writable) -> None:
        """The weights go first, so a saved step always has them too."""
        remedy = "The earlier checkpoints are intact: mend the cause, such as a full disk, and run the command again."
        with storage.failing_as(f"Cannot save step {step} in {self._logdir}", remedy):
            checkpoint_files.write(weights, os.path.join(self._logdir, WEIGHTS))
            checkpoint_files.write(whole, path_of(self._logdir, step))
            storage.remove(os.path.join(self._folder, _UNSAVED))
            self._rotate(step)

    def _rotate(self, newest: int) -> None:
        """Keeps the newest checkpoints, and one permanently every few hours. The permanent ones leave the listing."""
        times, last_kept = _read_listing(self._folder)
        now, newest_listed = time.time(), max(times, default=0)
        # A kill can leave a checkpoint unlisted, and a run that fell back leaves damaged ones listed past its step.
        unlisted = [step for step in saved_steps(self._logdir)[-_KEEP_NEWEST:] if step > newest_listed]
        times |= dict.fromkeys([*unlisted, newest], now)
        steps, last_kept, expired = sorted(step for step in times if step <= newest), last_kept or now - 1, []
        for step in steps[:-_KEEP_NEWEST]:
            if times[step] >= last_kept + _KEEP_EVERY_SECONDS:
                last_kept = times[step]
            else:
                expired.append(step)
        _write_listing(self._folder, {step: times[step] for step in steps[-_KEEP_NEWEST:]}, last_kept)
        for step in expired:
            checkpoint_files.remove(path_of(self._logdir, step))


def _write_listing(folder: str, times: dict[int, float], last_kept: float) -> None:
    names = [f"ckpt-{step}" for step in times]
    state = CheckpointState(
        model_checkpoint_path=names[-1],
        all_model_checkpoint_paths=names,
        all_model_checkpoint_timestamps=times.values(),
        last_preserved_timestamp=last_kept,
    )
    storage.write_atomically(os.path.join(folder, _LISTING), text_format.MessageToString(state).encode())


def _read_listing(folder: str) -> tuple[dict[int, float], float]:
    """When each listed checkpoint was saved, and the last one that was kept permanently. Nothing if it is damaged."""
    try:
        state = text_format.Parse(storage.read_bytes(os.path.join(folder, _LISTING)).decode(), CheckpointState())
    except (*storage.ABSENT, ValueError, text_format.ParseError):
        return {}, 0.0
    entries = zip(state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps, strict=False)
    times = {int(match[1]): saved for path, saved in entries if (match := _NAME.fullmatch(os.path.basename(path)))}
    return times, state.last_preserved_timestamp
