"""The depth groups of each kind of backbone."""

import pytest
import tf_keras
from tf_keras import layers

from evenstep.models.backbones.backbone import Backbone
from evenstep.models.backbones.registry import find_backbone
from evenstep.models.tasks.registry import build_task
from evenstep.models.weight_names import is_in_backbone, named_weights
from tests.parts import IMAGES, settings_for


def groups_of(**options):
    settings = settings_for(delg_global_features=True, **options)
    task = build_task(settings, 3)
    groups = find_backbone(settings).depth_groups(task.backbone)
    assert groups.keys() == set(filter(is_in_backbone, named_weights(task)))
    return groups


def by_part(groups, level=1):
    pairs = {("/".join(name.split("/")[1 : level + 1]), number) for name, number in groups.items()}
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def test_a_vit_counts_its_blocks_between_the_patches_and_the_last_norm():
    groups = groups_of(backbone="vit_mu16", backbone_options="depth=2,pool=token,pre_logits=true")
    expected = {"patches": 0, "positions": 0, "token": 0, "encoder0": 1, "encoder1": 2, "norm": 3, "pre_logits": 3}
    assert by_part(groups) == expected


def test_a_resnet_counts_its_units():
    expected = {"conv1": 0, "bn_conv1": 0, "l2a": 1, "l3a": 2, "l4a": 3, "l5a": 4}
    assert by_part(groups_of(backbone="resnet_tiny")) == expected


def test_a_convnext_counts_its_blocks_between_the_stem_and_the_last_norm():
    groups = groups_of(backbone="convnext_atto", backbone_options="widths=[4,4,4,4],depths=[1,1,1,1]")
    assert by_part(groups) == {"stem": 0, "norm_stem": 0, "norm": 5} | {f"stage{n}_0": n for n in (1, 2, 3, 4)}


@pytest.mark.slow
def test_a_mobilenet_counts_its_blocks_between_the_stem_and_the_top():
    numbers = by_part(groups_of(backbone="mobilenet_v3_small"))
    assert [numbers[name] for name in ("bn_stem", "stage0_0", "stage4_2", "bn_top", "pre_logits")] == [0, 1, 11, 12, 12]


def test_a_plugins_lists_and_models_count_as_their_layers():
    class Network(layers.Layer):
        def __init__(self):
            super().__init__()
            self.stem = tf_keras.Sequential([layers.Conv2D(2, 1), layers.BatchNormalization(), layers.Conv2D(2, 1)])
            self.blocks = [layers.Dense(2), layers.ReLU(), layers.Dense(2)]

        def call(self, images):
            return self.blocks[2](self.blocks[0](self.stem(images)))

    (layer := Network())(IMAGES)
    expected = {f"stem/layer_with_weights-{place}": number for place, number in enumerate((0, 0, 1))}
    assert by_part(Backbone(Network).depth_groups(layer), 2) == expected | {"blocks/0": 2, "blocks/2": 3}


@pytest.mark.slow
def test_model_gardens_efficientnet_has_a_stem_sixteen_blocks_and_a_top():
    numbers = by_part(groups_of(backbone="garden:efficientnet_b0"), 2)
    assert [numbers[f"network/layer_with_weights-{place}"] for place in range(20)] == [0, *range(18), 17]
