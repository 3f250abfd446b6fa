"""Every backbone with both tasks, the ViT against NumPy, and plugins."""

import re

import numpy as np
import pytest
import tensorflow as tf

from evenstep.base.targets import Targets
from evenstep.base.weight_names import named_weights
from evenstep.models.backbones.registry import BACKBONES, find_backbone
from evenstep.models.tasks.registry import build_task
from evenstep.settings.train import TrainSettings
from evenstep.trainer.distribute.cluster import Cluster
from evenstep.trainer.logdir.checkpoints import Checkpoints
from evenstep.trainer.step.accumulation import Accumulator
from evenstep.trainer.step.state import create_state
from evenstep.trainer.step.update import Update
from tests.harness import ROOT, assert_equal_steps, assert_identical_runs, evenstep, fault, metrics, tensors
from tests.numpy_vit import numpy_vit

CPU = Cluster(tf.distribute.get_strategy(), "CPU")
IMAGES = tf.random.stateless_uniform([2, 32, 32, 3], [0, 0], -1, 1)
BATCH = {"images": IMAGES, "labels": tf.range(2), "seeds": tf.ones([2, 3], tf.int32)}
# The others differ from these only in numbers, and would take minutes.
STEPPED = (
    "resnet18",
    "resnet_tiny",
    "convnet",
    "mlp",
    "vit_mu16",
    "garden:mobilenet_v3_small",
    "garden:efficientnet_b0",
)


class PlainFeed:
    def preprocess_on_device(self, batch):
        return batch["images"], Targets.of(batch["labels"])


def settings_for(**options):
    values = {"image_size": 32, "num_classes": 3, "batch_size": 2, "micro_batch_size": 2, "delg_embedding_layer_dim": 8}
    return TrainSettings(**values | options)


def state_for(settings):
    return create_state(tf.distribute.get_strategy(), lambda: build_task(settings, 3), settings)


@pytest.mark.parametrize("name", list(BACKBONES))
def test_every_backbone_builds_steps_saves_and_restores(name, tmp_path):
    assert find_backbone(TrainSettings(backbone=name)).local_channels is not None
    for task in ("delf", "classify") if name in STEPPED else ():
        settings = settings_for(backbone=name, task=task, delg_global_features=True)
        state = state_for(settings)
        before = state.task.probabilities(IMAGES)
        sums = Accumulator(CPU, state, PlainFeed(), settings)(BATCH, tf.constant(1.0), tf.constant(False)).sums
        assert Update(state, settings)(sums, tf.constant(1.0))[1]
        assert all(np.any(each) for key, each in zip(state.weights, sums.gradients, strict=True) if "kernel" in key)
        after = state.task.probabilities(IMAGES)
        assert not np.array_equal(before, after)

        Checkpoints(str(tmp_path / task), state).save(1)
        assert tensors(tmp_path / task / "delf_weights").keys() == named_weights(state.task).keys()
        for weight in named_weights(state.task).values():
            weight.assign(tf.zeros_like(weight))
        Checkpoints(str(tmp_path / task), state).restore(1)
        np.testing.assert_array_equal(state.task.probabilities(IMAGES), after)


@pytest.mark.parametrize(
    ("name", "options", "parameters"),
    [
        ("resnet18", "variant=torchvision", 11_689_512),
        ("resnet101", "variant=torchvision", 44_549_160),
        ("vit_ti32", "pool=token,token_position=true,depth=1", 1_228_840),
    ],
)
def test_parameter_counts_are_the_published_ones(name, options, parameters):
    task = build_task(settings_for(backbone=name, backbone_options=options, task="classify", num_classes=1000), 3)
    assert sum(weight.shape.num_elements() for weight in task.trainable_variables) == parameters


@pytest.mark.parametrize(
    "options", ["positions=sincos2d,pre_logits=true", "pool=token", "pool=token,token_position=true"]
)
def test_the_vit_matches_numpy(options):
    task = build_task(settings_for(backbone="vit_mu8", backbone_options=f"depth=2,{options}", task="classify"), 3)
    random = np.random.default_rng(0)
    for weight in task.trainable_variables:
        weight.assign_add(random.normal(0, 0.1, weight.shape))
    weights = {name: weight.numpy() for name, weight in named_weights(task).items()}
    np.testing.assert_allclose(task(IMAGES), numpy_vit(weights, IMAGES.numpy(), heads=2), atol=2e-5)


@pytest.mark.parametrize(("freeze", "layers"), [("", 6), ("convs/[0-3]/", 2), ("backbone", 0)])
def test_what_is_frozen_has_no_backward_pass_and_no_moving_statistics(freeze, layers):
    settings = settings_for(task="classify", backbone="convnet", freeze=freeze)
    state = state_for(settings)
    traced = Accumulator(CPU, state, PlainFeed(), settings)._traced.get_concrete_function(BATCH, 1.0, False)
    backward = "\n".join(each.name for each in traced.graph.get_operations() if each.name.startswith("gradient_tape"))
    assert len(set(re.findall(r"/(conv\d)/", backward))) == layers
    assert len(state.statistics) == 2 * layers


def test_delg_on_a_vit_with_dropout_takes_equal_steps(delg, tmp_path):
    flags = delg | {
        "backbone": "vit_mu8",
        "backbone_options": "dropout=0.2,pool=token",
        "validation_file_pattern": None,
    }
    evenstep(logdir=tmp_path / "one", stop_at=3, **flags)
    evenstep(logdir=tmp_path / "two", stop_at=3, num_devices=2, jit_compile=True, **flags)
    assert_equal_steps(tmp_path / "two", tmp_path / "one")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backbone": "resnet_tini"}, "Did you mean resnet_tiny?"),
        ({"backbone": "garden:mobilenetv2"}, "Did you mean garden:mobilenet_v2?"),
        ({"backbone": "vit_s16"}, "at least 16"),
        ({"backbone": "vit_s4", "backbone_options": "pol=token"}, "Did you mean pool?"),
        ({"backbone": "vit_s4", "backbone_options": "heads=5"}, "384 must divide into 5"),
        ({"backbone_options": "variant torchvision"}, "name=value"),
        ({"task": "clasify"}, "Did you mean classify?"),
    ],
)
def test_unknown_models_are_refused(mlp, tmp_path, options, words):
    assert words in fault(logdir=tmp_path, **mlp | options)


def test_the_documented_plugin_trains_resumes_and_predicts(mlp, photos, tmp_path):
    plugin = tmp_path / "my.py"
    plugin.write_text(re.search(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)[1])
    flags = mlp | {"task": "focal", "backbone": "two_convolutions", "backbone_options": "width=8"}
    flags["pp_train"] = "decode|resize({image_size})|darken(0.3)|{value_range}"
    assert "1,443 parameters" in evenstep(logdir=tmp_path / "whole", plugin=plugin, **flags).err
    assert all(row["loss/total"] < row["loss/plain"] for row in metrics(tmp_path / "whole"))
    evenstep(logdir=tmp_path / "parts", plugin=plugin, stop_at=3, **flags)
    evenstep(logdir=tmp_path / "parts")
    assert_identical_runs(tmp_path / "parts", tmp_path / "whole")
    assert '"label"' in evenstep("predict", logdir=tmp_path / "whole", images=photos / "red/0.jpg").out
    evenstep(logdir=tmp_path / "delf", plugin=plugin, stop_at=1, **flags | {"task": "delf"})

    assert "--plugin adds more" in fault(logdir=tmp_path / "other", **flags)
    plugin.write_text("import evenstep_api\n\n@evenstep_api.register_op\ndef flip_lr(): ...")
    assert "my.py, line 3, failed: `flip_lr` is a built-in op" in fault(logdir=tmp_path / "parts")
    plugin.unlink()
    assert "--plugin" in fault(logdir=tmp_path / "parts")
