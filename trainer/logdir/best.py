"""Keeps the weights that validated best. A resumed run gets those that were best at its checkpoint."""

import dataclasses
import itertools
import json
import os
import re
import sys
from collections.abc import Mapping

import tensorflow as tf

from ...base.errors import UserError
from ...base.files import checkpoint_files, storage
from ...base.files.json_data import from_json
from ...base.files.outputs import MARK
from ..step.state import TrainState
from ..validation import AVERAGED, PREFIX
from .checkpoints import saved_steps
from .config import RunConfig
from .history import MetricsFile, is_validated

FOLDER = "best"
_FILE = re.compile(r"ckpt-(\d+)\.(json|index|data-\d{5}-of-\d{5})")


@dataclasses.dataclass(frozen=True)
class Record:
    step: int
    tag: str
    score: float
    is_averaged: bool
    data: str  # A digest of what was scored: scores on anything else do not compare.


def prefix_of(logdir: str, step: int) -> str:
    return os.path.join(logdir, FOLDER, f"ckpt-{step}")


def read_best(logdir: str, up_to_step: float = float("inf")) -> Record | None:
    """A record's .json file is written last, so one that a kill cut short does not count."""
    with storage.failing_as(f"Cannot read the best weights of {logdir} now", "Check your access, and try again."):
        steps = [step for name, step in files_in(logdir).items() if name.endswith(".json") and step <= up_to_step]
        return _read_record(prefix_of(logdir, max(steps))) if steps else None


def validations_since(best: Record, logdir: str, up_to_step: int) -> int:
    rows = MetricsFile(logdir).rows_back_from(up_to_step)
    return sum(map(is_validated, itertools.takewhile(lambda row: row["step"] > best.step, rows)))


def gives_best(logdir: str, config: RunConfig) -> bool:
    """Whether the best weights stand for the run: if --patience has run out, or the newest are worse than its start."""
    patience = config.settings.patience
    if not (best := read_best(logdir) if patience or config.rules.start_competes else None):
        return False
    if 0 < patience <= validations_since(best, logdir, sys.maxsize):
        return True
    if not (config.rules.start_competes and saved_steps(logdir)):
        return config.rules.start_competes
    rows = [row for row in MetricsFile(logdir).rows_back_from(sys.maxsize) if best.tag in row] or [{best.tag: 0}]
    # The last validation of a large set takes all of it, and then says nothing about the first.
    is_alike = all(rows[0].get(PREFIX + count) == rows[-1].get(PREFIX + count) for count in ("examples", "queries"))
    return not is_alike or rows[0][best.tag] < rows[-1][best.tag]


def _read_record(prefix: str) -> Record:
    try:
        return from_json(Record, json.loads(storage.read_bytes(f"{prefix}.json")))
    except ValueError as error:
        raise UserError(
            f"{prefix}.json is damaged: {error}. Restore it, or move the files {prefix}.* out of that folder."
        ) from None


class Best:
    """The previous best is kept until a checkpoint follows the new one, since a run may resume from before that."""

    def __init__(
        self, logdir: str, state: TrainState, score_name: str, data: str, step: int, takes_start: bool = False
    ) -> None:
        self.takes_start = takes_start  # Whether the weights of step 0 compete.
        self._logdir = logdir
        self._data = data
        self._score_name = score_name
        self._checkpoint = tf.train.Checkpoint(model=state.task, **{MARK: tf.Module()}, **state.ema.for_checkpoint())
        self._record = self._settled = read_best(logdir, step) if step else None
        storage.discard_temporaries(os.path.join(logdir, FOLDER))
        self._prune()

    def consider(self, step: int, scores: Mapping[str, float]) -> bool:
        """Whether these scores are the best so far. An earlier release may have scored learnt photos too."""
        data = self._data + "".join(f"-{count}" for tag, count in scores.items() if tag == f"{PREFIX}learnt_examples")
        for is_averaged, prefix in enumerate((PREFIX, f"{PREFIX}{AVERAGED}/")):
            tag, record = prefix + self._score_name, self._record
            if tag in scores and (record is None or record.data != data or scores[tag] > record.score):
                self._record = Record(step, tag, scores[tag], bool(is_averaged), data)
        if self._record is None or self._record.step != step:
            return False
        self._write(self._record)
        return True

    def settle(self) -> None:
        """To be called once a checkpoint is saved."""
        self._settled = self._record
        self._prune()

    def _write(self, record: Record) -> None:
        remedy = "The checkpoints are intact: mend the cause, such as a full disk, and run the command again."
        with storage.failing_as(f"Cannot save the best weights in {self._logdir}", remedy):
            self._prune(also=record.step)
            checkpoint_files.write(self._checkpoint, prefix := prefix_of(self._logdir, record.step))
            storage.write_atomically(f"{prefix}.json", json.dumps(dataclasses.asdict(record)).encode())

    def _prune(self, also: int | None = None) -> None:
        kept = {record.step for record in (self._settled, self._record) if record} - {also}
        for name, step in reversed(files_in(self._logdir).items()):  # The .json goes first.
            if step not in kept:
                storage.discard(os.path.join(self._logdir, FOLDER, name))


def files_in(logdir: str) -> dict[str, int]:
    """Our files in best/, each with its step."""
    matches = map(_FILE.fullmatch, storage.list_names(os.path.join(logdir, FOLDER)))
    return {match.string: int(match[1]) for match in matches if match}
