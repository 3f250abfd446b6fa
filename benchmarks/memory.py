"""Checks that host memory is flat over a long run, and that its peak follows the micro-batch. Linux only."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from .launching import finish, start, wait_for_line

_MOST_GROWTH = 0.02


def resident_megabytes(process_id: int) -> float:
    pages = int(Path(f"/proc/{process_id}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def growth_over_a_run(logdir: str, steps: int) -> float:
    """Compares the last quarter of the run with the second; the first fills caches."""
    cadence = ["--report_interval=10", "--eval_interval=50", "--save_interval=50"]
    [process] = start(["--recipe=demo", f"--logdir={logdir}", f"--max_iters={steps}", *cadence])
    samples = []
    while wait_for_line(process, "step"):
        samples.append(resident_megabytes(process.pid))
    finish([process])
    size = len(samples) // 4
    quarters = [statistics.median(samples[n * size : (n + 1) * size]) for n in range(4)]
    print(f"Median memory in each quarter of {steps} steps: {', '.join(f'{each:,.0f}' for each in quarters)} MB")
    return quarters[3] / quarters[1] - 1


def peak_megabytes(logdir: str, batch: int, micro_batch: int) -> float:
    sizes = [f"--batch_size={batch}", f"--micro_batch_size={micro_batch}", "--image_size=128"]
    [process] = start(["--recipe=demo", f"--logdir={logdir}", "--stop_at=2", *sizes])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"evenstep failed:\n{process.communicate()[1]}")
    peak = usage.ru_maxrss * 1024 / 1e6
    print(f"Peak at batch {batch} in micro-batches of {micro_batch}: {peak:,.0f} MB")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        growth = growth_over_a_run(f"{folder}/long", steps)
        small, cut, whole = (peak_megabytes(f"{folder}/{a}-{b}", a, b) for a, b in ((32, 32), (1024, 32), (1024, 1024)))
    if growth > _MOST_GROWTH:
        sys.exit(f"Memory grew by {growth:.1%}.")
    if cut - small > (whole - small) / 4:
        sys.exit("Micro-batches do not bound the peak.")


if __name__ == "__main__":
    main()
