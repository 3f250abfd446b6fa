"""What is chosen for which data."""

import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageDraw

from evenstep.adapting import rules
from evenstep.adapting.fingerprint import read_sample, recognised, thumbnail
from evenstep.adapting.sample import sample_of
from evenstep.datasets.photos.photo import Photo
from evenstep.settings.train import TrainFlags
from tests.harness import opened
from tests.samples import numbered_record, write_shard

PHOTOS = rules.Fingerprint(
    examples=3200,
    classes=10,
    usual_class_size=320,
    side=1000,
    aspect=1.33,
    elongation=1.5,
    recognised=[20] * 10,
    recognised_in_mirror=[19] * 10,
    judged=384,
    by_chance=0.1,
    by_thumbnails=0.15,
    by_network=0.6,
    by_network_on_centres=0.65,
)


def like_photos(**changes):
    return dataclasses.replace(PHOTOS, **changes)


def values(choices):
    return {each.setting: each.value for each in choices}


def arrow(direction, random):
    image, (x, y) = Image.new("RGB", (40, 40), "white"), random.integers(18, 23, 2)
    tip = {"left": (x - 14, y), "right": (x + 14, y), "up": (x, y - 14), "down": (x, y + 14)}[direction]
    base = [(x, y - 12), (x, y + 12)] if direction in ("left", "right") else [(x - 12, y), (x + 12, y)]
    ImageDraw.Draw(image).polygon([tip, *base], "black")
    return image


@pytest.mark.parametrize(("classes", "flips"), [(("up", "down"), True), (("up", "down", "left", "right"), False)])
def test_arrows_are_flipped_only_if_none_points_sideways(classes, flips):
    random = np.random.default_rng(0)
    photos = [Photo(f"{name}{n}", name, arrow(name, random)) for name in classes for n in range(20)]
    sample = read_sample(photos, lambda photo: [thumbnail(photo)])
    counts = {"recognised": sample.views[0], "recognised_in_mirror": sample.views[0][:, :, ::-1]}
    data = like_photos(**{name: recognised(sample, each) for name, each in counts.items()})
    assert ("flip_lr" in values(rules.for_view(data))["pp_train"]) == flips


def test_a_burst_does_not_recognise_itself():
    image = arrow("up", np.random.default_rng(0))
    photos = [Photo(str(n), "ab"[n % 2], image.rotate(90 * (n % 2)), group="ab"[n % 2]) for n in range(8)]
    sample = read_sample(photos, lambda photo: [thumbnail(photo)])
    assert recognised(sample, sample.views[0]) == [0, 0] and not len(sample.precisions(np.eye(8)))


@pytest.mark.parametrize(
    "changes",
    [
        {"recognised": [20] * 100, "recognised_in_mirror": [20] * 98 + [1, 0]},  # One pair among many classes.
        {"recognised_in_mirror": [12] * 10},
        {"recognised": [2] * 10, "recognised_in_mirror": [2] * 10},
    ],
)
def test_it_takes_evidence_to_flip(changes):
    assert "flip_lr" in values(rules.for_view(PHOTOS))["pp_train"]
    assert "flip_lr" not in values(rules.for_view(like_photos(**changes)))["pp_train"]


@pytest.mark.parametrize(
    ("changes", "area"),
    [({"elongation": 5, "aspect": 5}, 90), ({"by_network_on_centres": 0.3}, 90), ({"by_network_on_centres": 0.55}, 65)],
)
def test_only_photos_whose_centres_suffice_are_cropped(changes, area):
    assert "central_crop" in values(rules.for_view(PHOTOS))["pp_eval"]
    view = values(rules.for_view(data := like_photos(**changes)))
    assert "crop" not in view["pp_eval"] and f"area_min={area}, ratio_min={0.75 * data.aspect:.3g}" in view["pp_train"]


def test_the_weights_follow_from_the_lead_over_thumbnails_however_many_classes_there_are():
    two_animals = like_photos(by_chance=0.5, by_thumbnails=0.55, by_network=0.9)
    assert values(rules.for_weights(two_animals, TrainFlags()))["init_from"] == rules.STRONG_WEIGHTS
    assert values(rules.for_weights(like_photos(by_thumbnails=0.45, judged=12), TrainFlags()))
    for data in (like_photos(by_thumbnails=0.45), like_photos(by_thumbnails=0.1, by_network=0.11)):
        assert not values(rules.for_weights(data, TrainFlags()))


def test_small_photos_are_not_enlarged_far_and_a_size_fits_the_patches():
    flags = TrainFlags(image_size=224)
    sizes = [values(rules.for_size(like_photos(side=side), flags, 14)) for side in (32, 190, 1000)]
    assert sizes == [{"image_size": 168}, {"image_size": 196}, {}]


def test_a_small_set_gets_enough_steps_and_a_short_run_few_validations():
    flags = TrainFlags(adapt="accuracy", epochs=5)
    assert values(rules.for_length(like_photos(examples=25), flags)) == {"max_iters": 100}
    assert not values(rules.for_length(PHOTOS, flags))
    assert values(rules.for_schedule(flags, 23, 500)) == {"warmup_steps": 2, "eval_interval": 23}
    assert values(rules.for_schedule(flags, 100_000, 500))["eval_interval"] == 10_000
    assert "eval_interval" not in values(rules.for_schedule(dataclasses.replace(flags, patience=2), 23, 500))


def test_less_of_a_larger_set_is_held_out_and_classes_only_of_many():
    shares = [values(rules.for_split(photos, 10)) for photos in (100, 2000, 10_000, 1_000_000)]
    assert shares == [{"validation_split_size": each} for each in (0.2, 0.15, 0.1, 0.01)]
    assert values(rules.for_split(1200, 200))["split_by"] == "class"


def test_a_sample_has_several_photos_of_each_of_its_classes(tmp_path):
    labels = [0] * 100 + [*range(1, 21)] * 6 + [*range(21, 60)]
    records = opened(write_shard(tmp_path / "train", [numbered_record(n, label) for n, label in enumerate(labels)]))

    def sizes(most, per_class, seed=0):
        return np.bincount(records.labels[sample_of(records, most, per_class, seed), 0], minlength=60)

    assert sorted(sizes(40, 4))[-11:] == [0] + [4] * 10 and not sizes(40, 4)[21:].any()
    assert sizes(200, 1).tolist() == [41] + [6] * 20 + [1] * 39
    assert sizes(40, 4).tolist() != sizes(40, 4, seed=1).tolist()


def test_unfamiliar_pictures_get_more_passes_and_fewer_pixels():
    flags, signs = TrainFlags(adapt="accuracy", epochs=5, image_size=224), {"by_thumbnails": 0.45}
    epochs = [values(rules.for_length(like_photos(**signs, examples=n), flags)) for n in (500, 2500, 8000, 20_000)]
    assert epochs == [{"epochs": 20}, {"epochs": 10}, {}, {"epochs": 3}]
    assert not values(rules.for_length(like_photos(**signs, examples=2500), dataclasses.replace(flags, adapt="speed")))
    sizes = [values(rules.for_size(like_photos(**signs, side=side), flags, 1))["image_size"] for side in (32, 105, 176)]
    assert sizes == [96, 96, 160]


def test_many_classes_get_a_larger_batch_for_their_pairs():
    assert [values(rules.for_search(like_photos(classes=n))).get("batch_size") for n in (40, 200, 900)] == [
        None,
        64,
        128,
    ]
