"""Heads of which a step trains only the drawn rows."""

import numpy as np
import pytest
import tensorflow as tf

from evenstep.models.weight_names import named_weights, untransposed
from evenstep.models.weights.loading import load_weights
from evenstep.models.weights.pretrained import Pretrained
from evenstep.trainer.step.steps import Steps
from tests.parts import CPU, PlainFeed, settings_for, state_for

SMALL = {"delg_global_features": True, "backbone": "mlp", "image_size": 4, "sub_centers": 2, "debug": True}
SMALL |= {
    "num_classes": 40,
    "initial_lr": 1e-3,
    "weight_decay": 0.01,
    "use_autoencoder": False,
    "lr_schedule": "constant",
}
BATCH = {"images": tf.random.stateless_uniform([2, 4, 4, 3], [0, 0]), "labels": tf.constant([31, 7])}
BATCH["seeds"] = tf.ones([2, 3], tf.int32)


def weights_of(state):
    return untransposed({name: each.numpy() for name, each in named_weights(state.task).items()})


def step(state, settings, batch=BATCH):
    return Steps(CPU, state, PlainFeed(), settings)._replica_step(batch, tf.constant(False))[0]


def test_a_draw_has_the_batchs_classes_and_a_fair_share_of_the_others():
    state = state_for(settings_for(**SMALL, class_sample_rate=0.25))
    counts, draw = np.zeros(40), tf.function(state.class_sample.draw, autograph=False)
    for number in range(400):
        state.optimizer.iterations.assign(number)
        batch, classes = draw(BATCH)
        assert len(set(classes.numpy())) == 10 and classes.numpy()[batch["labels"]].tolist() == [31, 7]
        counts[classes] += 1
    others = np.delete(counts, [7, 31])
    assert others.min() > 55 and others.max() < 115  # 84 are expected.


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_step_is_that_of_a_head_with_the_drawn_classes_and_touches_no_others(optimizer):
    sampled = state_for(settings := settings_for(**SMALL, optimizer=optimizer, class_sample_rate=0.25))
    whole = state_for(few := settings_for(**SMALL | {"num_classes": 10}, optimizer=optimizer))
    before, (batch, classes) = weights_of(sampled), sampled.class_sample.draw(BATCH)
    heads = [name for name, each in before.items() if each.shape[-1:] == (40,)]
    for name, variable in named_weights(whole.task).items():
        variable.assign(before[name][..., classes] if name in heads else before[name])
    assert float(step(sampled, settings)["loss/total"]) == pytest.approx(float(step(whole, few, batch)["loss/total"]))
    after, expected, others = weights_of(sampled), weights_of(whole), np.delete(np.arange(40), classes)
    assert len(heads) == 3
    for name in after:
        start, end = (each[name][..., classes] if name in heads else each[name] for each in (before, after))
        # Momentum would add 0.9, 0.81 and so on of the first move.
        factor = 10 if name in heads else 1
        decay = -1e-3 * 0.01 * start * (optimizer == "adamw" and not name.endswith("bias"))  # It has no momentum.
        np.testing.assert_allclose(
            end - start - decay, factor * (expected[name] - start - decay), atol=5e-6, err_msg=name
        )
        assert name not in heads or (after[name][..., others] == before[name][..., others]).all()
    slots = sampled.class_sample.slot_tables().values()
    assert len(slots) == (3 if optimizer == "adamw" else 0)
    assert all(each.numpy()[classes].any() and not each.numpy()[others].any() for each in slots)


def test_weights_pass_between_sampled_and_whole_heads():
    sampled, whole = (state_for(settings_for(**SMALL, class_sample_rate=rate, seed=int(rate))) for rate in (0.5, 1))
    names = [f"class {number}" for number in range(40)]
    loaded = load_weights(sampled.task, Pretrained(weights_of(whole), {}, {}, names), "", names[::-1])
    assert not loaded.new and not loaded.unused
    found, expected = (each.task(BATCH["images"]) for each in (sampled, whole))
    np.testing.assert_allclose(found.class_scores, expected.class_scores[:, ::-1], atol=1e-6)
    np.testing.assert_allclose(found.attention_logits, expected.attention_logits[:, ::-1], atol=1e-6)
