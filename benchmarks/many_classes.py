"""What the 81,313 classes of GLDv2-clean add to a step of DELG on ResNet-50, at 128 pixels and batch 16."""

import argparse
import dataclasses
import tempfile
from pathlib import Path

from evenstep.settings.data import LANDMARK_CLASSES

from . import contenders, machine
from .racing import race, ratios, with_spread
from .workloads import WORKLOADS

_FEW, _MANY = 81, LANDMARK_CLASSES["gld_v2_clean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="Class folders of JPEGs of ImageNet's size.")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    steps = 20 if machine.gpu_name() else 1
    workload = dataclasses.replace(WORKLOADS["resnet50"], model_flags=("--delg_global_features",), steps_per_turn=steps)
    # One save falls into the timed turns, so that it counts for the peak of memory. The median leaves it out.
    saving = f"--save_interval={(options.rounds // 2 + 2) * steps}"
    with tempfile.TemporaryDirectory() as folder:
        job = contenders.prepare_job(workload, options.photos, Path(folder, "job"))
        field = [contenders.evenstep(job, f"{n:,} classes", [f"--num_classes={n}", saving]) for n in (_FEW, _MANY)]
        timings = race(field, options.rounds)
    print(f"{machine.describe_machine()}. Medians of {options.rounds} rounds, with their quartiles.")
    for name, timing in timings.items():
        seconds = with_spread([each / steps for each in timing.seconds], ".2f")
        print(f"{name}: {seconds} s a step, at most {timing.peak_bytes / 1e9:.2f} GB")
    few, many = timings.values()
    print(f"Ratio: {with_spread(ratios(many.seconds, few.seconds), '.2f')}")


if __name__ == "__main__":
    main()
