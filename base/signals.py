"""Ctrl-C, SIGTERM and SIGUSR1: at once while there is nothing to save, at the next safe point while there is."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)  # Schedulers warn of a requeue with the last.


class Stopped(BaseException):
    """Unwinds the program like KeyboardInterrupt, and knows the shell's status for its signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.signal_number = signal_number
        self.exit_status = 128 + signal_number


class StopRequest:
    """Remembers a signal for the training loop, which asks between steps."""

    def __init__(self) -> None:
        self.signal_number = 0

    def record(self, signal_number: int, _frame: FrameType | None) -> None:
        if signal_number == signal.SIGINT == self.signal_number:
            raise Stopped(signal_number)  # A second Ctrl-C means now.
        self.signal_number = self.signal_number or signal_number

    def honour(self) -> None:
        if self.signal_number:
            raise Stopped(self.signal_number)


def stopping_at_once() -> contextlib.AbstractContextManager[None]:
    def stop(signal_number: int, _frame: FrameType | None) -> None:
        raise Stopped(signal_number)

    return _handling(stop)


@contextlib.contextmanager
def deferring_stop() -> Iterator[StopRequest]:
    request = StopRequest()
    with _handling(request.record):
        yield request


@contextlib.contextmanager
def _handling(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    # Python lets only the main thread handle signals.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier or signal.SIG_DFL)
