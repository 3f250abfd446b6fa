"""Times a resume early and late in one run, from the launch to the next reported step."""

import argparse
import statistics
import tempfile
import time

from .launching import finish, start, wait_for_line

# The quickest steps there are, so that a late step can really be reached.
_FLAGS = ("--dataset=builtin:digits", "--task=classify", "--backbone=mlp", "--image_size=8", "--batch_size=1")


def seconds_to_resume(logdir: str, step: int) -> float:
    started = time.perf_counter()
    processes = start([f"--logdir={logdir}", "--report_interval=1", f"--stop_at={step + 1}"])
    wait_for_line(processes[0], "step")
    seconds = time.perf_counter() - started
    finish(processes)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--late_step", type=int, default=400_000)
    with tempfile.TemporaryDirectory() as logdir:
        for step in (4, parser.parse_args().late_step):
            cadence = ["--report_interval=100", "--eval_interval=50000", "--save_interval=50000", f"--stop_at={step}"]
            finish(start([*_FLAGS, f"--logdir={logdir}", "--initial_lr=0.001", *cadence]))
            times = [seconds_to_resume(logdir, step + repeat) for repeat in range(3)]
            print(f"Step {step:,}: {statistics.median(times):.1f} s (from {min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main()
