"""Messages and progress bars. Both go to standard error, which leaves standard output for results."""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from .files.json_data import to_json

SECONDS_PER_LINE = 30.0


class _Lines(tqdm):
    """Draws no bar. `update` says when a line is due."""

    def update(self, n: float | None = 1) -> None:
        if super().update(n):
            line = "{desc}: {n:,} of {total:,} after {elapsed}, {remaining} to go"
            say(self.format_meter(**self.format_dict | {"bar_format": line}))

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        pass

    def clear(self, nolock: bool = False) -> None:
        pass


def say(message: str) -> None:
    """Prints a line, above the progress bar if one is showing."""
    tqdm.write(message, file=sys.stderr)


def notice(message: str) -> None:
    say(f"Note: {message}")


def in_terminal() -> bool:
    return sys.stderr.isatty()


def progress_bar(description: str, total: int, *, hidden: bool = False, **options: Any) -> tqdm:
    """In a terminal, a bar that leaves no trace. In a log, a line now and then."""
    if in_terminal():
        return tqdm(desc=description, total=total, disable=hidden, leave=False, dynamic_ncols=True, **options)
    pace = {"delay": SECONDS_PER_LINE, "mininterval": SECONDS_PER_LINE, "maxinterval": math.inf, "miniters": 1}
    return _Lines(desc=description, total=total, disable=hidden, leave=False, **options | pace)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def ranges(numbers: Sequence[int]) -> str:
    """Rising numbers, as in "2, 5-9"."""
    groups = itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def aligned(rows: Sequence[Sequence[str]], most: int = 200) -> str:
    """A table for the terminal. A cell of more than `most` letters keeps its start and its end."""
    cut = [[x if len(x) <= most else f"{x[: most // 2 - 3]}...{x[-most // 2 :]}" for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cut, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cut)


def print_json(value: Any) -> None:
    """A line of results, above the progress bar if one is showing."""
    tqdm.write(to_json(value), file=sys.stdout)
    sys.stdout.flush()
