"""--fit_head: a logistic regression on the frozen network's features becomes the classifier's head."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import threadpoolctl
from scipy.special import log_softmax

from ..base.console import counted, progress_bar, say
from ..base.signals import StopRequest
from ..datasets.photos.groups import firsts_of
from ..datasets.records.contents import photos_in
from ..datasets.records.record_set import RecordSet
from ..evaluation.outputs import Describing, Tolerance
from ..inference.crop_view import CropView
from ..inference.model import TrainedModel
from ..scoring.retrieval import Described
from .sample import sample_of

_MOST_PHOTOS = 20_000
_STRENGTHS = 4.0 ** np.arange(-1, 7)  # scikit-learn's C times the features' width, from the firmest penalty on.
_USUAL_STRENGTHS = 5  # With nothing to hold out, the path ends after so many.
_ABSENT = -20.0  # The logit of a class without photos, below that of the others' mean.


class Head(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    def loss(self, features: np.ndarray, labels: np.ndarray) -> float:
        return -float(log_softmax(features @ self.kernel + self.bias, axis=1)[np.arange(len(labels)), labels].mean())


def fit_head(model: TrainedModel, train: RecordSet, stop: StopRequest) -> None:
    """All processes describe their share of the photos, and take the chief's head. A signal leaves it as it was."""
    settings, cluster, head = model.settings, model.cluster, model.task.head
    numbers = sample_of(train, _MOST_PHOTOS, 1, settings.seed)
    photos = photos_in(train, numbers.tolist())
    describing = Describing(CropView(model).encoder(model.task.features), model, photos)
    if not (described := _described(model, describing, stop)):
        return
    label_of = dict(zip(map(id, photos), train.labels[numbers, 0].tolist(), strict=True))
    labels = np.array([label_of[id(each)] for each in described.photos])
    # Each class weighs as much as it will in training, whatever its share of the sample.
    shares = train.class_sizes() ** (1.0 - settings.class_balance)
    weights = shares[labels] / np.bincount(labels)[labels]
    groups = np.array(firsts_of(each.group for each in described.photos))
    content = b""
    if cluster.is_chief:
        content = np.vstack(fitted(described.descriptors, labels, groups, weights, settings.num_classes)).tobytes()
    rows = np.frombuffer(cluster.from_chief(content), np.float32).reshape(-1, settings.num_classes)
    head.kernel.assign(rows[:-1])
    head.bias.assign(rows[-1])
    say(f"Fitted the head on {counted(len(labels), 'photo')}.")


def _described(model: TrainedModel, describing: Describing, stop: StopRequest) -> Described | None:
    with progress_bar("Describing photos for the head", describing.steps, unit=" batches") as bar:

        def should_continue() -> bool:
            bar.update()
            return not model.cluster.exchange([stop.signal_number]).any()

        described = describing.run(should_continue, Tolerance(model.settings.max_bad_records))
    return described[0] if described else None


def fitted(features: np.ndarray, labels: np.ndarray, groups: np.ndarray, weights: np.ndarray, classes: int) -> Head:
    """With the penalty that gives the least loss on a quarter of the groups. Validation photos play no part."""
    is_held_out, length, least = _held_out(labels, groups), _USUAL_STRENGTHS, np.inf
    weights = weights / weights.mean()
    # With one thread, the bits do not depend on the machine's cores.
    with threadpoolctl.threadpool_limits(1):
        trials = _path(features[~is_held_out], labels[~is_held_out], weights[~is_held_out], classes, _STRENGTHS)
        for number, head in enumerate(trials if is_held_out.any() else (), start=1):
            if (loss := head.loss(features[is_held_out], labels[is_held_out])) > least:
                break
            length, least = number, loss
        return next(_path(features, labels, weights, classes, _STRENGTHS[length - 1 : length]))


def _held_out(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Every fourth group, but never the first of a class."""
    ranks = np.unique(groups, return_inverse=True)[1]
    return (ranks % 4 == 3) & ~np.isin(groups, groups[np.unique(labels, return_index=True)[1]])


def _path(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, strengths: np.ndarray
) -> Iterator[Head]:
    """Each fit starts from the one before. The heads take the features as they are, not whitened."""
    from sklearn.linear_model import LogisticRegression  # Slow to import.

    mean = features.mean(axis=0)
    whitening = _whitening(features - mean, labels)
    whitened, regression = (features - mean) @ whitening, LogisticRegression(tol=1e-5, warm_start=True)
    for strength in strengths:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of convergence, and of small classes.
            regression.set_params(C=strength / len(mean)).fit(whitened, labels, weights)
        rows = np.column_stack([regression.coef_, regression.intercept_])
        rows = np.vstack([-rows, rows]) / 2 if len(rows) == 1 else rows  # Two classes get one logit.
        kernel, bias = np.zeros((len(mean), classes), np.float32), np.full(classes, _ABSENT, np.float32)
        kernel[:, regression.classes_] = whitening @ rows[:, :-1].T
        bias[regression.classes_] = rows[:, -1] - mean @ kernel[:, regression.classes_]
        yield Head(kernel, bias)


def _whitening(centred: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Standardises the features, and damps the directions in which photos of one class differ, as by light or pose."""
    spread = centred.std(axis=0)
    # A feature that hardly varies here would get a huge weight, and wreck the head once fine-tuning moves it.
    scale = spread + spread.mean() / 4 + 1e-12
    np.add.at(sums := np.zeros((labels.max() + 1, len(scale))), labels, centred)
    within = (centred - sums[labels] / np.bincount(labels)[labels, np.newaxis]) / scale
    variances, directions = np.linalg.eigh(within.T @ within)
    shrunk = (1 + variances / (variances.mean() + 1e-6)) / 2
    return (directions / np.sqrt(shrunk) / scale[:, np.newaxis]).astype(np.float32)
