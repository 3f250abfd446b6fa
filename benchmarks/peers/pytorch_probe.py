"""Fits a logistic regression on frozen DINOv2-small's standardised features of whole photos, or scores the result."""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel

from .pytorch_finetune import MEAN, STD

_SIZE, _BATCH = 112, 32


@torch.no_grad()
def described(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    model, paths, rows = AutoModel.from_pretrained("facebook/dinov2-small").eval(), sorted(folder.glob("*/*")), []
    for start in range(0, len(paths), _BATCH):
        photos = [Image.open(each).convert("RGB").resize((_SIZE, _SIZE)) for each in paths[start : start + _BATCH]]
        pixels = (np.array(photos, np.float32) / 255 - MEAN) / STD
        rows.append(model(torch.from_numpy(pixels).permute(0, 3, 1, 2)).pooler_output.numpy())
    return np.concatenate(rows), np.unique([each.parent.name for each in paths], return_inverse=True)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["train", "score"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("weights", type=Path)
    options = parser.parse_args()
    features, labels = described(options.photos)
    if options.action == "train":
        mean, spread = features.mean(axis=0), features.std(axis=0)
        fit = LogisticRegression(max_iter=1000).fit((features - mean) / spread, labels)
        rows = np.ascontiguousarray(fit.coef_ / spread)
        save_file({"rows": rows, "bias": fit.intercept_ - rows @ mean}, options.weights)
    else:
        head = load_file(options.weights)
        print(np.mean((features @ head["rows"].T + head["bias"]).argmax(axis=1) == labels))


if __name__ == "__main__":
    main()
