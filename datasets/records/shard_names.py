"""The names of numbered shards, such as train-00001-of-00004. It needs no TensorFlow."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator

from ...base.errors import UserError, listing

SHARD_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5,})-of-(?P<total>\d{5,})(?P<suffix>(-[0-9a-f]{16})?\.[\w.]+)?")


def shard_name(stem: str, number: int, total: int) -> str:
    return f"{stem}-{number:05d}-of-{total:05d}"


def partial_sets(paths: Iterable[str], list_names: Callable[[str], list[str]]) -> Iterator[tuple[str, int, set[int]]]:
    """The stem, the total and the numbers present of each set that lacks shards. A pattern may leave some out."""
    found = filter(None, map(SHARD_NAME.fullmatch, paths))
    for stem, total in sorted({(shard["stem"], int(shard["total"])) for shard in found}):
        folder, name = os.path.split(stem)
        beside = filter(None, map(SHARD_NAME.fullmatch, list_names(folder or ".")))
        numbers = {int(each["number"]) for each in beside if (each["stem"], int(each["total"])) == (name, total)}
        if len(numbers) < total:
            yield stem, total, numbers


def require_whole_sets(paths: Iterable[str], flag: str, list_names: Callable[[str], list[str]] = os.listdir) -> None:
    for stem, total, numbers in partial_sets(paths, list_names):
        first = int(total in numbers)  # Some programs count from 1.
        missing = itertools.islice((n for n in range(first, first + total) if n not in numbers), 5)
        raise UserError(
            f"--{flag} finds only {len(numbers)} of the {total} shards of {stem}. To use a part on purpose, "
            "name its files one by one. Otherwise copy or build these again:"
            + listing([shard_name(stem, number, total) for number in missing], total=total - len(numbers))
        )
