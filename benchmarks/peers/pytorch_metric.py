"""Trains a trial with pytorch-metric-learning's sampler and loss, or describes photos with the result."""

import argparse
import math
import random
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from pytorch_metric_learning import losses, miners, samplers
from safetensors.torch import load_file, save_file
from torch import nn

from ..retrieval_trials import DECAY, LEAST_AREA, PER_CLASS, RESNET18, TRIALS, Trial
from .pytorch_finetune import MEAN, STD, ResNet18
from .pytorch_loop import conv_norm, random_box


class Describer(nn.Module):
    def __init__(self, trial: Trial) -> None:
        super().__init__()
        if trial.is_pretrained:
            resnet = ResNet18(1000)
            resnet.load_state_dict(load_file(hf_hub_download(RESNET18, "model.safetensors")))
            self.backbone, self.head = nn.Sequential(*list(resnet)[:-2]), nn.Linear(512, 512)
        else:
            blocks = ([*conv_norm(n, 64, 3), nn.MaxPool2d(2), nn.ReLU(inplace=True)] for n in (3, 64, 64, 64))
            self.backbone, self.head = nn.Sequential(*(nn.Sequential(*each) for each in blocks)), nn.Linear(64, 128)
        nn.init.orthogonal_(self.head.weight).requires_grad_(not trial.is_pretrained)
        nn.init.zeros_(self.head.bias)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.backbone(images.permute(0, 3, 1, 2))
        return self.head(features.clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3))


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: Path, trial: Trial, is_training: bool) -> None:
        self._paths, self._trial, self._is_training = sorted(folder.glob("*/*")), trial, is_training
        self.labels = np.unique([path.parent.name for path in self._paths], return_inverse=True)[1]

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: int) -> tuple[np.ndarray, int]:
        image = Image.open(self._paths[number]).convert("RGB")
        pixels = np.asarray(self._augmented(image) if self._is_training else image, np.float32)
        return (pixels / 255 - MEAN) / STD if self._trial.is_pretrained else pixels / 128 - 1, self.labels[number]

    def _augmented(self, image: Image.Image) -> Image.Image:
        size = self._trial.size
        if self._trial.is_pretrained:
            image = image.resize((size, size), Image.Resampling.BILINEAR, random_box(*image.size, LEAST_AREA))
        else:
            left, top = random.randint(0, size // 4), random.randint(0, size // 4)
            image = ImageOps.expand(image, size // 8, "white").crop((left, top, left + size, top + size))
        return ImageOps.mirror(image) if self._trial.flips and random.random() < 0.5 else image


def train(trial: Trial, loss_name: str, folder: Path, weights: Path) -> None:
    model, photos, warmup = Describer(trial), Photos(folder, trial, is_training=True), trial.steps // 10
    sampler = samplers.MPerClassSampler(photos.labels, PER_CLASS, trial.batch, trial.steps * trial.batch)
    kernels, others = ([each for each in model.parameters() if (each.ndim > 1) == kind] for kind in (True, False))
    optimizer = torch.optim.AdamW([{"params": kernels, "weight_decay": DECAY}, {"params": others}], weight_decay=0)
    is_mined = loss_name == "multi_similarity"
    loss, miner = losses.MultiSimilarityLoss() if is_mined else losses.SupConLoss(), miners.MultiSimilarityMiner()
    for step, (images, labels) in enumerate(torch.utils.data.DataLoader(photos, trial.batch, sampler=sampler)):
        share = (
            step / warmup if step < warmup else (1 + math.cos(math.pi * (step - warmup) / (trial.steps - warmup))) / 2
        )
        for group in optimizer.param_groups:
            group["lr"] = trial.rate * share
        optimizer.zero_grad()
        descriptors = model(images)
        loss(descriptors, labels, miner(descriptors, labels) if is_mined else None).backward()
        optimizer.step()
    save_file({name: each.contiguous() for name, each in model.state_dict().items()}, weights)


@torch.no_grad()
def describe(trial: Trial, folder: Path, weights: Path) -> None:
    model = Describer(trial).eval()
    model.load_state_dict(load_file(weights))
    batches = torch.utils.data.DataLoader(Photos(folder, trial, is_training=False), 64)
    rows = torch.cat([model(images) for images, _ in batches])
    np.save(weights.with_name(f"{folder.name}.npy"), nn.functional.normalize(rows).numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=TRIALS)
    parser.add_argument("photos", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--loss", help="Train with this loss. Without it, describe the photos.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(options.seed)
    if options.loss:
        train(TRIALS[options.trial], options.loss, options.photos, options.weights)
    else:
        describe(TRIALS[options.trial], options.photos, options.weights)


if __name__ == "__main__":
    main()
