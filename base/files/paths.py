"""Values that may be one path, a list of paths or a pattern. An existing file or folder always wins."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable


def split_list(text: str) -> tuple[str, ...]:
    """Commas separate paths, except within the name of a file or folder that exists."""
    pieces, paths = text.split(","), []
    while pieces:
        joined = (count for count in range(len(pieces), 1, -1) if _spans_commas(",".join(pieces[:count])))
        count = next(joined, 1)
        path, pieces = ",".join(pieces[:count]), pieces[count:]
        if path.strip():
            paths.append(_as_meant(path))
    return tuple(paths)


def _as_meant(path: str) -> str:
    return path if os.path.lexists(path) else os.path.expanduser(path.strip())


def _spans_commas(text: str) -> bool:
    """Whether the path exists at least as far as the name that holds its last comma."""
    path = _as_meant(text)
    end = path.find("/", path.rfind(","))
    return os.path.lexists(path if end < 0 else path[:end])


def absolute(path: str) -> str:
    return os.path.abspath(path) if path and "://" not in path else path


def last_name(path: str) -> str:
    """For what may be passed on to others. An absolute path tells of its user and machine."""
    return os.path.basename(path.rstrip("/")) if os.path.isabs(path) else path


def _local_names(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def matching(
    pattern: str,
    recursive: bool = False,
    exists: Callable[[str], bool] = os.path.exists,
    list_names: Callable[[str], list[str]] = _local_names,
) -> list[str]:
    """What a glob matches, name by name. A name that exists as it is written, such as `trip [2024]`, is no pattern."""

    def matching_in(folder: str, part: str) -> list[str]:
        if exists(literal := os.path.join(folder, part)):
            return [literal]
        if recursive and part == "**":
            return [folder, *glob.glob(os.path.join(glob.escape(folder), "**", "*"), recursive=True)]
        names = fnmatch.filter(list_names(folder or "."), part) if glob.has_magic(part) else []
        return [os.path.join(folder, name) for name in names if part.startswith(".") or not name.startswith(".")]

    root = re.match(r"(\w+://[^/]*)?/*", pattern)[0]  # type: ignore[index]
    paths = [root]
    for part in filter(None, pattern[len(root) :].split("/")):
        paths = [path for folder in paths for path in matching_in(folder, part)]
    return sorted(paths)
