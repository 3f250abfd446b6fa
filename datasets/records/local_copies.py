"""Plain local copies of shards: seeking in a compressed one would inflate it from the start each time."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator

from ...base.files import storage
from ...base.files.locking import locked

_COPY, _PARTIAL = "records", "partial"


def path_for(shard: str, digest: str) -> str:
    return _path(shard, f"{_COPY}-{digest}")


@contextlib.contextmanager
def sole_writer(shard: str) -> Iterator[None]:
    """Waits for any other process that is copying the same shard. `copying` and `keep` belong within it."""
    with contextlib.ExitStack() as stack:
        with _caching(shard):
            storage.make_folder(_path(shard))
            stack.enter_context(locked(_path(shard), wait=True))
            stack.callback(storage.discard, _path(shard, _PARTIAL))
            open(_path(shard, _PARTIAL), "wb").close()
        yield


def copying(shard: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Writes the chunks as they pass."""
    for chunk in chunks:
        with _caching(shard), open(_path(shard, _PARTIAL), "ab") as file:
            file.write(chunk)
        yield chunk


def keep(shard: str, digest: str) -> None:
    with _caching(shard):
        for earlier in storage.matching(_path(shard, f"{_COPY}*")):
            storage.remove(earlier)
        storage.publish(_path(shard, _PARTIAL), path_for(shard, digest))


def _path(shard: str, *name: str) -> str:
    """One folder per shard, so that a changed shard's copy replaces the old one and processes can queue for it."""
    return os.path.join(storage.cache_folder("records"), hashlib.sha256(os.fsencode(shard)).hexdigest(), *name)


def _caching(shard: str) -> contextlib.AbstractContextManager[None]:
    return storage.failing_as(
        f"Cannot keep a plain copy of {shard} in {storage.cache_folder('records')}",
        "Set EVENSTEP_CACHE_DIR to a writable folder with room for the data.",
    )
