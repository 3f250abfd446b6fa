"""--class_balance: how often each class and each record is drawn."""

import numpy as np
import pytest

from evenstep.base.randomness import seeds_at
from evenstep.datasets.pipeline.balance import ClassBalance
from evenstep.datasets.pipeline.order import Order
from tests.datasets.pipeline.test_order import numbers
from tests.harness import training_batches

SIZES = np.array([400, 100, 4])
LABELS = np.random.default_rng(0).permutation(np.repeat([0, 1, 5, -7], [*SIZES, 3]))[:, np.newaxis]


def copies(balance, epoch):
    return np.bincount(balance.draw(seeds_at(0, epoch)), minlength=len(LABELS))


@pytest.mark.parametrize(("strength", "quotas"), [(1, [168] * 3), (0.5, [315, 157.5, 31.5]), (1e-12, SIZES)])
def test_each_class_gets_its_quota_and_spreads_it_evenly(strength, quotas):
    epochs = np.stack([copies(ClassBalance(LABELS, strength), epoch) for epoch in range(20)])
    assert (epochs.sum(axis=1) == len(LABELS)).all() and (epochs[:, LABELS[:, 0] < 0] == 1).all()
    for label, quota in zip((0, 1, 5), quotas, strict=True):
        own = epochs[:, LABELS[:, 0] == label]
        assert np.abs(own.sum(axis=1) - quota).max() < 1 and abs(own.sum(axis=1).mean() - quota) < 0.3
        assert np.ptp(own) <= 1 and own.any(axis=0).all()


def test_a_record_with_several_labels_counts_for_its_rarest():
    labels = np.array([[0, -1]] * 6 + [[0, 1]] * 2 + [[-1, -1]])
    drawn = np.bincount(ClassBalance(labels, 1).draw(seeds_at(0, 0)), minlength=9)
    assert drawn[:6].sum() == 4 and drawn[6:].tolist() == [2, 2, 1]


@pytest.mark.parametrize("block", [1, 8])
def test_the_order_is_the_same_from_wherever_it_starts(block):
    order = Order(len(LABELS), 16, block, 3, ClassBalance(LABELS, 1))
    whole = numbers(order, 0, 1200)
    assert numbers(order, 700, 500).tolist() == whole[700:].tolist()
    assert 50 < np.count_nonzero(LABELS[whole[:250]] == 5) < 120  # The copies are spread over the epoch.


def test_the_order_of_stored_runs_never_changes():
    drawn = [0, 1, 2, 4, 5, 6, 7, 9, 10, 9, 10]
    assert ClassBalance(np.array([[0]] * 9 + [[1]] * 2), 0.8).draw(seeds_at(1, 2)).numpy().tolist() == drawn


def test_the_flag_reaches_the_batches(mlp):
    labels = training_batches(1, **mlp | {"batch_size": 41, "class_balance": 1})["labels"]
    assert sorted(np.bincount(labels.ravel())) == [13, 14, 14]
