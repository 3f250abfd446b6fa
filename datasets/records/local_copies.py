"""Plain local copies of shards: seeking in a compressed one would inflate it from the start each time."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator

from ...base.files import storage
from ...base.files.locking import locked

_COPY = "records"


def folder_for(shard: str) -> str:
    """One folder per shard, so that a changed shard's copy replaces the old one and processes can queue for it."""
    return os.path.join(storage.cache_folder("records"), hashlib.sha256(os.fsencode(shard)).hexdigest())


def path_for(shard: str, digest: str) -> str:
    return os.path.join(folder_for(shard), f"{_COPY}-{digest}")


class CopyWriter:
    """Writes the chunks that pass through it to a shard's local copy."""

    def __init__(self, shard: str) -> None:
        self._shard = shard
        self.partial = os.path.join(folder_for(shard), "partial")

    def passing(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            with _caching(self._shard), open(self.partial, "ab") as file:
                file.write(chunk)
            yield chunk

    def keep_as(self, digest: str) -> None:
        folder = folder_for(self._shard)
        with _caching(self._shard):
            for name in storage.list_names(folder):
                if name.startswith(_COPY):
                    storage.remove(os.path.join(folder, name))
            storage.publish(self.partial, path_for(self._shard, digest))


@contextlib.contextmanager
def writing(shard: str) -> Iterator[CopyWriter]:
    """Waits for any other process that is copying the same shard."""
    writer = CopyWriter(shard)
    with contextlib.ExitStack() as stack:
        with _caching(shard):
            os.makedirs(folder_for(shard), exist_ok=True)
            stack.enter_context(locked(folder_for(shard), wait=True))
            stack.callback(storage.discard, writer.partial)
            open(writer.partial, "wb").close()
        yield writer


def _caching(shard: str) -> contextlib.AbstractContextManager[None]:
    return storage.failing_as(
        f"Cannot keep a plain copy of {shard} in {storage.cache_folder('records')}",
        "Set EVENSTEP_CACHE_DIR to a writable folder with room for the data.",
    )
