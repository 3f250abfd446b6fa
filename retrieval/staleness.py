"""Tells whether the entries of an index still match their files, and which files were really deleted."""

import functools
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator

from .index_parts import NO_FILE, Entry

MISSING, CHANGED, UNREACHABLE = "missing", "changed", "unreachable"
_DIGITS = 32


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def stamped(entry: Entry) -> Entry:
    """With what the file system says of its file now. Two files may have equal sizes and times, but not also these."""
    status = os.stat(entry.path)
    file = (status.st_ino * 1_000_003 + status.st_ctime_ns) % 2**63
    return entry._replace(size=status.st_size, time=status.st_mtime_ns, file=file)


def stale_among(entries: Iterable[Entry]) -> dict[str, str]:
    """What is wrong, by path."""
    return {entry.path: state for entry in entries if (state := staleness(entry))}


def staleness(entry: Entry) -> str:
    """Empty if nothing is known to be wrong. A new time alone is no change, since copying a collection gives one."""
    if entry.size == NO_FILE:
        return ""
    try:
        if (now := stamped(entry)).size != entry.size:
            return CHANGED
        if (now.time == entry.time and entry.file in (0, now.file)) or not entry.digest:
            return ""
        return "" if _digest_of_file(now) == entry.digest else CHANGED
    except (FileNotFoundError, NotADirectoryError):
        return MISSING
    except OSError:
        return UNREACHABLE


def doubtful_folders(missing: Iterable[str], present: Iterable[str]) -> dict[str, list[str]]:
    """Those of the missing photos that may lie on a disk that is not mounted, by the folder that is gone or empty.

    A photo was deleted if the nearest folder that is left above it holds, on its own disk, a photo that is present.
    A mount point holds none, and a folder of mount points, such as /Volumes, only those of other disks.
    """
    inhabited = {
        (above, device)
        for folder in set(map(os.path.dirname, present))
        for device in [_device(folder)]
        for above in upwards(folder)
        if above == folder or above != os.sep  # A container has its volumes right below the root, or lacks them.
    }

    @functools.cache
    def doubted(folder: str) -> str:
        gone = ""
        for above in upwards(folder):
            if os.path.lexists(above):  # A link to a disk that is gone has no device.
                if (above, _device(above)) in inhabited:
                    return ""
                return gone if gone and glob.glob("*", root_dir=above) else above
            gone = above
        return gone

    doubtful: dict[str, list[str]] = {}
    for path in missing:
        if folder := doubted(os.path.dirname(path)):
            doubtful.setdefault(folder, []).append(path)
    return doubtful


@functools.lru_cache(2**16)
def _digest_of_file(entry: Entry) -> str:
    with open(entry.path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


def _device(folder: str) -> int | None:
    return os.stat(folder).st_dev if os.path.exists(folder) else None


def upwards(folder: str) -> Iterator[str]:
    yield folder
    if (parent := os.path.dirname(folder)) != folder:
        yield from upwards(parent)
