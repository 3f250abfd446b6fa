"""What --deterministic adds to a step of ResNet-50 in two micro-batches. Its cost is fixed for each micro-batch."""

import argparse
import dataclasses
import tempfile
from pathlib import Path

from evenstep.settings.train import TrainSettings

from . import contenders, machine
from .racing import race, ratios, with_spread
from .workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="Class folders of JPEGs of ImageNet's size.")
    parser.add_argument("--micro_batch_size", type=int, default=16)
    parser.add_argument("--cpu_threads", type=int, default=TrainSettings.cpu_threads)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    steps, micro = 20 if machine.gpu_name() else 1, f"--micro_batch_size={options.micro_batch_size}"
    workload = dataclasses.replace(WORKLOADS["resnet50"], batch_size=2 * options.micro_batch_size, steps_per_turn=steps)
    with tempfile.TemporaryDirectory() as folder:
        job = contenders.prepare_job(workload, options.photos, Path(folder, "job"))
        exactly = [micro, "--deterministic", f"--cpu_threads={options.cpu_threads}"]
        field = [contenders.evenstep(job, "plain", [micro]), contenders.evenstep(job, "deterministic", exactly)]
        plain, exact = (timing.seconds for timing in race(field, options.rounds).values())
    print(f"{machine.describe_machine()}. Medians of {options.rounds} rounds, with their quartiles.")
    print(f"A plain step takes {with_spread([each / steps for each in plain], '.2f')} s.")
    print(f"--deterministic adds {with_spread([ratio - 1 for ratio in ratios(exact, plain)], '.1%')}.")


if __name__ == "__main__":
    main()
