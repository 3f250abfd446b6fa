"""Saves and retires checkpoints, and finds the newest one that can be trusted."""

import concurrent.futures
import contextlib
import os
import re

import tensorflow as tf

from ...base.console import notice
from ...base.errors import UserError, listing, reason
from ...base.files import checkpoint_files, storage
from ...base.files.outputs import MARK
from ...base.signals import Stopped
from ..step.state import TrainState

FOLDER = "delf_tf2-ckpt"
WEIGHTS = "delf_weights"
_LISTING = "checkpoint"
_UNSAVED = ".unsaved"  # Marks a run that has yet to save, which tells it from one whose checkpoints were removed.
_KEEP_NEWEST = 10
_KEEP_EVERY_HOURS = 3
_NAME = re.compile(r"ckpt-(\d+)")


def path_of(logdir: str, step: int) -> str:
    return os.path.join(logdir, FOLDER, f"ckpt-{step}")


def saved_steps(logdir: str) -> list[int]:
    """Oldest first. The .index file is written last, so a save that was cut short does not count."""
    folder = os.path.join(logdir, FOLDER)
    with storage.failing_as(f"Cannot list {folder} now", "Check your access to it, and try again."):
        complete = [name.removesuffix(".index") for name in storage.list_names(folder) if name.endswith(".index")]
        on_disk = {int(match[1]) for match in map(_NAME.fullmatch, complete) if match}
        return sorted(on_disk | set(_listed_steps(folder)))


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
    """A `tf.train.CheckpointManager` that can write in the background. Only one process may save."""

    def __init__(self, logdir: str, state: TrainState, in_background: bool = False) -> None:
        self._logdir = logdir
        self._writer = concurrent.futures.ThreadPoolExecutor(1) if in_background else None
        self._writing: concurrent.futures.Future[None] | None = None
        self._folder = os.path.join(logdir, FOLDER)
        self._staged = _Staged()
        self._manager: tf.train.CheckpointManager | None = None
        self._whole = tf.train.Checkpoint(**{MARK: tf.Module()}, **state.for_checkpoint())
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
            self._manager = self._manager or self._new_manager(step)
            self._staged.due = whole
            self._manager.save(step)
            storage.remove(os.path.join(self._folder, _UNSAVED))

    def _new_manager(self, step: int) -> tf.train.CheckpointManager:
        """It deletes by glob, which can reach into other runs, so it gets the folder under a name without wildcards."""
        listed, folder = _listed_steps(self._folder), checkpoint_files.literal_folder(self._folder, owner=self)
        if not listed:  # It would stumble over a listing that a power cut has left empty.
            storage.remove(os.path.join(self._folder, _LISTING))
        manager = tf.train.CheckpointManager(
            self._staged, folder or self._folder, _KEEP_NEWEST if folder else None, _KEEP_EVERY_HOURS
        )
        for unlisted in saved_steps(self._logdir)[-_KEEP_NEWEST:]:  # As a kill can leave one.
            if max(listed, default=0) < unlisted < step:
                manager.save(unlisted)
        return manager


class _Staged:
    """Stands for the checkpoint in its manager. TensorFlow's own write is neither flushed nor whole after a kill."""

    def __init__(self) -> None:
        self.save_counter = tf.Variable(0, trainable=False)
        self.due: checkpoint_files.Writable | None = None

    def _write(self, prefix: str, options: tf.train.CheckpointOptions) -> str:
        due, self.due = self.due, None
        if due:
            checkpoint_files.write(due, prefix)
        for list_and_retire in options.experimental_write_callbacks:
            list_and_retire(prefix)
        return prefix


def _listed_steps(folder: str) -> list[int]:
    """None if the listing is damaged."""
    with contextlib.suppress(ValueError):
        if state := tf.train.get_checkpoint_state(folder):
            names = map(os.path.basename, state.all_model_checkpoint_paths)
            return [int(match[1]) for match in map(_NAME.fullmatch, names) if match]
    return []
