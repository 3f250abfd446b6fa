"""The scores of a classifier, from a row of its `validation_values` and the `labels` for each photo.

scikit-learn takes a second to import, and training needs it only with several labels an image.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

Rows = dict[str, np.ndarray]
ANSWERS = ("predicted", "confidence", "tempered", "logits")  # The values that are no scores.


class ClassCounts(NamedTuple):
    """A value for each class. A share of nothing is NaN."""

    examples: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return self.correct / np.where(self.predicted, self.predicted, np.nan)

    @property
    def recall(self) -> np.ndarray:
        return self.correct / np.where(self.examples, self.examples, np.nan)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.correct / np.where(self.examples, self.examples + self.predicted, np.nan)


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


def class_counts(rows: Rows, classes: int) -> ClassCounts:
    """With several right labels for one answer, each of them counts as an example."""
    labels = rows["labels"].reshape(len(rows["labels"]), -1)
    if is_multi_label(rows):
        truth, said = multi_hot(labels, rows["logits"].shape[1]), rows["logits"] >= 0
        return ClassCounts(truth.sum(axis=0), said.sum(axis=0), (truth & said).sum(axis=0))
    named = labels[labels >= 0], rows["predicted"], rows["predicted"][rows["top1"] > 0]
    return ClassCounts(*(np.bincount(each, minlength=classes) for each in named))


def is_multi_label(rows: Rows) -> bool:
    return "logits" in rows and rows["labels"].ndim == 2


def multi_label_scores(labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    """The means over classes leave out those that the set has no example of."""
    each = class_counts({"labels": labels, "logits": logits}, logits.shape[1])
    if not np.isfinite(logits).all() or not each.examples.any():
        return {}
    return {
        "map": float(np.nanmean(average_precisions(labels, logits))),
        "f1": float(2 * each.correct.sum() / (each.examples.sum() + each.predicted.sum())),
        "macro_f1": float(np.nanmean(each.f1)),
    }


def average_precisions(labels: np.ndarray, logits: np.ndarray) -> list[float]:
    """Of each class, or NaN if it has no examples. `labels` holds each image's class numbers, padded with -1."""
    from sklearn.metrics import average_precision_score

    columns = zip(multi_hot(labels, logits.shape[1]).T, logits.T, strict=True)
    return [average_precision_score(own, scores) if own.any() else math.nan for own, scores in columns]


def multi_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    truth = np.zeros((len(labels), classes + 1), bool)  # The padding lands in the last column, as do further classes.
    np.put_along_axis(truth, np.minimum(labels, classes), True, axis=1)
    return truth[:, :classes]
