"""Runs whose settings and head come from the data."""

import shutil

import numpy as np
import pytest

from evenstep.adapting import choosing, rules
from evenstep.datasets.photos.learnt import NOTHING
from evenstep.datasets.photos.photo import Photo
from evenstep.datasets.sources.source import Source
from evenstep.flags import parse
from tests.adapting.test_rules import PHOTOS
from tests.harness import (
    ROOT,
    advised,
    arguments,
    checkpoint,
    config,
    dry_run,
    finish,
    fork,
    metrics,
    planned,
    quick_run,
    user_error,
)
from tests.trainer.distribute.test_workers import start_pair


@pytest.fixture(scope="module")
def start(mlp, tmp_path_factory):
    """A run whose weights are still random."""
    dry_run(logdir=(logdir := tmp_path_factory.mktemp("start") / "run"), **mlp)
    return logdir


@pytest.fixture
def on_photos(stand_in_hub, monkeypatch, records):
    """Plans a run as if the data were photos of things."""
    monkeypatch.setattr(choosing, "fingerprint_of", lambda *_: PHOTOS)
    monkeypatch.setattr(rules, "STRONG_WEIGHTS", "hf:facebook/dinov2-small")  # The stand-in hub has no ConvNeXt.
    return lambda recipe="finetune", **flags: planned(recipe=recipe, train_file_pattern=records / "train-*", **flags)


def chosen(plan):
    return {each["setting"]: each["value"] for each in plan.config.chosen}


def test_each_choice_is_stored_with_its_reason_and_holds(on_photos):
    plan = on_photos()
    assert {"init_from", "backbone_lr_scale", "fit_head", "pp_train", "pp_eval", "warmup_steps"} <= chosen(plan).keys()
    assert all(each["reason"] for each in plan.config.chosen) and plan.settings.backbone.startswith("vit_")
    assert all(getattr(plan.settings, name) == value for name, value in chosen(plan).items() if name[:3] != "pp_")
    assert on_photos(adapt="none").config.chosen == []


def test_for_speed_a_fitted_head_is_the_whole_model_unless_a_length_is_given(on_photos, records):
    quick = on_photos("finetune_fast", validation_file_pattern=records / "validation-*")
    assert (quick.settings.max_iters, quick.settings.initial_lr) == (1, 0) and not quick.validation_pending
    for typed in ({"epochs": 3}, {"mixup_alpha": 0.2}):
        longer = on_photos("finetune_fast", **typed).settings
        assert longer.fit_head and longer.freeze != "backbone" and longer.initial_lr * longer.backbone_lr_scale > 0


def test_a_head_alone_is_not_extended_by_idle_steps_but_fine_tuned_as_advised(on_photos, records, tmp_path):
    data = {"train_file_pattern": records / "train-*", "image_size": 28}
    dry_run(recipe="finetune_fast", logdir=tmp_path, **data)
    settings = on_photos(**advised(user_error(logdir=tmp_path, max_iters=9)), image_size=28).settings
    assert settings.init_from == str(tmp_path) and settings.initial_lr and settings.freeze != "backbone"


def test_a_size_within_a_typed_string_stays(on_photos):
    assert on_photos("finetune_fast", pp_train="decode|resize(112)|{value_range}").settings.image_size == 112


@pytest.mark.parametrize(
    ("typed", "group", "split_by"), [({}, "", "class"), ({"descriptor_loss": "arcface"}, "", ""), ({}, "visit", "")]
)
def test_whole_classes_are_held_out_only_if_no_head_needs_them_and_they_can_be_searched(typed, group, split_by):
    request = parse("train", arguments(recipe="finetune_delg", logdir="x", **typed))
    draft = choosing.Draft(request, request.flags, None, lambda new, _: (new.flags, None))
    photos = [Photo(str(n), str(n // 4), b"", group=group and f"{group}{n // 4}") for n in range(400)]
    assert choosing.choose_split(draft, True, NOTHING, Source(photos, [])).split_by == split_by


@pytest.mark.parametrize(
    ("typed", "left_alone"),
    [
        ({"max_iters": 7, "warmup_steps": 3}, {"max_iters", "epochs", "warmup_steps"}),
        ({"freeze": "backbone/l2"}, {"init_from", "freeze"}),
        ({"initial_lr": 0.5}, {"init_from", "initial_lr", "backbone_lr_scale"}),
        ({"zero_head": True, "use_augmentation": False}, {"fit_head", "pp_train"}),
        ({"recipe": "finetune_delg", "sub_centers": 3}, {"descriptor_loss"}),
    ],
)
def test_a_typed_flag_wins_also_over_choices_that_would_not_suit_it(on_photos, typed, left_alone):
    plan = on_photos(image_size=56, **typed)
    assert all(getattr(plan.settings, name) == value for name, value in typed.items())
    assert chosen(plan) and not left_alone & chosen(plan).keys()


def test_a_recipe_of_ones_own_counts_as_typed(on_photos, tmp_path):
    lines = (ROOT / "recipes/finetune_fast.flags").read_text().splitlines()
    (own := tmp_path / "own.flags").write_text("\n".join(each for each in lines if not each.startswith("--pp_")))
    assert chosen(on_photos(str(own), image_size=32)).keys() == {"pp_train", "pp_eval"}


def test_a_head_that_cannot_be_fitted_is_refused(mlp, start):
    for flags in ({}, {"init_from": start, "loss": "sigmoid"}):
        assert "--fit_head needs" in user_error("--fit_head", logdir=start.parent / "new", **mlp | flags)


def test_a_run_that_only_gets_worse_gives_its_fitted_head(mlp, records, photos, start, tmp_path):
    flags = mlp | {"validation_file_pattern": records / "validation-*", "init_from": start, "logdir": tmp_path}
    flags |= {"fit_head": True, "initial_lr": 1, "ema_decay": 0.5}
    flags["pp_train"] = "decode|resize(8)|color_jitter(hue=0.5)|{value_range}"  # The classes are colours.
    said = quick_run(**flags)
    first, *_, last = metrics(tmp_path)
    assert first["validation/top1"] == first["validation/ema/top1"] > 0.9 > last["validation/top1"]
    assert "at step 0; other commands take those weights" in said.out
    for _ in ("finished", "not yet saved"):
        answers = quick_run("predict", logdir=tmp_path, images=photos / "red").out.splitlines()
        assert np.mean(['"label": "red"' in each for each in answers]) > 0.9
        shutil.rmtree(tmp_path / "delf_tf2-ckpt", ignore_errors=True)


def test_a_resume_never_chooses_again(mlp, start, tmp_path, monkeypatch):
    flags = mlp | {"init_from": start, "logdir": tmp_path, "adapt": "speed"}
    dry_run(stop_at=2, **flags)
    before = config(tmp_path)
    monkeypatch.delattr(choosing, "fingerprint_of")
    assert "Chosen" not in dry_run(**flags).err and before["chosen"]
    assert config(tmp_path) == before | {"stop_at": 0}


@pytest.mark.slow
def test_the_choices_and_the_head_have_the_same_bits_on_any_devices_and_workers(photos, start, tmp_path):
    flags = {"source": photos, "split_by": "random", "init_from": start, "adapt": "speed", "fit_head": True}
    flags |= {"deterministic": True, "batch_size": 8, "micro_batch_size": 2, "max_iters": 3}
    results = finish(
        fork(flags | {"logdir": tmp_path / "1"}), fork(flags | {"logdir": tmp_path / "4", "num_devices": 4})
    )
    results += finish(*start_pair(flags | {"logdir": tmp_path / "workers"}))
    assert [each.status for each in results] == [0] * 4, results
    calm = checkpoint(tmp_path / "1", 3)
    for other in ("4", "workers"):
        assert config(tmp_path / other)["chosen"] == config(tmp_path / "1")["chosen"]
        assert all(np.array_equal(each, calm[key]) for key, each in checkpoint(tmp_path / other, 3).items())
