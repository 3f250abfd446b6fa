"""What a recipe becomes for other weights."""

import re

import numpy as np
import pytest

from evenstep.adapting.choosing import Draft
from evenstep.flags import parse
from evenstep.models.weights.pretrained import Pretrained
from evenstep.settings.data_refs import with_anchored_paths
from tests.harness import arguments, config, quick_run


def kernel(spread):
    return np.array([[spread, -spread]])


VIT = {f"backbone/encoder{n}/query/kernel": kernel(0.015) for n in range(24)}
VIT |= dict.fromkeys(("backbone/positions", "backbone/token_position", "backbone/norm/gamma"), np.ones(2))


def adapted(tensors, recipe="finetune", init_from="other", **typed):
    request = parse("train", arguments(recipe=recipe, logdir="x", init_from=init_from, **typed))
    draft = Draft(
        request, with_anchored_paths(request.flags), Pretrained(tensors, {}, {}), lambda new, old: (new.flags, old)
    )
    draft.suit_weights()
    return draft.request.from_choices


def test_the_rate_follows_the_kernels_and_is_never_raised():
    convolutions = {"backbone/conv/kernel": kernel(0.07), "head/kernel": kernel(9)}
    assert adapted(convolutions) == {"backbone_lr_scale": 0.09}
    assert adapted(convolutions | {"backbone/bn/moving_mean": np.ones(2)}) == {"backbone_lr_scale": 0.3}
    assert adapted({"backbone/conv/kernel": kernel(5)}) == {}


def test_a_vit_trains_its_top_third_and_keeps_what_the_recipe_freezes():
    pattern = adapted(VIT, recipe="finetune_delg")["freeze"]
    trained = [name for name in (*VIT, "embedding_layer/kernel") if not re.search(pattern, name)]
    assert trained == [*(f"backbone/encoder{n}/query/kernel" for n in range(16, 24)), "backbone/norm/gamma"]


def test_the_frozen_layers_of_a_recipes_resnet_give_way_to_those_of_other_weights():
    convnext = {f"backbone/stage3_{n}/mlp1/kernel": kernel(0.05) for n in range(9)}
    pattern = adapted(convnext, "finetune_fast")["freeze"]
    assert [name[16] for name in convnext if not re.search(pattern, name)] == ["6", "7", "8"] and "l[23]" not in pattern
    assert adapted({"backbone/stem/kernel": kernel(5)}, "finetune_fast") == {"freeze": ""}


def test_typed_flags_and_the_recipes_own_weights_are_left_alone():
    assert adapted(VIT, freeze="") == {"backbone_lr_scale": 0.02}
    assert adapted(VIT, backbone_lr_scale=0.5).keys() == {"freeze"}
    assert adapted(VIT, initial_lr=0.1) == adapted(VIT, init_from="hf:timm/resnet18.a1_in1k") == {}


def test_a_recipes_own_weights_may_be_a_relative_path_or_have_a_revision(tmp_path):
    (recipe := tmp_path / "own.flags").write_text("--init_from=models/vit\n--optimizer=adamw\n--initial_lr=0.003")
    assert adapted(VIT, recipe, None) == adapted(VIT, recipe, "./models/vit/") == {} != adapted(VIT, recipe)
    assert adapted(VIT, "finetune_fast", "hf:timm/resnet18.a1_in1k@491b427") == {}


@pytest.mark.slow
@pytest.mark.usefixtures("stand_in_hub")
def test_the_same_command_resumes_with_them(records, tmp_path):
    flags = {"recipe": "finetune", "init_from": "hf:facebook/dinov2-small", "train_file_pattern": records / "train-*"}
    flags |= {"logdir": tmp_path, "max_iters": 2, "batch_size": 2}
    assert "  --backbone_lr_scale=0.1\n" in quick_run(stop_at=1, **flags).err
    assert "changes from" not in quick_run(**flags).err and config(tmp_path)["backbone_lr_scale"] == 0.1
