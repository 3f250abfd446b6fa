"""LAMB, LARS, schedules, masks and the EMA, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from evenstep.inference.model import open_model
from evenstep.settings.inference import ModelChoice
from evenstep.settings.train import TrainSettings
from evenstep.trainer.step.accumulation import Accumulator
from evenstep.trainer.step.optimizers import Schedule
from tests.harness import (
    assert_close,
    assert_identical_runs,
    checkpoint,
    metrics,
    planned,
    quick_run,
    tensors,
    training_batches,
    user_error,
)
from tests.parts import CPU, sums_of

RATE, DECAY, SCALE = 0.1, 0.5, 0.25


@pytest.fixture(scope="module")
def first_gradient(mlp):
    """The initial weights, and their gradient on the first batch."""
    plan = planned(**mlp)
    state, _ = plan.new_state(CPU)
    batch = {name: tf.constant(value[0]) for name, value in training_batches(1, **mlp).items()}
    accumulate = Accumulator(CPU, state, plan.training_feed(), plan.settings)
    gradients = sums_of(accumulate, batch).gradients
    before = {name: weight.numpy() for name, weight in state.weights.items()}
    return before, {name: gradient.numpy() for name, gradient in zip(before, gradients, strict=True)}


def expected_step(optimizer, weight, gradient, decay):
    def ratio(update, share=1):
        return share * np.linalg.norm(weight) / np.linalg.norm(update) if weight.ndim > 1 else 1

    if optimizer in ("sgd", "lars"):
        update = gradient + decay * weight
        return update * (ratio(update, 0.001) if optimizer == "lars" else 1)
    update = gradient / (np.abs(gradient) + (1e-6 if optimizer == "lamb" else 1e-8)) + decay * weight
    return update * (ratio(update) if optimizer == "lamb" else 1)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "lamb", "lars"])
def test_the_first_step_on_two_devices_with_a_mask_and_a_slower_backbone(optimizer, first_gradient, mlp, tmp_path):
    options = {
        "initial_lr": RATE,
        "weight_decay": DECAY,
        "weight_decay_mask": "dense2|head",
        "ema_decay": 0.9,
        "backbone_lr_scale": SCALE,
        "layer_decay": 0.5,
    }
    quick_run(logdir=tmp_path, optimizer=optimizer, num_devices=2, **mlp | options | {"max_iters": 1, "clip_norm": 0})
    (before, gradients), after = first_gradient, tensors(tmp_path / "delf_weights")
    for name, weight in before.items():
        step = expected_step(optimizer, weight, gradients[name], DECAY * ("dense1" not in name))
        step *= RATE * (SCALE if name.startswith("backbone") else 1) * (0.5 if "dense1" in name else 1)
        clear = (np.abs(gradients[name]) > 1e-4) | (gradients[name] == 0)  # Adam magnifies rounding in the rest.
        np.testing.assert_allclose((weight - after[name])[clear], step[clear], rtol=0.01, atol=1e-7, err_msg=name)
    if optimizer == "lamb":
        moments = {name: checkpoint(tmp_path, 1)[f"model/{name}/.OPTIMIZER_SLOT/optimizer/m"] * 10 for name in before}
        assert_close(moments, gradients, 1e-5)


def test_lamb_takes_a_new_weight_decay_on_resuming(mlp, tmp_path):
    """With no decay and then an overwhelming one, the second step is a plain shrinking by the learning rate."""
    quick_run(logdir=tmp_path, optimizer="lamb", lr_schedule="constant", stop_at=1, **mlp)
    quick_run(logdir=tmp_path, weight_decay=1e6, stop_at=2)
    before, after = (checkpoint(tmp_path, step)["model/head/kernel"] for step in (1, 2))
    np.testing.assert_allclose(after, 0.99 * before, atol=1e-6)


def test_the_step_schedule():
    rate = Schedule(
        TrainSettings(lr_schedule="step", lr_drops="0.5,0.75", initial_lr=1.0, max_iters=100, warmup_steps=10)
    )
    assert [float(rate(step)) for step in (0, 5, 10, 49, 50, 74, 75, 99)] == pytest.approx(
        [0, 0.5, 1, 1, 0.1, 0.1, 0.01, 0.01]
    )


def test_bad_patterns_are_refused_with_examples(mlp, tmp_path):
    assert "backbone/dense" in user_error(logdir=tmp_path / "run", freeze="stem", **mlp)
    assert "no weight to train" in user_error(logdir=tmp_path / "run", freeze=".", **mlp)
    assert "no regular expression" in user_error(logdir=tmp_path / "run", weight_decay_mask="*kernel", **mlp)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_ema_warms_up_is_validated_beside_the_weights_and_resumes(mlp, records, first_gradient, tmp_path):
    flags = mlp | {"validation_file_pattern": records / "validation-*", "eval_interval": 2, "save_interval": 1}
    flags |= {"initial_lr": 0.3, "eval_interval": 3}
    quick_run(logdir=tmp_path / "whole", ema_decay=0.3, **flags)
    average = first_gradient[0]["head/kernel"]
    for step in range(6):
        decay, saved = min(0.3, (1 + step) / (10 + step)), checkpoint(tmp_path / "whole", step + 1)
        average = decay * average + (1 - decay) * saved["model/head/kernel"]
        np.testing.assert_allclose(saved["ema/head.Skernel"], average, atol=1e-6)
    np.testing.assert_array_equal(
        open_model(ModelChoice(logdir=str(tmp_path / "whole"), ema=True)).task.head.kernel, saved["ema/head.Skernel"]
    )

    quick_run(logdir=tmp_path / "plain", **flags)
    assert_close(tensors(tmp_path / "whole/delf_weights"), tensors(tmp_path / "plain/delf_weights"), 0)
    row = metrics(tmp_path / "whole")[-1]
    assert row["validation/ema/loss"] != row["validation/loss"] == metrics(tmp_path / "plain")[-1]["validation/loss"]
    quick_run(logdir=tmp_path / "parts", ema_decay=0.3, stop_at=3, **flags)
    quick_run(logdir=tmp_path / "parts")
    assert_identical_runs(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.parametrize("kind", ["linear", "cosine", "constant"])
def test_schedules_have_the_bits_of_model_gardens(kind):
    from official.modeling.optimization import lr_schedule

    span = {"offset": 7, "initial_learning_rate": 0.3, "decay_steps": 43}
    decay = lr_schedule.PolynomialDecayWithOffset(**span, end_learning_rate=0.3 * (kind == "constant"))
    theirs = lr_schedule.LinearWarmup(lr_schedule.CosineDecayWithOffset(**span) if kind == "cosine" else decay, 7, 0.0)
    ours, steps = Schedule(TrainSettings(lr_schedule=kind, initial_lr=0.3, max_iters=50, warmup_steps=7)), range(50)
    for wrap in (lambda each: each, lambda each: tf.function(each.__call__, autograph=False)):
        rates = [[float(rate(tf.constant(step, tf.int64))) for step in steps] for rate in map(wrap, (ours, theirs))]
        assert rates[0] == rates[1]
