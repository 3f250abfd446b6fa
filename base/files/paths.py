"""Values that may be one path, a list of paths or a pattern. An existing file or folder always wins."""

import os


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
