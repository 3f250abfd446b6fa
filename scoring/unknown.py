"""eval --unknown: how well a score tells known photos from those of no known class, and where to cut it."""

import math
import os
from collections.abc import Collection, Sequence

import numpy as np

from ..base.console import notice
from ..base.errors import UserError, listing
from ..datasets.images.finding import find_photos
from ..inference.model import TrainedModel
from ..inference.prediction import Predictor
from ..settings.inference import EvalSettings

_DIGITS = 6  # As `predict` and `search` print their scores.


def unknown_photos(patterns: Sequence[str], classes: Collection[str]) -> list[str]:
    paths = find_photos(patterns, "unknown")
    if named := sorted({os.path.basename(os.path.dirname(path)) for path in paths}.intersection(classes)):
        notice(f"--unknown has folders named like known classes. Their photos count as unknown:{listing(named, 5)}")
    return paths


def top_scores(model: TrainedModel, paths: Sequence[str], settings: EvalSettings) -> np.ndarray:
    """What `predict` compares with --min_score."""
    scores: list[float] = []
    try:
        for answer in Predictor(model).predict(paths, 1, settings.batch_size):
            scores.append(answer["score"])
    except UserError as error:  # Unreadable photos are raised after the last answer.
        if not (settings.allow_unreadable and scores):
            raise
        notice(str(error))
    return np.array(scores)


def separation(known: np.ndarray, unknown: np.ndarray, keep: float) -> dict[str, float]:
    """`min_score` is the highest that keeps that share of the known photos."""
    known, unknown = np.sort(known.astype(float)), np.sort(unknown.astype(float))
    # The share of all pairs in which the known photo scores higher. A tie counts half.
    below = np.searchsorted(unknown, known, "left") + np.searchsorted(unknown, known, "right")
    last_kept = known[-max(1, math.ceil(round(keep * len(known), 9)))]
    # A little lower, since the last bits of a score depend on the batch that its photo is in.
    min_score = max((math.floor(last_kept * 10**_DIGITS) - 1) / 10**_DIGITS, 0.0)
    return {
        "unknown_examples": len(unknown),
        "unknown_auroc": float(below.mean() / 2 / len(unknown)),
        "min_score": min_score,
        "unknown_rejected": float(np.mean(unknown < min_score)),
    }
