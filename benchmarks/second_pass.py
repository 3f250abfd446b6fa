"""What a pair loss pays for micro-batches, with DELG on ResNet-18 at 96 pixels: in time, or in --memory."""

import argparse
import dataclasses
import tempfile
from pathlib import Path

from . import contenders
from .racing import print_steps, race
from .workloads import WORKLOADS

_MODEL = ("--backbone=resnet18", "--delg_embedding_layer_dim=512", "--descriptor_loss=supcon")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="Class folders of JPEGs of ImageNet's size.")
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    sizes, rounds = (((32, 32), (1024, 32)), 1) if options.memory else (((64, 64), (64, 32)), 9)
    workload = dataclasses.replace(WORKLOADS["resnet50"], model_flags=_MODEL, image_size=96, steps_per_turn=1)
    with tempfile.TemporaryDirectory() as folder:
        job = contenders.prepare_job(workload, options.photos, Path(folder, "job"))
        field = [
            contenders.evenstep(job, f"{batch} by {micro}", [f"--batch_size={batch}", f"--micro_batch_size={micro}"])
            for batch, micro in sizes
        ]
        print_steps(race(field, rounds), 1)


if __name__ == "__main__":
    main()
