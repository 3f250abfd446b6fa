"""Messages and progress bars. Both go to standard error, which leaves standard output for results."""

import sys
from typing import Any

from tqdm import tqdm

from .files.json_data import to_json


def say(message: str) -> None:
    """Prints a line, above the progress bar if one is showing."""
    tqdm.write(message, file=sys.stderr)


def notice(message: str) -> None:
    say(f"Note: {message}")


def in_terminal() -> bool:
    return sys.stderr.isatty()


def progress_bar(description: str, total: int, *, hidden: bool = False, **options: Any) -> tqdm:
    """A bar that shows only in a terminal and leaves no trace."""
    disable = hidden or not in_terminal()
    return tqdm(desc=description, total=total, disable=disable, leave=False, dynamic_ncols=True, **options)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def print_json(value: Any) -> None:
    """A line of results, above the progress bar if one is showing."""
    tqdm.write(to_json(value), file=sys.stdout)
    sys.stdout.flush()
