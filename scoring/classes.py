"""The scores of a classifier, from a row of its `validation_values` and the `labels` for each photo.

scikit-learn takes a second to import, and training needs it only with several labels an image.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

Rows = dict[str, np.ndarray]
ANSWERS = ("predicted", "confidence", "tempered", "logits")  # The values that are no scores.


class ClassScores(NamedTuple):
    """A value for each class of a multi-label model. The last two are NaN for a class without examples."""

    examples: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray
    f1: np.ndarray
    average_precision: np.ndarray


def scores_by_set(by_set: Mapping[str, Rows]) -> dict[str, float]:
    """Each tag starts with the name of its set. The main set has none."""
    return {
        f"{name}/{tag}".lstrip("/"): value for name, rows in by_set.items() for tag, value in mean_scores(rows).items()
    }


def mean_scores(rows: Rows) -> dict[str, float]:
    """Added exactly, so that it does not matter how the photos were spread over devices."""
    values = {tag: each for tag, each in rows.items() if tag not in ("labels", *ANSWERS) and len(each)}
    means = {tag: math.fsum(each) / len(each) if np.isfinite(each).all() else math.nan for tag, each in values.items()}
    ranked = multi_label_scores(rows["labels"], rows["logits"]) if is_multi_label(rows) else {}
    return {"examples": len(rows["labels"])} | means | ranked


def macro_top1(labels: np.ndarray, is_right: np.ndarray) -> float:
    from sklearn.metrics import recall_score

    return float(recall_score(labels, np.where(is_right, labels, -1), labels=np.unique(labels), average="macro"))


def is_multi_label(rows: Rows) -> bool:
    return "logits" in rows and rows["labels"].ndim == 2


def multi_label_scores(labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    """The means over classes leave out those that the set has no example of."""
    if not np.isfinite(logits).all() or not (each := class_scores(labels, logits)).examples.any():
        return {}
    return {
        "map": float(np.nanmean(each.average_precision)),
        "f1": float(2 * each.correct.sum() / (each.examples.sum() + each.predicted.sum())),
        "macro_f1": float(np.nanmean(each.f1)),
    }


def class_scores(labels: np.ndarray, logits: np.ndarray) -> ClassScores:
    """`labels` holds each image's class numbers, padded with -1."""
    from sklearn.metrics import average_precision_score, f1_score

    truth, said = multi_hot(labels, logits.shape[1]), logits >= 0
    shares = [
        (f1_score(own, scores >= 0), average_precision_score(own, scores)) if own.any() else (np.nan, np.nan)
        for own, scores in zip(truth.T, logits.T, strict=True)
    ]
    return ClassScores(truth.sum(axis=0), said.sum(axis=0), (truth & said).sum(axis=0), *np.transpose(shares))


def multi_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    truth = np.zeros((len(labels), classes + 1), bool)  # The padding lands in the last column, as do further classes.
    np.put_along_axis(truth, np.minimum(labels, classes), True, axis=1)
    return truth[:, :classes]
