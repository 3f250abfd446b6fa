"""DELG's losses, against what pytorch-metric-learning gave."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from evenstep.classes.targets import Targets
from evenstep.models.tasks import delf_heads
from evenstep.models.tasks.losses import cross_entropy
from evenstep.models.tasks.pair_losses import PAIR_LOSSES, Pairs

STORED = json.loads((Path(__file__).parent / "references/losses.json").read_text())
DESCRIPTORS, LABELS = tf.constant(STORED["descriptors"]), tf.constant(STORED["labels"])


def with_gradients(loss_of, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        loss = loss_of(*inputs)
    return loss, *tape.gradient(loss, inputs)


def assert_stored(name, **found):
    for key, value in found.items():
        np.testing.assert_allclose(value, STORED[name][key], rtol=0, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", PAIR_LOSSES)
@pytest.mark.parametrize("masked", [0, 3])
def test_a_pair_loss_is_the_librarys_and_ignores_masked_examples(name, masked):
    count = len(LABELS)
    descriptors, labels = (
        tf.concat([DESCRIPTORS, DESCRIPTORS[:masked]], 0),
        tf.pad(LABELS, [[0, masked]], "CONSTANT", -1),
    )
    share = count + masked if name == "supcon" else count  # SupCon is a mean over the anchors that count.
    loss, gradient = with_gradients(
        lambda x: tf.reduce_sum(PAIR_LOSSES[name](Pairs.of(x, labels))) / share, descriptors
    )
    assert_stored(name, loss=loss, of_descriptors=gradient[:count])
    assert not gradient[count:].numpy().any()


@pytest.mark.parametrize("name", PAIR_LOSSES)
@pytest.mark.parametrize("labels", [[0, 1, 2], [5, 5, 5], [-1, -1, -1]])
def test_a_batch_without_both_kinds_of_pair_teaches_nothing(name, labels):
    loss, gradient = with_gradients(lambda x: PAIR_LOSSES[name](Pairs.of(x, tf.constant(labels))), DESCRIPTORS[:3])
    assert not loss.numpy().any() and not gradient.numpy().any()


@pytest.mark.parametrize("name", ["arcface", "sub_centers"])
@pytest.mark.parametrize("has_rows", [False, True])
def test_arcface_is_the_librarys(name, has_rows):
    def loss_of(descriptors, matrix):
        centers = tf.transpose(tf.reshape(matrix, [6, 5, 3]), [0, 2, 1]) if name == "sub_centers" else matrix
        if has_rows:
            cosines = delf_heads.cosines_with_rows(descriptors, tf.transpose(centers))
        else:
            cosines = delf_heads.cosines(descriptors, centers)
        logits = 16 * delf_heads.with_arcface_margin(cosines, LABELS, 0.3)
        return tf.reduce_mean(cross_entropy(logits, Targets.of(LABELS)))

    loss, of_descriptors, of_centers = with_gradients(loss_of, DESCRIPTORS, tf.constant(STORED[name]["centers"]))
    assert_stored(name, loss=loss, of_descriptors=of_descriptors, of_centers=of_centers)
