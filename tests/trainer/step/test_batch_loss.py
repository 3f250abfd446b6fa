"""A loss over the whole batch, however that is cut."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from evenstep.base.errors import UserError
from evenstep.classes.targets import Targets
from evenstep.models.tasks.delf import Delf
from evenstep.models.tasks.registry import build_task
from evenstep.trainer.distribute.cluster import Cluster
from evenstep.trainer.step.accumulation import Accumulator
from evenstep.trainer.step.state import create_state
from tests.parts import CPU, PlainFeed, settings_for, state_for, sums_of
from tests.shortcuts import unoptimised_graphs

SUPCON = {"descriptor_loss": "supcon", "delg_global_features": True, "use_autoencoder": False}
SMALL = SUPCON | {"backbone": "mlp", "image_size": 4, "batch_size": 8}
BATCH = {
    "images": tf.random.stateless_uniform([8, 4, 4, 3], [0, 0], -1, 1),
    "labels": tf.range(8) % 3,
    "seeds": tf.reshape(tf.range(24), [8, 3]),
    "mask": tf.range(8) != 2,
}


def under_one_tape(state, micro_batch):
    """What a trainer with memory enough for all micro-batches would get."""
    parts, labels = [], tf.where(BATCH["mask"], BATCH["labels"], -1)
    with tf.GradientTape() as tape:
        for start in range(0, 8, micro_batch):
            own = {key: value[start : start + micro_batch] for key, value in BATCH.items()}
            parts.append(state.task.training_values(own["images"], Targets.of(own["labels"]), own["seeds"][0], False))
        descriptors, local = (tf.concat([each[tag] for each in parts], 0) for tag in ("descriptors", "loss/total"))
        losses = local + state.task.batch_values(descriptors, labels)["loss/total"]
        loss = tf.reduce_sum(losses[BATCH["mask"]]) / 8
    return loss, tape.gradient(loss, list(state.weights.values()), unconnected_gradients="zero")


def assert_near(found, expected):
    for one, other in zip(*map(tf.nest.flatten, (found, expected)), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("replicas", "micro_batch", "options"),
    [
        (1, 8, {}),
        (1, 2, {}),
        (2, 4, {}),
        (2, 2, {"debug": True}),
        pytest.param(2, 4, {"jit_compile": True}, marks=pytest.mark.slow),
        pytest.param(2, 2, {"jit_compile": True}, marks=pytest.mark.slow),
    ],
)
@unoptimised_graphs()
def test_the_gradient_is_that_of_the_whole_batch(replicas, micro_batch, options):
    settings = settings_for(**SMALL, micro_batch_size=micro_batch, attention_loss_weight=0, **options)
    strategy = tf.distribute.MirroredStrategy(
        [f"CPU:{n}" for n in range(replicas)], tf.distribute.ReductionToOneDevice()
    )
    state = create_state(strategy, lambda: build_task(settings, 3), settings)
    accumulator = Accumulator(Cluster(strategy, "CPU"), state, PlainFeed(), settings)
    shares = strategy.experimental_distribute_values_from_function(
        lambda own: {key: tf.split(each, replicas)[own.replica_id_in_sync_group] for key, each in BATCH.items()}
    )

    def step():
        return strategy.run(lambda own: sums_of(accumulator, own), args=(shares,))

    sums = strategy.experimental_local_results((step if settings.debug else tf.function(step, autograph=False))())[-1]
    assert_near((sums.loss, sums.gradients), under_one_tape(state_for(settings), 8))


def test_both_passes_have_the_same_dropout_and_the_statistics_move_once():
    vit = {"backbone": "vit_mu2", "backbone_options": "depth=1,dropout=0.3"}
    state = state_for(settings := settings_for(**SMALL | vit, micro_batch_size=4, debug=True))
    before = [each.numpy() for each in state.statistics]
    sums = sums_of(Accumulator(CPU, state, PlainFeed(), settings), BATCH)
    assert before and all((old == new.numpy()).all() for old, new in zip(before, state.statistics, strict=True))
    assert_near((sums.loss, sums.gradients), under_one_tape(state, 4))


@pytest.mark.parametrize(("micro_batch", "passes"), [(8, 1), (2, 2)])
def test_only_several_micro_batches_take_two_passes(monkeypatch, micro_batch, passes):
    state, sizes = state_for(settings := settings_for(**SMALL, micro_batch_size=micro_batch, debug=True)), []
    call = Delf.call
    monkeypatch.setattr(Delf, "call", lambda *given, **more: sizes.append(len(given[1])) or call(*given, **more))
    sums_of(Accumulator(CPU, state, PlainFeed(), settings), BATCH)
    assert sizes == [micro_batch] * (passes * 8 // micro_batch)


def test_a_weight_that_would_not_train_is_refused(monkeypatch):
    settings = dataclasses.replace(settings_for(**SMALL, debug=True), micro_batch_size=8)
    monkeypatch.setattr(Delf, "batch_values", lambda self, x, _: {"loss/total": x[:, 0] * self.attention.conv2.bias})
    with pytest.raises(UserError, match="would not train"):
        sums_of(Accumulator(CPU, state_for(settings), PlainFeed(), settings), BATCH)
