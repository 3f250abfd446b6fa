"""Files with one flag a line: those of --flagfile, and recipes."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..base.errors import UsageError, reason
from ..base.files.text import decode_lines, unquoted


def with_flag_files(arguments: Iterable[str], including: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each argument, after its file and line if it has any. absl would keep quotes, and guess the encoding."""
    for argument in (remaining := iter(arguments)):
        name, equals, path = argument.partition("=")
        if name in ("--flagfile", "-flagfile"):
            yield from read_flag_file(os.path.expanduser(path if equals else next(remaining, "")), including)
        else:
            yield "", argument


def read_flag_file(path: str, including: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    try:
        lines = [] if (real := os.path.realpath(path)) in including else decode_lines(Path(path).read_bytes(), path)
    except OSError as error:
        raise UsageError(f"Cannot read the flags in {path}: {reason(error)}. Check the path.") from None
    for number, line in enumerate(lines, start=1):
        if line and not line.startswith(("#", "//")):
            place = f"{path}, line {number}: "
            for inner, flag in with_flag_files([_as_flag(line, place)], (*including, real)):
                yield inner or place, flag


def _as_flag(line: str, place: str) -> str:
    """Quotes and backslashes pasted from a shell are dropped."""
    name, equals, value = (part.strip() for part in unquoted(line.removesuffix("\\").strip()).partition("="))
    if not name.startswith("-") or len(name.split()) > 1:
        raise UsageError(f"{place}`{line}` is not of the form --name=value.")
    if re.search(r"\s(#|--)", value) and not (unquoted(value) != value and value.count(value[0]) == 2):
        raise UsageError(
            f"{place}Give each flag and each comment a line of its own, or quote a value that holds ` #` or ` --`."
        )
    return name + equals + unquoted(value)
