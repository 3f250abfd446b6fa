"""A head keeps the classes that it knows, by name."""

import dataclasses

import numpy as np
import pytest

from evenstep.models.tasks.registry import build_task
from evenstep.models.weight_names import named_weights
from evenstep.models.weights.loading import load_weights
from evenstep.models.weights.pretrained import Pretrained
from tests.parts import IMAGES, settings_for

KNOWN = ["cat", "dog", "emu"]
TASKS = {
    "classify": ({"task": "classify"}, ["head/kernel", "head/bias"]),
    "delf": ({}, ["desc_classification/kernel", "desc_classification/bias", "attn_classification/kernel"]),
    "delg": ({"delg_global_features": True}, ["cosine_weights", "attn_classification/kernel"]),
}


def values_of(task):
    return {name: each.numpy() for name, each in named_weights(task).items()}


def source_and_task(classes, **options):
    """The source's biases lie far below zero, as after training with sigmoids."""
    settings = settings_for(backbone="mlp", **options)
    tensors = values_of(build_task(settings, 3))
    tensors |= {name: np.float32([-9, -8, -7]) for name, each in tensors.items() if each.shape == (3,)}
    return Pretrained(tensors, {}, {}, KNOWN), build_task(dataclasses.replace(settings, num_classes=classes, seed=7), 3)


@pytest.mark.parametrize(("options", "heads"), TASKS.values(), ids=TASKS)
def test_known_classes_keep_their_columns_among_new_ones(options, heads):
    source, task = source_and_task(4, **options)
    initial = values_of(task)
    loaded = load_weights(task, source, "", ["emu", "ant", "cat", "bee"])
    assert not loaded.new and str(loaded).endswith("gains 2: ant, bee; it loses 1: dog")
    for name in heads:
        values = values_of(task)[name]
        np.testing.assert_array_equal(values[..., [0, 2]], source.tensors[name][..., [2, 0]])
        expected = initial[name][:, 1] if name == "cosine_weights" else source.tensors[name].mean(axis=-1)
        np.testing.assert_array_equal(values[..., 1], expected)


def test_an_added_class_takes_no_image_from_the_known_ones():
    source, task = source_and_task(4, task="classify")
    load_weights(task, source, "", [*KNOWN, "fox"])
    logits = task(IMAGES).numpy()
    assert (logits[:, 3] < logits[:, :3].max(axis=1)).all() and logits.max() < 0


@pytest.mark.parametrize("names", [["ant", "bee", "fox"], ["0", "1", "2", "3"], ["ant", "bee", "cat"]])
def test_a_head_that_knows_hardly_any_class_stays_new(names):
    source, task = source_and_task(len(names), task="classify")
    initial = task.head.kernel.numpy()
    loaded = load_weights(task, source, "", names)
    assert (loaded.new, loaded.new_classes) == (["head"], []) and np.array_equal(task.head.kernel, initial)


def test_a_head_of_another_width_stays_new():
    source, _ = source_and_task(3, delg_global_features=True)
    _, task = source_and_task(4, delg_global_features=True, delg_embedding_layer_dim=5)
    assert load_weights(task, source, "", [*KNOWN, "fox"]).new == ["cosine_weights", "embedding_layer"]
