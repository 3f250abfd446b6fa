"""Runs work on several threads. It suits work that waits for files or releases the GIL, as decoders do."""

import collections
import concurrent.futures
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_AHEAD_PER_THREAD = 4


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    work: Callable[[Item], Outcome], items: Iterable[Item], threads: int = 0, abandoned: threading.Event | None = None
) -> Iterator[Outcome]:
    """Yields the results in order, with only a few in memory.

    An error or signal sets `abandoned`, so that long work can stop early.
    """
    threads = threads or usable_cores()
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    under_way: collections.deque[concurrent.futures.Future[Outcome]] = collections.deque()
    try:
        for item in items:
            under_way.append(pool.submit(work, item))
            if len(under_way) >= _AHEAD_PER_THREAD * threads:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
    except BaseException:
        if abandoned:
            abandoned.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
