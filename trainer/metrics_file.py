"""metrics.jsonl: one JSON object per reported step."""

import json
import os
from typing import Any

from base import storage

FILE = "metrics.jsonl"
Row = dict[str, Any]


class MetricsFile:
    def __init__(self, logdir: str) -> None:
        self._path = os.path.join(logdir, FILE)

    def row_at(self, step: int) -> Row | None:
        lines = self._lines_up_to(step)
        return row if lines and (row := json.loads(lines[-1]))["step"] == step else None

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
