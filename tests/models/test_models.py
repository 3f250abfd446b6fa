import json
import math

import numpy as np
import pytest
import tensorflow as tf

from evenstep.classes.targets import Targets
from evenstep.models.tasks import delf_heads, losses
from evenstep.models.tasks.losses import sigmoid_cross_entropy
from evenstep.models.tasks.registry import build_task
from evenstep.models.weight_names import named_weights
from evenstep.settings.train import TrainSettings
from tests.harness import (
    SHARED_DATA,
    needs_shared_data,
    tensors,
)

IMAGES = tf.random.stateless_uniform([4, 32, 32, 3], [0, 0], -1, 1)
TARGETS = Targets.of(tf.constant([0, 1, 2, 0]))


def make_task(**overrides):
    values = {"backbone": "resnet_tiny", "image_size": 32, "num_classes": 3, "delg_embedding_layer_dim": 16}
    return build_task(TrainSettings(**values | overrides), channels=3)


@pytest.fixture(scope="module")
def resnet50_delg():
    return make_task(backbone="resnet50", num_classes=81, delg_global_features=True, delg_embedding_layer_dim=2048)


@needs_shared_data
def test_weights_have_the_delf_trainers_keys_and_shapes(resnet50_delg, tmp_path):
    rows = [line.split("\t") for line in (SHARED_DATA / "pretrained/delf_weights_keys.tsv").read_text().splitlines()]
    expected = {key.partition("/.ATTRIBUTES")[0]: json.loads(shape) for key, shape in rows if "/.ATTRIBUTES" in key}
    saved = tensors(tf.train.Checkpoint(root=resnet50_delg).write(tmp_path / "weights"))
    assert {key: list(value.shape) for key, value in saved.items()} == expected


def test_resnet50_has_delfs_endpoints(resnet50_delg):
    outputs = resnet50_delg(tf.zeros([1, 321, 321, 3]))
    assert {name: tuple(features.shape[2:]) for name, features in outputs.maps.items()} == {
        **{"block0": (161, 64), "block0mp": (80, 64), "block1": (80, 256)},
        **{"block2": (40, 512), "block3": (10, 1024), "block4": (10, 2048)},
    }
    assert outputs.local_descriptors.shape == (1, 10, 10, 128)


def test_block3_strides_thins_the_local_features_and_nothing_else():
    strided, dense = (make_task(block3_strides=strides)(IMAGES) for strides in (True, False))
    np.testing.assert_allclose(strided.attention, dense.attention[:, ::2, ::2], rtol=1e-5)
    np.testing.assert_array_equal(strided.global_descriptors, dense.global_descriptors)


@pytest.mark.parametrize(
    ("options", "global_head", "local_heads"),
    [
        ({"delg_global_features": True}, "cosine_weights", {"autoencoder"}),
        ({"use_autoencoder": False}, "desc_classification", set()),
    ],
)
def test_each_loss_reaches_only_its_own_parts(options, global_head, local_heads):
    task = make_task(**options)
    with tf.GradientTape(persistent=True) as tape:
        values = task.training_values(IMAGES, TARGETS, None, tf.constant(False))

    def reached(tag):
        gradients = tape.gradient(values[tag], named_weights(task))
        names = [name for name, gradient in gradients.items() if gradient is not None and np.any(gradient)]
        return {name.split("/")[0] for name in names}

    assert reached("loss/desc/crossentropy") == {"backbone", global_head}
    assert reached("loss/attn/crossentropy") == {"attention", "attn_classification"} | local_heads
    assert (reached("loss/recon/mse") if "loss/recon/mse" in values else set()) == local_heads


def test_arcface_widens_the_own_angle_and_has_finite_gradients_at_the_poles():
    angles = np.array([0.0, 1.0, math.pi - 0.2, math.pi])
    cosines = tf.Variable(np.stack([np.cos(angles), np.full(4, 0.5)], axis=1), dtype=tf.float32)
    with tf.GradientTape() as tape:
        widened = delf_heads.with_arcface_margin(tf.identity(cosines), tf.zeros(4, tf.int32), 0.3)
    np.testing.assert_allclose(widened[:, 0], np.cos(angles + np.array([0.3, 0.3, 0, 0])), atol=2e-4)
    np.testing.assert_array_equal(widened[:, 1], 0.5)
    assert np.isfinite(tape.gradient(widened, cosines)).all()


def test_gem_is_finite_for_dead_channels_and_high_powers():
    features = tf.Variable([[[[0.0, 1000.0], [0.0, 0.0]]]])
    with tf.GradientTape() as tape:
        pooled = delf_heads.gem_pool(features, 20.0)
    np.testing.assert_allclose(pooled, [[1e-6, 1000 * 0.5 ** (1 / 20)]], rtol=1e-5)
    assert np.isfinite(tape.gradient(pooled, features)).all()


def test_equal_logits_are_not_all_hits():
    assert losses.hits(tf.zeros([7, 7]), Targets.of(tf.range(7))).numpy().sum() == 1
    assert losses.hits(tf.zeros([7, 7]), Targets.of(tf.range(7)), k=5).numpy().sum() == 5


def test_resnet_tiny_is_tiny():
    assert make_task(task="classify", num_classes=100).count_params() < 300_000


def test_initial_weights_follow_from_the_seed():
    first, again, other = (make_task(task="classify", backbone="mlp", seed=seed).head.kernel for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_dropout_follows_its_seed_and_only_in_training():
    task = make_task(task="classify", backbone="mlp", dropout_rate=0.5)
    first, again, other = (task(IMAGES, training=True, seed=tf.constant([0, n, 0])) for n in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    np.testing.assert_array_equal(task(IMAGES), make_task(task="classify", backbone="mlp")(IMAGES))


def test_the_sigmoid_loss():
    logits = np.array([[2.0, -1.0, 0.5]], np.float32)
    wanted, chance = np.array([0.1, 0.8, 0.1]), 1 / (1 + np.exp(-logits[0]))
    expected = -np.sum(wanted * np.log(chance) + (1 - wanted) * np.log(1 - chance))
    assert sigmoid_cross_entropy(tf.constant(logits), Targets.of(tf.constant([1])), 0.3).numpy()[0] == pytest.approx(
        expected
    )
