"""Every backbone, and the ViT against NumPy."""

import re

import numpy as np
import pytest
import tensorflow as tf

from evenstep.models.backbones.backbone import LOCAL_FEATURES
from evenstep.models.backbones.registry import BACKBONES, find_backbone
from evenstep.models.tasks.registry import build_task
from evenstep.models.weight_names import named_weights
from evenstep.trainer.logdir.checkpoints import Checkpoints
from evenstep.trainer.step.accumulation import Accumulator
from evenstep.trainer.step.update import Update
from tests.harness import slow_cases, tensors
from tests.numpy_vit import numpy_vit
from tests.parts import BATCH, CPU, IMAGES, PlainFeed, settings_for, state_for, sums_of

# One of each family. The others differ from these only in numbers, and would take minutes.
STEPPED = (
    "resnet18",
    "resnet_tiny",
    "convnet",
    "mlp",
    "vit_mu16",
    "convnext_atto",
    "mobilenet_v3_small",
    "efficientnet_v2_b0",
    "garden:mobilenet_v3_small",
    "garden:efficientnet_b0",
)
OTHERS = [name for name in BACKBONES if not re.search("efficientnet|convnext", name) and name not in STEPPED]


def is_large(name):
    return name.startswith(("garden:", "convnext", "mobilenet", "efficientnet")) or bool(
        re.fullmatch(r"resnet\d+", name)
    )


@pytest.mark.parametrize("name", slow_cases(STEPPED, is_large))
def test_each_family_builds_steps_saves_and_restores(name, tmp_path):
    """A classifier reads only the map that DELG's global head reads too, so the large ones take only DELG's step."""
    for task in ("delf",) if is_large(name) else ("delf", "classify"):
        settings = settings_for(backbone=name, task=task, delg_global_features=True)
        state = state_for(settings)
        before = state.task.probabilities(IMAGES)
        sums = sums_of(Accumulator(CPU, state, PlainFeed(), settings), BATCH)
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


@pytest.mark.parametrize("name", slow_cases(OTHERS, is_large))
def test_every_other_backbone_gives_the_local_features_that_it_declares(name):
    backbone = find_backbone(settings_for(backbone=name, backbone_options="depth=1" * name.startswith("vit")))
    maps = backbone.run(backbone.make(), IMAGES, False, None)
    examples, height, width, channels = maps[LOCAL_FEATURES].shape
    assert (examples, height, width) == (2, 2, 2) and backbone.local_channels in (0, channels)


@pytest.mark.parametrize("name", [name for name in BACKBONES if "garden:efficientnet" in name])
def test_every_efficientnet_asks_model_garden_for_its_own_size(name, monkeypatch):
    """They differ from B0, which takes a step above, only in Model Garden's table, and take long to build."""
    from official.vision.modeling.backbones import efficientnet

    sizes = []
    monkeypatch.setattr(efficientnet, "EfficientNet", lambda size, *_, **__: sizes.append(size))
    backbone = find_backbone(settings_for(backbone=name))
    backbone.make().build(IMAGES.shape)
    assert sizes == [name[-2:]] and sizes[0] in efficientnet.SCALING_MAP and backbone.local_channels is not None


@pytest.mark.parametrize(
    ("name", "options", "parameters"),
    [
        ("resnet18", "variant=torchvision", 11_689_512),
        pytest.param("resnet101", "variant=torchvision", 44_549_160, marks=pytest.mark.slow),
        pytest.param("convnext_tiny", "", 28_589_128, marks=pytest.mark.slow),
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
