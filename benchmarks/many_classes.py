"""What very many classes add to a step of DELG, with sampled heads, at 128 pixels and batch 16."""

import argparse
import dataclasses
import tempfile
from pathlib import Path

from evenstep.settings.data import LANDMARK_CLASSES

from . import contenders, machine
from .racing import print_steps, race
from .workloads import WORKLOADS

_FEW = 81
# The classes, the rate at which they are drawn, and the model.
_CASES = {
    "landmarks": (LANDMARK_CLASSES["gld_v2_clean"], 0.1, ()),
    "million": (1_000_000, 0.01, ("--backbone=resnet18", "--delg_embedding_layer_dim=256")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=_CASES)
    parser.add_argument("--photos", type=Path, required=True, help="Class folders of JPEGs of ImageNet's size.")
    parser.add_argument("--rate", type=float, help="In place of the case's --class_sample_rate.")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    (many, rate, model), steps = _CASES[options.case], 20 if machine.gpu_name() else 2
    flags = ("--delg_global_features", *model)
    workload = dataclasses.replace(WORKLOADS["resnet50"], model_flags=flags, steps_per_turn=steps)
    # One save falls into the timed turns, so that it counts for the peak of memory. The median leaves it out.
    saving = f"--save_interval={(options.rounds // 2 + 2) * steps}"
    with tempfile.TemporaryDirectory() as folder:
        job = contenders.prepare_job(workload, options.photos, Path(folder, "job"))
        field = [
            contenders.evenstep(job, f"{n:,} classes", [f"--num_classes={n}", f"--class_sample_rate={share}", saving])
            for n, share in ((_FEW, 1), (many, options.rate or rate))
        ]
        print_steps(race(field, options.rounds), steps)


if __name__ == "__main__":
    main()
