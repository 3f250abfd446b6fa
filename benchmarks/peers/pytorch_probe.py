"""Fits a logistic regression on frozen DINOv2's standardised features of whole photos, or scores the result."""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from transformers import Dinov2Model

from .pytorch_finetune import MEAN, STD

_WEIGHTS, _SIZE, _BATCH = "facebook/dinov2-small", 112, 32
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@torch.no_grad()
def described(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The features and the class names."""
    model, paths, rows = Dinov2Model.from_pretrained(_WEIGHTS).to(_DEVICE), sorted(folder.glob("*/*")), []
    for start in range(0, len(paths), _BATCH):
        photos = [Image.open(each).convert("RGB").resize((_SIZE, _SIZE)) for each in paths[start : start + _BATCH]]
        pixels = torch.from_numpy((np.array(photos, np.float32) / 255 - MEAN) / STD)
        rows.append(model(pixels.to(_DEVICE).permute(0, 3, 1, 2)).pooler_output.cpu().numpy())
    return np.concatenate(rows), np.array([each.parent.name for each in paths])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["train", "score"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("weights", type=Path)
    options = parser.parse_args()
    features, labels = described(options.photos)
    if options.action == "train":
        mean, spread = features.mean(axis=0), features.std(axis=0)
        head = LogisticRegression(max_iter=1000).fit((features - mean) / spread, labels)
        with options.weights.open("wb") as file:
            np.savez(file, mean=mean, kernel=(head.coef_ / spread).T, bias=head.intercept_, classes=head.classes_)
    else:
        saved = np.load(options.weights)
        logits = (features - saved["mean"]) @ saved["kernel"] + saved["bias"]
        print(np.mean(saved["classes"][logits.argmax(axis=1)] == labels))


if __name__ == "__main__":
    main()
