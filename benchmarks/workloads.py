"""What every contender trains. The PyTorch peer imports this too, so it needs nothing but Python."""

import argparse
import dataclasses
from pathlib import Path

RATE, MOMENTUM = 1e-3, 0.9
LEAST_AREA = 0.08


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    image_size: int
    batch_size: int
    classes: int
    optimizer: str
    steps_per_turn: int  # A few seconds' worth on two cores.
    multiply_adds: float  # Of one image's forward pass, in convolutions and matrix products.
    model_flags: tuple[str, ...]
    photo_side: int = 0  # Photos are shrunk to this beforehand, or decoding would be all that is timed.

    @property
    def training_flops(self) -> float:
        """Two operations each, once forward and twice backward."""
        return 6 * self.multiply_adds

    def flags(self) -> list[str]:
        crop = f"decode_jpeg_and_inception_crop({self.image_size}, area_min={100 * LEAST_AREA:g})"
        return [
            *self.model_flags,
            f"--pp_train={crop}|flip_lr|value_range(-1, 1)",
            f"--image_size={self.image_size}",
            f"--batch_size={self.batch_size}",
            f"--num_classes={self.classes}",
            f"--optimizer={self.optimizer}",
            f"--initial_lr={RATE}",
        ]


_RESNET = ("--task=classify", "--backbone=resnet50", "--backbone_options=variant=torchvision")
WORKLOADS = {
    each.name: each
    for each in (
        Workload("convnet", 28, 128, 10, "sgd", 12, 29.58e6, ("--task=classify", "--backbone=convnet"), photo_side=48),
        Workload("resnet50", 128, 16, 1000, "sgd", 3, 1336.6e6, _RESNET),
        Workload("vit_s16", 224, 8, 1000, "adamw", 2, 4574.1e6, ("--task=classify", "--backbone=vit_s16")),
    )
}


@dataclasses.dataclass(frozen=True)
class Job:
    """A workload with its data: class folders in `folder`/photos, and records of them in `folder`/records."""

    workload: Workload
    folder: Path

    @property
    def pattern(self) -> str:
        return str(self.folder / "records" / "train-*")

    def arguments(self) -> list[str]:
        workload = self.workload
        return [workload.name, str(self.folder), str(workload.batch_size), str(workload.steps_per_turn)]

    @classmethod
    def from_command_line(cls) -> "Job":
        parser = argparse.ArgumentParser()
        parser.add_argument("workload", choices=WORKLOADS)
        parser.add_argument("folder", type=Path)
        parser.add_argument("batch_size", type=int)
        parser.add_argument("steps", type=int)
        given = parser.parse_args()
        sizes = {"batch_size": given.batch_size, "steps_per_turn": given.steps}
        return cls(dataclasses.replace(WORKLOADS[given.workload], **sizes), given.folder)
