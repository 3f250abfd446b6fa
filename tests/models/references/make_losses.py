"""Remakes losses.json from pytorch-metric-learning, in float64. Run it in an environment of its own:

pip install torch==2.13.0 pytorch-metric-learning
python tests/models/references/make_losses.py
"""

import json
import math
from pathlib import Path

import numpy as np
import pytorch_metric_learning
import torch
from pytorch_metric_learning import losses, miners

LABELS = [0, 1, 2, 3, 0, 1, 2, 0, 1, 0, 4, 2]  # Classes 3 and 4 have no positive.
WIDTH, CLASSES, MARGIN, SCALE = 6, 5, 0.3, 16


def reference(loss, descriptors, miner=None):
    given, labels = torch.tensor(descriptors, requires_grad=True), torch.tensor(LABELS)
    value = loss(given, labels, miner(given, labels) if miner else None)
    value.backward()
    centers = {"centers": loss.W.tolist(), "of_centers": loss.W.grad.tolist()} if hasattr(loss, "W") else {}
    return {"loss": value.item(), "of_descriptors": given.grad.tolist()} | centers


def main():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    random = np.random.default_rng(0)
    # Classes that overlap in part, so that the miner keeps some pairs and drops others.
    descriptors = (random.normal(size=(CLASSES, WIDTH))[LABELS] + random.normal(size=(len(LABELS), WIDTH))).round(3)
    arcface = {"num_classes": CLASSES, "embedding_size": WIDTH, "margin": math.degrees(MARGIN), "scale": SCALE}
    document = {
        "version": pytorch_metric_learning.__version__,
        "descriptors": descriptors.tolist(),
        "labels": LABELS,
        "multi_similarity": reference(losses.MultiSimilarityLoss(), descriptors, miners.MultiSimilarityMiner()),
        "supcon": reference(losses.SupConLoss(), descriptors),
        "arcface": reference(losses.ArcFaceLoss(**arcface), descriptors),
        "sub_centers": reference(losses.SubCenterArcFaceLoss(**arcface, sub_centers=3), descriptors),
    }
    Path(__file__).with_name("losses.json").write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main()
