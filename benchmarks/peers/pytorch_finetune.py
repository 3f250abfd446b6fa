"""Fine-tunes timm's ResNet-18 in a plain PyTorch loop, or scores the result. It runs without timm or torchvision."""

import argparse
import os
import random
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torch import nn

from .pytorch_loop import random_box

_WEIGHTS, _SIZE, _EPOCHS, _BATCH, _RATE = "timm/resnet18.a1_in1k", 128, 5, 32, 1e-3
_LEAST_AREA, _CENTRE, _SMOOTHING = 0.3, 0.875, 0.1
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, width // inputs, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width)] if width > inputs else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


class ResNet18(nn.Sequential):
    """Its parts have timm's names, so that timm's file fits."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.shrink = nn.Sequential(nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
        for number, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], start=1):
            self.add_module(f"layer{number}", nn.Sequential(Block(inputs, width), Block(width, width)))
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.fc = nn.Linear(512, classes)


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: Path, is_training: bool) -> None:
        self._paths, self._is_training = sorted(folder.glob("*/*")), is_training
        self.classes = sorted(each.name for each in folder.iterdir() if each.is_dir())

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: int) -> tuple[np.ndarray, int]:
        image, square = Image.open(self._paths[number]).convert("RGB"), (_SIZE, _SIZE)
        if self._is_training:
            image = image.resize(square, Image.Resampling.BILINEAR, random_box(*image.size, _LEAST_AREA))
            image = ImageOps.mirror(image) if random.random() < 0.5 else image
        else:
            image = ImageOps.fit(image, square, Image.Resampling.BILINEAR, bleed=(1 - _CENTRE) / 2)
        return (np.asarray(image, np.float32) / 255 - MEAN) / STD, self.classes.index(self._paths[number].parent.name)


def loader(folder: Path, is_training: bool) -> torch.utils.data.DataLoader:
    loading = {"num_workers": min(16, len(os.sched_getaffinity(0))), "persistent_workers": True}
    return torch.utils.data.DataLoader(
        Photos(folder, is_training), _BATCH, is_training, drop_last=is_training, **loading
    )


def logits_of(model: nn.Module, images: torch.Tensor) -> torch.Tensor:
    return model(images.to(_DEVICE).permute(0, 3, 1, 2))  # Which makes it channels_last.


def train(folder: Path, weights: Path) -> None:
    batches, model = loader(folder, is_training=True), ResNet18(1000)
    model.load_state_dict(load_file(hf_hub_download(_WEIGHTS, "model.safetensors")))
    model.fc = nn.Linear(512, len(batches.dataset.classes))
    model.to(_DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), _RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, total_steps=_EPOCHS * len(batches))
    for _ in range(_EPOCHS):
        for images, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                logits_of(model, images), labels.to(_DEVICE), label_smoothing=_SMOOTHING
            ).backward()
            optimizer.step()
            schedule.step()
    save_file({name: each.contiguous() for name, each in model.state_dict().items()}, weights)


@torch.no_grad()
def top1(folder: Path, weights: Path) -> float:
    batches = loader(folder, is_training=False)
    model = ResNet18(len(batches.dataset.classes))
    model.load_state_dict(load_file(weights))
    model.to(_DEVICE, memory_format=torch.channels_last).eval()
    hits = sum(int((logits_of(model, images).argmax(1).cpu() == labels).sum()) for images, labels in batches)
    return hits / len(batches.dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["train", "score"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("weights", type=Path)
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.action == "train":
        train(options.photos, options.weights)
    else:
        print(top1(options.photos, options.weights))


if __name__ == "__main__":
    main()
