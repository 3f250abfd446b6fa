"""Locks a folder for one writer. The lock of a process that has died does not block others.

The kernel's lock excludes other processes on the same host. On cluster file systems it may not reach other hosts, and a
bucket has no locks, so the holder also rewrites a lease file regularly, as a heartbeat.
"""

import contextlib
import fcntl
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator

from ..console import notice
from ..errors import UserError
from . import storage

LOCK_NAME = ".lock"
LEASE_NAME = ".lock.lease"
LEASE_RENEWAL_SECONDS = 5.0
_MISSED_RENEWALS = 4
_LEASE = re.compile(r"(?P<holder>process (?P<pid>\d+) on (?P<host>.*))\n(?P<token>\w+) \d+")


@contextlib.contextmanager
def locked(folder: str, *, wait: bool = False, prefix: str = "") -> Iterator["Lease"]:
    """Locks an existing folder or, with `prefix`, one name in it. With `wait`, it waits instead of failing."""
    lease = Lease(os.path.join(folder, prefix + LEASE_NAME), os.path.join(folder, prefix.removeprefix(".")))
    with _kernel_lock(os.path.join(folder, prefix + LOCK_NAME), wait, lease) as excludes_this_host:
        while not lease.take(excludes_this_host):
            if not wait:
                raise lease.in_use()
        with lease.kept():
            yield lease


@contextlib.contextmanager
def _kernel_lock(path: str, wait: bool, lease: "Lease") -> Iterator[bool]:
    """Yields False if the file system has no locks. A lock file that already existed is left as it is."""
    if not storage.is_local(path):
        yield False
        return
    is_new = not storage.exists(path)
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_locked = True
        except BlockingIOError:
            raise lease.in_use() from None
        except OSError:  # File systems have many ways to say "not supported".
            is_locked = False
        try:
            yield is_locked
        finally:
            if is_new:
                storage.discard(path)


class Lease:
    def __init__(self, path: str, subject: str) -> None:
        self._path, self._subject = path, subject.rstrip("/")
        self._token, self._renewals = uuid.uuid4().hex, 0

    def take(self, excludes_this_host: bool) -> bool:
        if storage.is_local(self._path):
            with contextlib.suppress(FileExistsError), open(self._path, "xb", 0) as file:  # Atomic across hosts too.
                try:
                    return bool(file.write(self._next_content()))
                except OSError:  # On a full disk. The next writer would wait for an empty lease.
                    storage.discard(self._path)
                    raise
        first = self._read()
        if not (excludes_this_host and _died_here(first)) and first is not None and self._is_renewed(first):
            return False
        # Two processes may get here together. Both write, and after a pause only the later one reads its own.
        self._renew()
        time.sleep(LEASE_RENEWAL_SECONDS / 5)
        return self._is_ours()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        released = threading.Event()

        def keep_renewing() -> None:
            while not released.wait(LEASE_RENEWAL_SECONDS):
                with contextlib.suppress(*storage.FILE_ERRORS):
                    if self._is_ours():
                        self._renew()

        thread = threading.Thread(target=keep_renewing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            released.set()
            thread.join()
            with contextlib.suppress(*storage.FILE_ERRORS):
                if self._is_ours():
                    storage.remove(self._path)

    def confirm(self) -> None:
        """To be called before writing: a process that was suspended for long may have been taken for dead."""
        with storage.failing_as(f"Cannot read {self._path}", "Check your access to it, and run the command again."):
            if self._read() is None:  # The lease file was deleted.
                self._renew()
            if not self._is_ours():
                raise self.in_use()

    def in_use(self) -> UserError:
        held = _LEASE.fullmatch(self._read() or "")
        return UserError(
            f"{self._subject} is in use by another evenstep{f' ({held[1]})' if held else ''}. "
            "Wait for it, stop it, or choose another place."
        )

    def _is_renewed(self, first: str) -> bool:
        """Watches for a change rather than comparing times, since the clocks of two hosts differ."""
        notice(f"checking whether {first.partition(chr(10))[0] or 'another process'} still uses {self._subject}.")
        for _ in range(_MISSED_RENEWALS):
            time.sleep(LEASE_RENEWAL_SECONDS)
            if (now := self._read()) != first:
                return now is not None
        return False

    def _is_ours(self) -> bool:
        return self._token in (self._read() or "")

    def _renew(self) -> None:
        storage.write_atomically(self._path, self._next_content())

    def _next_content(self) -> bytes:
        self._renewals += 1
        return f"process {os.getpid()} on {socket.gethostname()}\n{self._token} {self._renewals}".encode()

    def _read(self) -> str | None:
        try:
            return storage.read_bytes(self._path).decode(errors="replace")
        except storage.ABSENT:
            return None


def _died_here(lease: str | None) -> bool:
    held = _LEASE.fullmatch(lease or "")
    if not held or held["host"] != socket.gethostname():
        return False
    try:
        os.kill(int(held["pid"]), 0)
    except ProcessLookupError:
        return True
    except (OSError, OverflowError):  # The process is another user's.
        pass
    return False
