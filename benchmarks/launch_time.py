"""Times the way from launch to the first finished step of ResNet-50, beside Model Garden's; and help and errors."""

import argparse
import contextlib
import dataclasses
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from . import contenders, machine
from .launching import MAIN
from .racing import Contender, Runner, alternating, with_spread
from .workloads import WORKLOADS


def until_first_step(contender: Contender) -> float:
    with contextlib.closing(Runner(contender)) as runner:
        return runner.turn()


def until_exit(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, MAIN, *arguments], capture_output=True, check=False)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="Class folders of JPEGs.")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        workload = dataclasses.replace(WORKLOADS["resnet50"], steps_per_turn=1)
        job = contenders.prepare_job(workload, options.photos, Path(folder, "job"))
        as_shipped, with_onednn = contenders.model_garden(job)
        ways: dict[str, Callable[[], float]] = {
            as_shipped.name: lambda: until_first_step(as_shipped),
            "evenstep": lambda: until_first_step(contenders.evenstep(job)),  # Each in a new logdir.
            with_onednn.name: lambda: until_first_step(with_onednn),
            "--help": lambda: until_exit("--help"),
            "A mistyped flag": lambda: until_exit("--batchsize=4"),
        }
        seconds: dict[str, list[float]] = {name: [] for name in ways}
        for name in alternating(list(ways), options.rounds):
            seconds[name].append(ways[name]())
    print(f"{machine.describe_machine()}. Medians of {options.rounds} rounds, with their quartiles.")
    for name, times in seconds.items():
        print(f"{name}: {with_spread(times, '.1f')} s")


if __name__ == "__main__":
    main()
