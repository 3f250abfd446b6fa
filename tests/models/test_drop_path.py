"""Stochastic depth."""

import numpy as np
import pytest
import tensorflow as tf

from evenstep.base import randomness
from evenstep.base.errors import UsageError
from evenstep.models.backbones.drop_path import DropPath
from evenstep.models.backbones.registry import find_backbone
from evenstep.models.tasks.registry import build_task
from evenstep.models.weight_names import named_weights
from tests.harness import assert_close, checkpoint, evenstep, slow_cases
from tests.parts import IMAGES, settings_for

SEED = randomness.seeds_at(0, 5)
BACKBONES = {
    "vit_mu16": "depth=2",
    "resnet_tiny": "",
    "resnet18": "",
    "convnext_atto": "v2=true,widths=[8,8,8,8],depths=[1,1,1,1]",
    "mobilenet_v3_small": "width_scale=0.25",
}


def test_whole_examples_are_dropped_and_the_others_make_up_for_them():
    rows = DropPath(0.25, SEED, 4000)(tf.ones([4000 * 3, 2]), "a").numpy().reshape(4000, 6)
    assert (rows == rows[:, :1]).all() and set(rows[:, 0]) == {0, np.float32(4 / 3)}
    assert rows.mean() == pytest.approx(1, abs=0.03)


def test_the_draw_depends_on_the_seed_and_the_branch_alone():
    def draw(seed, purpose):
        return DropPath(0.5, seed, 64)(tf.ones([64]), purpose).numpy().tolist()

    assert draw(SEED, "a") == draw(SEED, "a") not in (draw(SEED, "b"), draw(randomness.seeds_at(0, 6), "a"))


def test_the_rate_rises_with_depth():
    assert [DropPath(0.5).for_block(number, 3).rate for number in range(3)] == [0, 0.25, 0.5]


@pytest.mark.parametrize("name", slow_cases(BACKBONES, lambda name: name != "vit_mu16"))
def test_a_backbone_drops_paths_only_in_training_and_only_with_the_flag(name):
    def logits(rate):
        task = build_task(
            settings_for(task="classify", backbone=name, backbone_options=BACKBONES[name], drop_path=rate), 3
        )
        for key, weight in named_weights(task).items():  # Fresh branches may be too faint to be missed.
            weight.assign_add(tf.fill(weight.shape, 0.5 * key.endswith("beta")))
        seeds = [randomness.seeds_at(0, position) for position in (0, 2)]
        return task(IMAGES, seed=SEED), *(task(IMAGES, training=True, seed=seed) for seed in seeds)

    plain, dropping = logits(0.0), logits(0.7)
    assert np.array_equal(plain[0], dropping[0]) and np.array_equal(plain[1], plain[2])
    assert not np.allclose(plain[1], dropping[1]) and not np.allclose(dropping[1], dropping[2])


def test_a_backbone_without_it_refuses_the_flag():
    with pytest.raises(UsageError, match="convnet has no stochastic depth"):
        find_backbone(settings_for(backbone="convnet", drop_path=0.1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vit_mu16", "convnext_atto"])
def test_the_bits_are_the_same_after_resuming_and_on_two_devices(name, delg, tmp_path):
    flags = delg | {"backbone": name, "backbone_options": BACKBONES[name], "drop_path": 0.5, "max_iters": 3}
    flags |= {"deterministic": True, "validation_file_pattern": None}
    evenstep(logdir=tmp_path / "one", **flags)
    evenstep(logdir=tmp_path / "moved", num_devices=2, stop_at=2, **flags)
    evenstep(logdir=tmp_path / "moved")
    assert_close(checkpoint(tmp_path / "moved", 3), checkpoint(tmp_path / "one", 3), 0)
