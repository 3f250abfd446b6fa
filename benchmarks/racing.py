"""Times training processes in turns. Each starts once and is paused between its turns, so that the turns can be short
and all contenders meet the same moods of a shared machine. Needs Linux.
"""

import contextlib
import dataclasses
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Ours, the peers', and Model Garden's.
_STEP_DONE = re.compile(r"step \d|train \| step: +\d+ \| steps/sec")
_PARAMETERS = re.compile(r"^parameters (\d+)|([\d,]+) parameters")
_STARTED_AT_ONCE = 2  # A start is not timed, and mostly keeps one core busy.
_CHOICES = ("TF_ENABLE_ONEDNN_OPTS", "TF_CONFIG", "GLIBC_TUNABLES", "TF_USE_LEGACY_KERAS")


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: list[float]  # Of each turn.
    peak_bytes: int  # Resident, in the main process.
    parameters: int


class Runner:
    """A contender's process, which runs only during `turn`."""

    def __init__(self, contender: Contender) -> None:
        self.parameters = 0
        self._name = contender.name
        self._output: list[str] = []
        inherited = {name: value for name, value in os.environ.items() if name not in _CHOICES}
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        shared = {"CUDA_VISIBLE_DEVICES": first_gpu, "TF_FORCE_GPU_ALLOW_GROWTH": "true", "PYTHONUNBUFFERED": "1"}
        self._process = subprocess.Popen(
            contender.command,
            cwd=ROOT,
            env=inherited | shared | dict(contender.environment),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,  # So that its data loaders are paused with it.
        )

    def turn(self) -> float:
        """Seconds until it next reports a step."""
        assert self._process.stdout
        started = time.perf_counter()
        os.killpg(self._process.pid, signal.SIGCONT)
        for line in self._process.stdout:
            if _STEP_DONE.match(line):
                os.killpg(self._process.pid, signal.SIGSTOP)
                return time.perf_counter() - started
            self._output.append(line)
            if match := _PARAMETERS.search(line):
                self.parameters = int((match[1] or match[2]).replace(",", ""))
        sys.exit(f"{self._name} ended with status {self._process.wait()}:\n{''.join(self._output[-30:])}")

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def race(contenders: Sequence[Contender], rounds: int) -> dict[str, Timing]:
    with contextlib.ExitStack() as stack:
        # Dying at once would leave the paused contenders behind for good.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated.")))

        def warmed_up(contender: Contender) -> Runner:
            print(f"Starting {contender.name}", file=sys.stderr)
            runner = stack.enter_context(contextlib.closing(Runner(contender)))
            runner.turn()  # Start-up and compilation.
            runner.turn()  # What the first report sets up, and memory that is still growing.
            return runner

        with ThreadPoolExecutor(_STARTED_AT_ONCE) as pool:
            runners = {
                each.name: runner for each, runner in zip(contenders, pool.map(warmed_up, contenders), strict=True)
            }
        seconds: dict[str, list[float]] = {name: [] for name in runners}
        for name in alternating(list(runners), rounds):
            seconds[name].append(runners[name].turn())
        return {name: Timing(seconds[name], each.peak_bytes(), each.parameters) for name, each in runners.items()}


def alternating(names: Sequence[str], rounds: int) -> Iterator[str]:
    for number in range(rounds):
        yield from reversed(names) if number % 2 else names


def ratios(slower: Sequence[float], faster: Sequence[float]) -> list[float]:
    """Round by round, which cancels what the machine did to both."""
    return [a / b for a, b in zip(slower, faster, strict=True)]


def with_spread(values: Sequence[float], style: str) -> str:
    """The median and, in brackets, the quartiles."""
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive") if len(values) > 1 else [*values] * 3
    return f"{middle:{style}} ({low:{style}} to {high:{style}})"


def print_steps(timings: Mapping[str, Timing], steps_per_turn: int) -> None:
    """Medians with their quartiles, for a race of two."""
    for name, timing in timings.items():
        seconds = with_spread([each / steps_per_turn for each in timing.seconds], ".2f")
        print(f"{name}: {seconds} s a step, at most {timing.peak_bytes / 1e9:.2f} GB")
    first, second = timings.values()
    print(f"Ratio: {with_spread(ratios(second.seconds, first.seconds), '.2f')}")
