"""Bad records met in a run: named when they stop it, or counted and logged while --max_bad_records masks them."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ..base.console import counted, notice
from ..base.errors import UserError, listing, reason
from ..base.files import storage
from .distribute.cluster import Cluster
from .protocols import Feed

FILE = "bad_records.jsonl"
TAG = "bad_records"
_DATA_ERRORS = (
    tf.errors.DataLossError,
    tf.errors.InvalidArgumentError,
    tf.errors.NotFoundError,
    tf.errors.OutOfRangeError,
    tf.errors.PermissionDeniedError,
    StopIteration,
)


class BadRecords:
    """Each record counts once, however often it is read. Resuming restores the checkpoint's count.

    Without a logdir, nothing is stored.
    """

    def __init__(self, cluster: Cluster, logdir: str, limit: int, known: Mapping[str, str], step: int) -> None:
        self._cluster = cluster
        self._logdir = logdir
        self._path = os.path.join(logdir, FILE)
        self._limit = limit
        met = {row["record"]: row for row in self._read() if 0 < row["step"] <= step}
        # What indexing found has the step 0.
        self._rows = {key: {"step": 0, "record": key, "problem": problem} for key, problem in known.items()} | met
        if known and cluster.is_chief:
            notice(f"masking {counted(len(known), 'bad record')} of at most {limit}:{listing([*known.values()], 5)}")
        if self._rows or (logdir and storage.exists(self._path)):
            self._write()

    def scalars(self) -> dict[str, float]:
        return {TAG: len(self._rows)} if self._limit else {}

    def add(self, feed: Feed, met: Sequence[tuple[int, np.ndarray]]) -> None:
        """Takes each step with the `bad_records` of this host's batches in it. All hosts must call it together."""
        if not self._limit:
            return
        mine = [(step, *row) for step, rows in met for row in rows[rows[:, 0] >= 0].tolist()]
        before = len(self._rows)
        for step, *bad_record in sorted(self._of_all_hosts(mine)):
            if (key := feed.key_of(bad_record)) not in self._rows:
                self._rows[key] = {"step": step, "record": key, "problem": self._admit(feed, bad_record)}
        if len(self._rows) > before:
            self._write()

    def _admit(self, feed: Feed, bad_record: Sequence[int]) -> str:
        problem = feed.explain(bad_record)
        if problem is None:  # A transient failure. Masking it would make the run irreproducible.
            raise UserError("A read failed, and then succeeded. Check the disk or network, and run the command again.")
        count = len(self._rows) + 1
        if count > self._limit:
            raise UserError(
                f"{problem}. That makes {counted(count, 'bad record')}, more than --max_bad_records={self._limit}. "
                "Raise the limit, or run `check` to list them all."
            )
        if self._cluster.is_chief:
            notice(f"masking a bad record ({count} of at most {self._limit}): {problem}.")
        return problem

    def _of_all_hosts(self, mine: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        flat = [number for row in mine for number in row]
        most, width = self._cluster.exchange([len(flat), len(mine[0]) if mine else 0]).max(axis=0)
        if not most:
            return []
        rows = self._cluster.exchange(flat + [-1] * (most - len(flat))).reshape(-1, width)
        return [tuple(row) for row in rows.tolist() if row[0] >= 0]

    def _read(self) -> Iterator[dict]:
        if self._logdir and storage.exists(self._path):
            try:
                for row in map(json.loads, storage.read_bytes(self._path).splitlines()):
                    yield {"step": int(row["step"]), "record": str(row["record"]), "problem": row["problem"]}
            except (ValueError, KeyError, TypeError):
                raise UserError(
                    f"{self._path} is damaged. Restore it, or move it away; bad records are then counted anew."
                ) from None

    def _write(self) -> None:
        if self._logdir and self._cluster.is_chief:
            with storage.failing_as(f"Cannot write {self._path}", "Free some space, and run the command again."):
                storage.write_atomically(
                    self._path, "".join(f"{json.dumps(r)}\n" for r in self._rows.values()).encode()
                )


@contextlib.contextmanager
def explained(feed: Feed, first_step: int, steps: int) -> Iterator[None]:
    """Guards the work on some batches of `feed`. An error with no explanation is a bug and keeps its traceback."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise UserError(
            f"Out of memory: {reason(error)}. A smaller --micro_batch_size needs less and keeps the batch as it is."
        ) from None
    except _DATA_ERRORS:
        if bad_record := feed.find_bad_record(first_step, steps):
            raise UserError(
                f"{bad_record}. Restore that shard, or mask such records with --max_bad_records; `check` lists them."
            ) from None
        raise
