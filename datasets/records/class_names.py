"""labels.txt, in which line n names class n."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...base.errors import UserError
from ...base.files import storage
from ...base.files.text import decode_lines, normalized
from ...classes.matching import without_numbers
from .temporary import source_behind

LABELS_FILE = "labels.txt"
RELABELING_FILE = "relabeling.csv"
INDEX_FOLDER = "record_index"  # A folder, so that no pattern for the shards matches the files in it.


class ClassNames(NamedTuple):
    names: list[str]
    origin: str  # For messages.


def read_class_names(path: str) -> list[str]:
    with storage.failing_as(f"Cannot read the class names in {path}", "Check the path."):
        names = [normalized(line) for line in decode_lines(storage.read_bytes(path), path)]
    if not names:
        raise UserError(f"{path} is empty. Write one class name a line, starting with class 0.")
    if "" in names:
        raise UserError(
            f"{path}, line {names.index('') + 1}, is blank, so the class numbers after it are ambiguous. "
            "Remove the line, or name that class."
        )
    return names


def write_class_names(path: str, names: Sequence[str]) -> None:
    storage.write_atomically(path, "".join(f"{name}\n" for name in names).encode())


def class_names_beside(shard_paths: Iterable[str], label_offset: int = 0) -> dict[str, ClassNames]:
    """For each shard whose folder has some."""
    files = {path: os.path.join(os.path.dirname(path), LABELS_FILE) for path in shard_paths}
    found = {
        file: ClassNames(_names_in(file, label_offset), source_behind(file) or file)
        for file in set(files.values())
        if storage.exists(file)
    }
    return {path: found[file] for path, file in files.items() if file in found}


def _names_in(path: str, label_offset: int) -> list[str]:
    """Reads TF-Slim's `0:daisy` too. But what `build` wrote are whole names, even such as `0: healthy`."""
    lines = read_class_names(path)
    names = without_numbers(lines)
    is_shifted = label_offset < 0 and any(line.startswith("0:") for line in lines)  # Their numbers then show it.
    if names == lines or is_shifted or storage.is_folder(os.path.join(os.path.dirname(path), INDEX_FOLDER)):
        return lines
    return names
