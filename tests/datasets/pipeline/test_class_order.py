"""Batches of P classes with K photos each."""

import collections

import numpy as np
import pytest
import tensorflow as tf

from evenstep.datasets.pipeline.class_order import ClassOrder
from evenstep.datasets.pipeline.feeds import as_written
from evenstep.datasets.records import shard_index
from tests.harness import evenstep, planned, training_batches, user_error


def batches(labels, batch, per_class, steps, first_step=0, groups=None, seed=0):
    groups = np.zeros(len(labels), np.uint32) if groups is None else groups
    windows = as_written(ClassOrder(np.array(labels), groups, batch, per_class, seed).windows)(first_step * batch)
    positions, numbers = next(windows.batch(steps).as_numpy_iterator())
    assert positions.ravel().tolist() == list(range(first_step * batch, (first_step + steps) * batch))
    return numbers


@pytest.mark.parametrize("seed", range(3))
def test_each_batch_has_k_photos_of_p_classes_as_far_apart_as_they_can_be(seed):
    random = np.random.default_rng(seed)
    per_class, sizes = int(random.integers(2, 6)), random.integers(2, 14, 11)
    labels = random.permutation([*np.repeat(np.arange(11) * 3, sizes), -1, -1])
    groups = random.integers(1, 7, len(labels)) * (labels % 2)
    keys = np.where(groups, -groups, np.arange(len(labels)))
    drawn = batches(labels, 4 * per_class, per_class, 400, groups=groups, seed=seed)
    for numbers in drawn:
        assert len(set(labels[numbers[:4]])) == 4  # Neighbours differ, for BatchNorm's sake.
        for own in numbers.reshape(per_class, 4).T:
            [label] = set(labels[own])
            assert len(set(keys[own])) == min(per_class, len(set(keys[labels == label])))
            for key in set(keys[own]):
                turns, members = own[keys[own] == key], np.sum((keys == key) & (labels == label))
                assert len(set(turns)) == min(len(turns), members)
    assert set(drawn.ravel()) == set(np.flatnonzero(labels >= 0))
    counts = collections.Counter(labels[drawn.ravel()]).values()
    assert max(counts) < 1.25 * min(counts)


def test_the_batch_follows_from_the_step_and_stays_as_stored():
    labels = np.arange(60) % 7
    np.testing.assert_array_equal(batches(labels, 6, 2, 4, first_step=5), batches(labels, 6, 2, 9)[5:])
    assert batches(labels, 6, 2, 1, first_step=10**10).tolist() == [[31, 15, 51, 59, 43, 58]]


def test_classes_of_one_photo_get_at_most_half_of_a_batch():
    labels = np.array([*range(100), *np.repeat(range(100, 110), 5)])
    drawn = labels[batches(labels, 16, 2, 50)]
    assert set((drawn < 100).sum(axis=1)) == {8} and set(drawn.ravel()) == set(labels)
    assert set(batches(range(6), 4, 2, 3).ravel()) == set(range(6))


def test_too_few_classes_come_up_twice():
    labels = np.arange(30) % 3
    assert sorted(np.bincount(labels[batches(labels, 8, 2, 1)[0]])) == [2, 2, 4]


def test_a_run_draws_from_the_groups_of_its_records_and_a_host_takes_its_share(photos, mlp, tmp_path):
    evenstep("build", source=photos, output_directory=tmp_path, label_pattern=r"^(\w+)/(?P<group>\d)")
    flags = mlp | {"train_file_pattern": tmp_path / "train-*", "images_per_class": 2, "batch_size": 4}
    whole, plan = training_batches(3, **flags), planned(**flags)
    assert plan.train.groups.all()
    assert (whole["labels"][:, :2] == whole["labels"][:, 2:]).all()
    second = plan.training_feed().batches(1, tf.distribute.InputContext(2, 1, 2))
    np.testing.assert_array_equal(next(second.batch(2).as_numpy_iterator())["images"], whole["images"][1:, 2:])

    [path] = tmp_path.glob("*/train-*[0-9].npz")
    with np.load(path) as stored:  # As an earlier release wrote it.
        arrays = {name: stored[name] for name in stored.files if name != "groups"}
    np.savez(path, **arrays)
    assert shard_index.load(str(path)).index.groups is None
    np.testing.assert_array_equal(planned(**flags).train.groups, plan.train.groups)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"images_per_class": 3}, "--batch_size=9"),
        ({"images_per_class": 8}, "--batch_size=16"),
        ({"images_per_class": 2, "class_balance": 1}, "--class_balance"),
        ({"task": "delf", "descriptor_loss": "supcon", "mixup_alpha": 1}, "--mixup_alpha"),
        ({"task": "delf", "descriptor_loss": "supcon", "images_per_class": 1}, "no pair"),
        ({"task": "delf", "descriptor_loss": "supcon", "delg_global_features": False}, "plain DELF"),
    ],
)
def test_what_gives_no_such_batches_is_refused(mlp, tmp_path, flags, words):
    assert words in user_error(logdir=tmp_path, **mlp | flags)


@pytest.mark.parametrize(("batch", "per_class"), [(8, 4), (6, 3), (4, 2)])
def test_a_pair_loss_turns_them_on(mlp, batch, per_class):
    settings = planned(**mlp | {"task": "delf", "descriptor_loss": "supcon", "batch_size": batch}).settings
    assert settings.images_per_class == per_class and settings.delg_global_features
