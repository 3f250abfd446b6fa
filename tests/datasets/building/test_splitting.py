"""Splits that keep groups and look-alikes together, and --exclude."""

import collections

import numpy as np
import pytest

from evenstep.datasets.building.encoding import ValidImage
from evenstep.datasets.building.exclusion import without_excluded
from evenstep.datasets.building.splitting import split_and_shuffle
from evenstep.datasets.photos.photo import Photo
from evenstep.datasets.sources.source import Source
from evenstep.lookalikes.clustering import colours_of, lookalike_groups, scene_descriptors
from evenstep.settings.build import BuildSettings
from evenstep_api import UserError
from tests.harness import evenstep
from tests.samples import read_examples


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_each_class_gets_about_its_share(seed):
    random = np.random.default_rng(seed)
    images = [
        ValidImage(
            Photo(str(n), "abc"[n % 3], "", split="train", group=f"patient {group}", identities=(n + 1,)), 1, True
        )
        for n, group in enumerate(random.integers(0, 60, 300))
    ]
    splits = split_and_shuffle(images, "train", 0.2, seed)
    kept, held = ({each.source.group for each in splits[name]} for name in ("train", "validation"))
    counts = collections.Counter(each.source.class_name for each in splits["validation"])
    assert not kept & held and sum(map(len, splits.values())) == 300 and all(14 <= counts[each] <= 26 for each in "abc")


def test_bursts_become_groups_that_never_span_classes_or_fill_one():
    random = np.random.default_rng(0)
    scenes, classes = np.repeat(np.arange(24), 5), np.repeat(np.arange(4), 30)
    descriptors = unit(random.normal(size=(24, 256))[scenes] + 0.3 * random.normal(size=(120, 256)))
    groups = lookalike_groups(descriptors, classes)
    assert all(len(set(groups[scenes == scene])) == 1 for scene in range(24)) and len(set(groups)) >= 18
    assert all(len(set(classes[groups == group])) == 1 for group in groups)
    assert np.bincount(lookalike_groups(unit(np.ones((10, 4))), np.zeros(10, int))).max() <= 5


@pytest.mark.slow
def test_build_stores_the_groups_of_look_alikes(photos, stand_in_hub, tmp_path):
    evenstep("build", source=photos, output_directory=tmp_path, validation_split_size=0.25, split_by="lookalike")
    kept, held = ([each["image/group"] for each in read_examples(tmp_path, name)] for name in ("train", "validation"))
    assert len(kept) + len(held) == 54 > len({*kept, *held}) and held and not {*kept} & {*held}


def left_after(text, tmp_path, encoding="utf-8"):
    places = [("train", "cat/1.jpg"), ("test", "cat/1.jpg"), ("train", "=é,2.jpg"), ("train", "3.jpg")]
    source = Source([Photo(name, "cat", name, split=split) for split, name in places], ["cat"])
    (tmp_path / "list").write_text(text, encoding)
    kept = without_excluded(source, BuildSettings(exclude=str(tmp_path / "list"))).images
    return [places.index((each.split, each.name)) for each in kept]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_exclude_takes_ids_or_findings_however_they_were_saved(tmp_path, encoding):
    assert left_after('.\\cat\\1.jpg \r\n\r\n"=é,2.jpg"\r\n', tmp_path, encoding) == [3]
    findings = "Checked\nkind;set;id;other_set;other_id\nleak;test;cat/1.jpg;train;3.jpg\nlabel;train;'=é,2.jpg;;\n"
    assert left_after(findings, tmp_path, encoding) == [0, 3]


def test_exclude_takes_relative_paths_for_a_source_that_is_named_in_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = Source([Photo(name, "cat", str(tmp_path / "photos" / name)) for name in ("1.jpg", "2.jpg")], ["cat"])
    (tmp_path / "list").write_text("photos/1.jpg\n")
    assert [each.name for each in without_excluded(source, BuildSettings(exclude="list")).images] == ["2.jpg"]


def test_exclude_refuses_a_list_for_other_images(tmp_path):
    with pytest.raises(UserError, match="ids look like cat"):
        left_after("dog/7.jpg\n", tmp_path)


def test_photos_in_one_light_are_nearer_than_their_content_alone_says():
    tints = [np.full((8, 8, 3), tint, np.uint8) for tint in ((200, 90, 9), (205, 85, 12), (9, 90, 200), (90, 200, 9))]
    rows = scene_descriptors(np.eye(4, dtype=np.float32), np.array([colours_of(each) for each in tints]))
    np.testing.assert_allclose((rows @ rows.T)[0, :2], [1, 0.5], atol=1e-6)
    assert rows[0] @ rows[2] < 0
