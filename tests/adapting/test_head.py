"""The head that is fitted before the first step."""

import numpy as np
import pytest

from evenstep.adapting.head import fitted


def clusters(classes, count, spread, seed, width=20):
    """Far from zero and of very unequal scales, as features are."""
    centres = np.random.default_rng(0).normal(size=(classes, width))
    labels = np.arange(count) % classes
    features = centres[labels] + spread * np.random.default_rng(seed).normal(size=(count, width))
    return ((features + 5) * np.geomspace(1, 30, width)).astype(np.float32), labels


@pytest.mark.parametrize("classes", [2, 5])
def test_it_classifies_raw_features_and_never_names_a_class_without_photos(classes):
    features, labels = clusters(classes, 100, 0.7, seed=1)
    head = fitted(features, 2 * labels, np.arange(100), np.ones(100), 2 * classes)
    new, truth = clusters(classes, 500, 0.7, seed=2)
    assert np.mean((new @ head.kernel + head.bias).argmax(axis=1) == 2 * truth) > 0.97


def test_its_penalty_is_chosen_on_whole_groups():
    """Bursts of noise with any labels: a head can learn them all, but nothing about new ones."""
    random = np.random.default_rng(0)
    groups, scenes = np.arange(320) // 8, random.normal(size=(1000, 64)).astype(np.float32)
    features, labels, truth = scenes[groups], groups % 3, np.arange(960) % 3
    honest, fooled = (fitted(features, labels, each, np.ones(320), 3) for each in (groups, random.permutation(320)))
    assert honest.loss(scenes[40:], truth) < 1.2 * np.log(3) < fooled.loss(scenes[40:], truth)


def test_one_photo_a_class_is_enough():
    features, labels = clusters(4, 4, 0.1, seed=1)
    head = fitted(features, labels, labels, np.ones(4), 4)
    assert (features @ head.kernel + head.bias).argmax(axis=1).tolist() == [0, 1, 2, 3]
