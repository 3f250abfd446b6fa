"""Real runs against independent NumPy: losses, updates, moving statistics and validation scores."""

import numpy as np
import pytest
import tensorflow as tf

from evenstep.models.tasks.registry import build_task
from tests.harness import assert_close, checkpoint, metrics, planned, quick_run, tensors
from tests.numpy_delg import NumpyDelg, relu, softmax
from tests.samples import read_examples

RATE, DECAY, LENGTH = 0.1, 0.01, 4
LOSS_WEIGHTS = {"loss/desc/crossentropy": 1, "loss/attn/crossentropy": 0.5, "loss/recon/mse": 10}


def run(folder, options, steps):
    """The weights before and after each step, the batches, and the logged rows."""
    options = options | {"logdir": folder / "run", "save_interval": 1, "stop_at": steps}
    plan = planned(**options)
    sent = plan.training_feed().batches(0, tf.distribute.InputContext()).take(steps).as_numpy_iterator()
    batches = [batch | {"images": (batch["images"].astype(np.float32) - 128) / 128} for batch in sent]
    weights = [tensors(tf.train.Checkpoint(root=build_task(plan.settings, 3)).write(folder / "initial"))]
    quick_run(**options)
    for step in range(1, steps + 1):
        saved = checkpoint(folder / "run", step)
        weights.append({key: saved[f"model/{key}"] for key in weights[0]})
    return weights, batches, metrics(folder / "run")


@pytest.fixture(scope="module")
def sgd(delg, tmp_path_factory):
    options = {"initial_lr": RATE, "weight_decay": DECAY, "max_iters": LENGTH, "attention_loss_weight": 0.5}
    return run(tmp_path_factory.mktemp("sgd"), delg | options | {"batch_size": 8, "eval_interval": 2}, steps=2)


def micro_batches(batch):
    return [(batch["images"][start : start + 4], batch["labels"][start : start + 4]) for start in (0, 4)]


def weighted(losses):
    return sum(LOSS_WEIGHTS[tag] * loss for tag, loss in losses.items())


@pytest.mark.parametrize("step", [0, 1])
def test_losses(sgd, step):
    weights, batches, rows = sgd
    model = NumpyDelg(weights[step], training=True)
    parts = [model.losses(*micro) for micro in micro_batches(batches[step])]
    expected = {tag: np.mean([part[tag] for part in parts]) for tag in LOSS_WEIGHTS}
    expected |= {"loss/total": weighted(expected) + model.penalty(DECAY), "loss/regularization": model.penalty(DECAY)}
    assert {tag: rows[step][tag] for tag in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("step", [0, 1])
def test_clipped_momentum_update(sgd, step):
    """Undoes momentum, learning rate and clipping to recover the gradient, and compares it with finite differences."""
    weights, batches, rows = sgd
    before, micros = weights[step], micro_batches(batches[step])
    stopped = [NumpyDelg(before, training=True).backbone(images)[0] for images, _ in micros]

    def loss_at(key, change):
        model = NumpyDelg(before | {key: before[key] + change}, training=True)
        parts = [weighted(model.losses(*micro, block3)) for micro, block3 in zip(micros, stopped, strict=True)]
        return np.mean(parts) + model.penalty(DECAY)

    rate, norm = RATE * (1 - step / LENGTH), rows[step]["grad_norm"]
    assert rows[step]["learning_rate"] == pytest.approx(rate) and norm > 2
    clipped = {}
    for key in [key for key in before if "moving" not in key and key != "scale_factor"]:
        velocity = np.float64(before[key]) - weights[0][key]
        clipped[key] = (0.9 * velocity - (np.float64(weights[step + 1][key]) - before[key])) / rate
    assert np.sqrt(sum((value**2).sum() for value in clipped.values())) == pytest.approx(1, rel=1e-4)
    random = np.random.default_rng(0)
    for key, value in clipped.items():
        direction = random.normal(size=value.shape) / np.sqrt(value.size)
        slope = (loss_at(key, 1e-7 * direction) - loss_at(key, -1e-7 * direction)) / 2e-7
        assert (value * direction).sum() * norm == pytest.approx(slope, rel=2e-3, abs=5e-5), key


def test_moving_statistics_take_one_update_from_the_mean_over_micro_batches(sgd):
    weights, batches, _ = sgd
    seen = []
    for micro in micro_batches(batches[0]):
        (model := NumpyDelg(weights[0], training=True)).losses(*micro)
        seen.append(model.statistics)
    for key in seen[0]:
        momentum = 0.99 if key.startswith("attention") else 0.9
        expected = momentum * weights[0][key] + (1 - momentum) * (seen[0][key] + seen[1][key]) / 2
        np.testing.assert_allclose(weights[1][key], expected, atol=1e-5, err_msg=key)


def test_validation_scores_each_example_once_with_the_training_forward_pass(sgd, records):
    weights, _, rows = sgd
    examples = read_examples(records, "validation")
    decoded = [tf.image.resize(tf.io.decode_jpeg(example["image/encoded"]), (32, 32)) for example in examples]
    images = (np.floor(decoded) - 128) / 128
    labels = np.array([example["image/class/label"] for example in examples])
    model = NumpyDelg(weights[2], training=False)
    block3, block4 = model.backbone(images)
    expected = {
        "validation/examples": 13,
        "validation/loss": weighted(model.losses(images, labels)),
        "validation/top1": np.mean(model.global_logits(block4, labels, 0).argmax(-1) == labels),
        "validation/attn": np.mean(model.local_outputs(block3)[0].argmax(-1) == labels),
    }
    assert {tag: rows[1][tag] for tag in expected} == pytest.approx(expected, rel=1e-4)


def mlp_gradients(weights, batch, smoothing):
    layers, inputs = ("backbone/dense1", "backbone/dense2", "head"), [np.float64(batch["images"]).reshape(8, -1)]
    for layer in layers:
        outputs = inputs[-1] @ weights[f"{layer}/kernel"] + weights[f"{layer}/bias"]
        inputs.append(relu(outputs))
    error = (softmax(outputs) - (1 - smoothing) * np.eye(3)[batch["labels"]] - smoothing / 3) / 8
    gradients = {}
    for layer, given in zip(layers[::-1], inputs[-2::-1], strict=True):
        gradients |= {f"{layer}/kernel": given.T @ error, f"{layer}/bias": error.sum(0)}
        error = error @ weights[f"{layer}/kernel"].T * (given > 0)
    return gradients


def test_adamw_with_warm_up_cosine_decay_and_smoothing(mlp, tmp_path):
    options = {"optimizer": "adamw", "lr_schedule": "cosine", "warmup_steps": 2, "weight_decay": 0.5, "clip_norm": 0}
    actual, batches, rows = run(tmp_path, mlp | options | {"label_smoothing": 0.2}, steps=5)
    rates = [0, 0.005, 0.01, 0.005 * (1 + np.cos(np.pi / 4)), 0.005]
    assert [row["learning_rate"] for row in rows] == pytest.approx(rates)
    weights = {key: np.float64(value) for key, value in actual[0].items()}
    first, second = dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    for step, (batch, rate) in enumerate(zip(batches, rates, strict=True), start=1):
        for key, gradient in mlp_gradients(weights, batch, 0.2).items():
            first[key] = 0.9 * first[key] + 0.1 * gradient
            second[key] = 0.999 * second[key] + 0.001 * gradient**2
            direction = first[key] / (1 - 0.9**step) / (np.sqrt(second[key] / (1 - 0.999**step)) + 1e-8)
            weights[key] -= rate * (direction + (0.5 * weights[key] if key.endswith("kernel") else 0))
    assert_close(actual[5], weights, 2e-5)
