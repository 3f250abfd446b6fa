"""What input, summaries and saving add to a bare step of ResNet-50.

On a shared machine, two whole steps differ by more than what is sought. So the input is timed alone too.
"""

import argparse
import dataclasses
import statistics
import tempfile
from pathlib import Path

from evenstep.settings.train import TrainSettings

from . import contenders, machine
from .racing import race, ratios, with_spread
from .workloads import WORKLOADS, Job

_BATCHES_PER_STEP = 32  # The input is quick, and needs many batches to fill a turn.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="Class folders of JPEGs of ImageNet's size.")
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    workload = machine.sized_for_it(dataclasses.replace(WORKLOADS["resnet50"], steps_per_turn=1))
    steps = workload.steps_per_turn
    with tempfile.TemporaryDirectory() as folder:
        job = contenders.prepare_job(workload, options.photos, Path(folder, "job"))
        longer = dataclasses.replace(workload, steps_per_turn=_BATCHES_PER_STEP * steps)
        field = feed, bare, whole, saving = (
            contenders.bare_input(Job(longer, job.folder)),
            contenders.bare_step(job),
            contenders.evenstep(job),
            contenders.evenstep(job, "evenstep, saving at each turn", [f"--save_interval={steps}"]),
        )
        seconds = {name: timing.seconds for name, timing in race(field, options.rounds).items()}
    added = [ratio - 1 for ratio in ratios(seconds[whole.name], seconds[bare.name])]
    input_share = [ratio / _BATCHES_PER_STEP for ratio in ratios(seconds[feed.name], seconds[bare.name])]
    save = statistics.median(a - b for a, b in zip(seconds[saving.name], seconds[whole.name], strict=True))
    step, interval = statistics.median(seconds[bare.name]) / steps, TrainSettings.save_interval
    print(f"{machine.describe_machine()}. Medians of {options.rounds} rounds, with their quartiles.")
    print(f"A bare step takes {step:.3f} s. Input and a report each turn of {steps} add {with_spread(added, '.1%')}.")
    print(f"The input alone takes {with_spread(input_share, '.1%')} of a step's time.")
    print(f"A save takes {save:.2f} s, which is {save / (interval * step):.2%} at every {interval:,} steps.")


if __name__ == "__main__":
    main()
