"""Races evenstep against Model Garden, Keras 3 and PyTorch, end to end on real JPEGs."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from . import contenders, machine
from .racing import Contender, Timing, race, ratios, with_spread
from .workloads import WORKLOADS, Job, Workload

_PEERS = ("garden", "keras", "pytorch")


def field(job: Job, options: argparse.Namespace) -> list[Contender]:
    peers = {
        "garden": contenders.model_garden(job),
        "keras": contenders.keras(job),
        "pytorch": contenders.pytorch(job, options.torch_python),
    }
    rivals = [each for name in options.peers for each in peers[name]]
    middle = len(rivals) // 2  # So that every peer's turn is close in time to ours.
    return [*rivals[:middle], contenders.evenstep(job), machine.MATMUL, *rivals[middle:]]


def print_table(workload: Workload, timings: dict[str, Timing]) -> None:
    images = workload.batch_size * workload.steps_per_turn
    rates = [machine.flops_per_turn() / seconds for seconds in timings.pop(machine.MATMUL.name).seconds]
    ideal_seconds = [images * workload.training_flops / rate for rate in rates]
    print(f"\n{workload.name} at {workload.image_size} px, batch {workload.batch_size}.", end=" ")
    print(f"A large matmul runs at {with_spread([rate / 1e9 for rate in rates], ',.0f')} GFLOP/s.\n")
    print("| | Images/s | evenstep is faster by | Of the matmul limit | Peak GB | Parameters |\n" + "|---" * 6 + "|")
    for name, timing in sorted(timings.items(), key=lambda each: each[0] != "evenstep"):
        cells = [
            with_spread([images / seconds for seconds in timing.seconds], ",.1f"),
            with_spread(ratios(timing.seconds, timings["evenstep"].seconds), ".2f") if name != "evenstep" else "",
            f"{statistics.median(ratios(ideal_seconds, timing.seconds)):.0%}",
            f"{timing.peak_bytes / 1e9:.1f}",
            f"{timing.parameters:,}",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="Class folders of JPEGs of ImageNet's size.")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=_PEERS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--torch_python", default=sys.executable, help="An interpreter with torch, NumPy and Pillow.")
    options = parser.parse_args()
    if "pytorch" in options.peers and subprocess.call(
        [options.torch_python, "-c", "import torch"], stderr=subprocess.DEVNULL
    ):
        sys.exit("PyTorch is missing: pip install torch==2.13.0, or name an interpreter with it in --torch_python.")
    print(f"{machine.describe_machine()}; float32. Medians of {options.rounds} rounds, with their quartiles.")
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            job = contenders.prepare_job(machine.sized_for_it(WORKLOADS[name]), options.photos, Path(folder, "job"))
            print_table(job.workload, race(field(job, options), options.rounds))


if __name__ == "__main__":
    main()
