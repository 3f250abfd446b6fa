"""Takes charge of a run's folder, without touching what belongs to another program or to an earlier training."""

import contextlib
import os
from collections.abc import Iterator

from ...base.errors import UserError
from ...base.files import checkpoint_files, storage
from ...base.files.locking import Lease, locked
from .. import bad_records
from . import best, checkpoints, config, history


@contextlib.contextmanager
def claimed(logdir: str) -> Iterator[Lease]:
    """Creates and locks the folder. A new folder that is still empty afterwards is removed."""
    checkpoint_files.require_writable_name(logdir, "logdir")
    with contextlib.ExitStack() as stack:
        with writing_to(logdir):
            _refuse_foreign(logdir)
            stack.enter_context(storage.folder_unless_unused(logdir))
            lease = stack.enter_context(locked(logdir))
            storage.discard_temporaries(logdir)
        yield lease


def writing_to(logdir: str) -> contextlib.AbstractContextManager[None]:
    return storage.failing_as(f"Cannot write to --logdir={logdir}", "Choose a folder that you may write to.")


def refuse_restart(logdir: str) -> None:
    """For a run without checkpoints. Starting at step 0 would replace whatever an earlier training has left."""
    with storage.failing_as(f"Cannot read {logdir} now", "Check your access to it, and try again."):
        if not checkpoints.awaits_first_save(logdir) and (results := _results_in(logdir)):
            weights = f"; --init_from={logdir} starts it from these weights" * (checkpoints.WEIGHTS in results[0])
            raise UserError(
                f"{logdir} holds {results[0]} of an earlier training, but no checkpoint to resume from. "
                f"Put its {checkpoints.FOLDER} back, or train in a new --logdir{weights}."
            )


def _results_in(logdir: str) -> list[str]:
    """What training would write over."""
    weights = [checkpoints.WEIGHTS + each for each in checkpoint_files.suffixes_of(f"{logdir}/{checkpoints.WEIGHTS}")]
    metrics = os.path.join(logdir, history.FILE)
    logs = [history.FILE] if storage.exists(metrics) and storage.read_bytes(metrics, 1) else []
    return [*weights, *(os.path.join(best.FOLDER, name) for name in best.files_in(logdir)), *logs]


def _refuse_foreign(logdir: str) -> None:
    if storage.exists(logdir) and not storage.is_folder(logdir):
        raise UserError(f"--logdir={logdir} is a file. Name a folder.")
    names = storage.list_names(logdir)
    if config.FILE in names:
        config.read_config(logdir)
        return
    taken = [name for name in names if name in (checkpoints.FOLDER, bad_records.FILE) or name.endswith(".index")]
    if results := taken or _results_in(logdir):
        raise UserError(
            f"{logdir} holds {results[0]} but no {config.FILE}, so it is another trainer's and is left untouched. "
            f"Choose a new --logdir; --init_from={logdir} starts it from those weights."
        )
