"""metrics.jsonl, kept in step with TensorBoard's events and with the checkpoints."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...base.files import storage
from ...settings.train import TrainSettings
from ..summaries import Report
from ..validation import PREFIX
from .events import EventLog

FILE = "metrics.jsonl"
DIGEST = "state_digest"
_STOPPED = "stopped"  # Marks the digest of a save that an uninterrupted run would not have made.
Row = dict[str, Any]


class MetricsFile:
    def __init__(self, logdir: str) -> None:
        self._path = os.path.join(logdir, FILE)

    def row_at(self, step: int) -> Row | None:
        return row if (row := self.last_row(step)).get("step") == step else None

    def last_row(self, step: int) -> Row:
        """The newest up to that step; empty if there is none."""
        return next(self.rows_back_from(step), {})

    def rows_back_from(self, step: int) -> Iterator[Row]:
        """Those that hold more than the digest of a stop."""
        rows = (json.loads(line) for line in reversed(self._lines_up_to(step)) if _is_row_up_to(line, step))
        return (row for row in rows if row.keys() != {"step", DIGEST, _STOPPED})

    def cut_after(self, step: int) -> None:
        storage.write_atomically(self._path, b"".join(self._lines_up_to(step)))

    def append(self, row: Row) -> None:
        with storage.open_file(self._path, "ab") as file:
            file.write(_line(row))

    def replace_last(self, row: Row) -> None:
        storage.write_atomically(self._path, b"".join([*self._lines_up_to(row["step"] - 1), _line(row)]))

    def _lines_up_to(self, step: int) -> list[bytes]:
        """Parses only the lines at the end, which include any that a kill cut short."""
        lines = storage.read_bytes(self._path).splitlines() if storage.exists(self._path) else []
        while lines and not _is_row_up_to(lines[-1], step):
            lines.pop()
        return [line + b"\n" for line in lines]


def _line(row: Row) -> bytes:
    return json.dumps(row, allow_nan=False).encode() + b"\n"


def _is_row_up_to(line: bytes, step: int) -> bool:
    try:
        return json.loads(line)["step"] <= step
    except (ValueError, KeyError, TypeError):
        return False


class History:
    """A step is logged before it is saved, so a crash can leave extra entries but never missing ones."""

    def __init__(self, logdir: str) -> None:
        self._logdir = logdir
        self.events = EventLog(logdir)
        self.scores_pictures: dict[str, np.ndarray] = {}  # They go with the next scores that are logged.
        self._metrics = MetricsFile(logdir)

    def start_after(self, step: int) -> None:
        """Removes all trace of the stop too, so that a finished log does not show where the run was interrupted."""
        with self._writing():
            row = self._metrics.row_at(step) if step else None  # A run that never saved starts anew.
            self.events.start_after(step or -1, keep_validation=row is not None and is_validated(row))
            if row is None:
                self._metrics.cut_after(step - 1)
            else:
                traces = (DIGEST, _STOPPED) if _STOPPED in row else ()
                self._metrics.replace_last({tag: value for tag, value in row.items() if tag not in traces})

    def add_settings(self, step: int, settings: TrainSettings) -> None:
        with self._writing():
            self.events.add_settings(step, settings)

    def add(self, step: int, replicas: int, report: Report, scores: dict[str, float], digest: str = "") -> None:
        with self._writing():
            self.events.add(step, report.scalars, report.pictures)
            if scores:
                self.events.add(step, scores, self.scores_pictures)
            row: Row = {"step": step, "replicas": replicas} | dict(sorted(report.scalars.items())) | scores
            self._metrics.append(row | ({DIGEST: digest} if digest else {}))

    def add_digest_of_stop(self, step: int, digest: str) -> None:
        with self._writing():
            self._metrics.replace_last(
                (self._metrics.row_at(step) or {"step": step}) | {DIGEST: digest, _STOPPED: True}
            )

    def add_scores(self, step: int, replicas: int, scores: dict[str, float], digest: str = "") -> None:
        """Those of step 0, or of the newest step if its validation was interrupted."""
        with self._writing():
            self.events.add(step, scores, self.scores_pictures)
            row = self._metrics.row_at(step) or {"step": step, "replicas": replicas}
            self._metrics.replace_last(row | scores | ({DIGEST: digest} if digest else {}))

    def close(self) -> None:
        self.events.close()

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        remedy = "The checkpoints are intact: mend the cause, such as a full disk, and run the command again."
        return storage.failing_as(f"Cannot write the logs in {self._logdir}", remedy)


def is_validated(row: Row) -> bool:
    return any(tag.startswith(PREFIX) for tag in row)
