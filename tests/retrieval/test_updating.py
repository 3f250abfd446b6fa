"""How an index mirrors its sources."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from evenstep.base.errors import UserError
from evenstep.base.files import locking
from evenstep.retrieval import index_store, updating
from evenstep.retrieval import staleness as staleness_module
from evenstep.retrieval.index_store import Descriptors
from evenstep.retrieval.staleness import doubtful_folders, staleness
from tests.harness import advised, snapshot
from tests.mishaps import fill_disk
from tests.retrieval.collection import Collection, vector_of
from tests.samples import tar_bytes

NAMES = ["ant/0", "ant/1", "ant/2", "bee/0", "bee/1", "cat/0"]


@pytest.fixture
def shop(tmp_path):
    return Collection(tmp_path, *NAMES)


def refusal(shop, **flags):
    with pytest.raises(UserError) as caught:
        shop.update(**flags)
    return str(caught.value)


def test_moved_copied_and_touched_photos_are_not_described_again(shop, monkeypatch):
    (shop.photos / "ant/0").rename(shop.photos / "bee/renamed")
    shutil.copy(shop.photos / "ant/1", shop.photos / "ant/copy")
    os.utime(shop.photos / "cat/0")
    monkeypatch.chdir(shop.index)
    assert shop.update() == {"added": 1, "moved": 1} and shop.described == 0
    assert shop.stored()["bee/renamed"] == ("bee", vector_of(b"ant/0"))
    before = snapshot(shop.index)
    assert shop.update(source=shop.photos, prune=True) == {} and snapshot(shop.index) == before


def test_an_update_asks_once_about_a_file_that_has_not_changed(shop, monkeypatch):
    asked, stamped = [], staleness_module.stamped
    for module in (staleness_module, updating):
        monkeypatch.setattr(module, "stamped", lambda entry: asked.append(entry.path) or stamped(entry))
    assert shop.update() == {} and sorted(asked) == [f"{shop.photos}/{name}" for name in NAMES]


def test_photos_of_equal_size_and_time_that_swap_names_swap_descriptors(shop):
    for old, new in (("ant/0", "x"), ("bee/0", "ant/0"), ("x", "bee/0")):
        (shop.photos / old).rename(shop.photos / new)
    assert [staleness(entry) for entry in Descriptors(shop.index)].count("changed") == 2
    assert shop.update() == {"moved": 2} and shop.described == 0
    assert shop.stored()["ant/0"] == ("ant", vector_of(b"bee/0"))


def test_a_folders_last_photo_may_take_the_place_of_another(shop):
    (shop.photos / "cat/0").replace(shop.photos / "ant/0")
    assert shop.update(prune=True) == {"moved": 1} and sorted(shop.stored()) == NAMES[:5]


@pytest.mark.parametrize("left", ["nothing", "mount point", "link"])
@pytest.mark.parametrize("place", ["", "bee"])
def test_a_disk_that_is_not_mounted_is_refused_and_the_advice_drops_it(shop, tmp_path, left, place):
    if place and left == "nothing":
        shutil.rmtree(shop.photos / place)
        assert shop.update() == {"removed": 2}
        return
    (shop.photos / place).rename(tmp_path / "away")
    if left == "mount point":
        (shop.photos / place).mkdir()
    elif left == "link":
        (shop.photos / place).symlink_to(tmp_path / "no disk")
    flags = advised(refusal(shop, prune=True))
    assert flags == {"remove": str(shop.photos / place)} and len(shop.stored()) == 6
    assert shop.update(**flags) == {"removed": 2 if place else 6} and shop.update() == {}


def test_other_photos_do_not_vouch_for_a_mount_point_or_a_volume(shop):
    (shop.photos / "nas").mkdir()
    missing = [f"{shop.photos}/nas/trip/0", "/no-such-volume/0", f"{shop.photos}/deleted/0"]
    doubtful = doubtful_folders(missing, (f"{shop.photos}/{name}" for name in NAMES))
    assert doubtful == {f"{shop.photos}/nas": missing[:1], "/no-such-volume": missing[1:2]}


@pytest.mark.parametrize("flag", ["source", "images"])
def test_removed_and_excluded_photos_stay_out_even_when_their_source_moves(shop, tmp_path, flag):
    (exclude := tmp_path / "exclude.txt").write_text("ant/0\n")
    assert shop.update(source=shop.photos, exclude=exclude) == {"removed": 1}
    assert shop.update(remove=[shop.photos / "ant/1", shop.photos / "cat"]) == {"removed": 2}
    exclude.unlink()
    assert shop.update(source=shop.photos, prune=True) == {}
    shop.photos = shop.photos.rename(tmp_path / "moved")
    assert shop.update(**{flag: shop.photos}) == {"moved": 3} and shop.update() == {}
    assert {name: label for name, (label, _) in shop.stored().items()} == {
        "ant/2": "ant",
        "bee/0": "bee",
        "bee/1": "bee",
    }


def test_what_was_left_out_comes_back_when_it_is_named(shop, tmp_path):
    (exclude := tmp_path / "exclude.txt").write_text("ant/0\n")
    shop.update(source=shop.photos, exclude=exclude, remove=[shop.photos / "bee", shop.photos / "cat/0"])
    shop.write("bee/new", "new")
    exclude.write_text("ant/1\n")
    assert shop.update(source=shop.photos, exclude=exclude) == {"added": 1, "removed": 1}
    assert shop.update(images=[shop.photos / "bee", shop.photos / "cat/0"]) == {"added": 4, "relabelled": 1}
    assert sorted(shop.stored()) == ["ant/0", "ant/2", "bee/0", "bee/1", "bee/new", "cat/0"]


def test_a_row_that_leaves_a_table_leaves_the_index(shop, tmp_path):
    shop.update(remove=shop.photos)
    rows = ["path,kind,note\n", *(f"{name},{name[:3]},x\n" for name in NAMES)]
    (table := tmp_path / "table.csv").write_text("".join(rows))
    assert shop.update(source=table, image_directory=shop.photos, label_column="kind") == {"added": 6}
    table.write_text("".join(rows[:-1]).replace("bee/1,bee", "bee/1,wasp"))
    assert shop.update() == {"relabelled": 1, "removed": 1} and shop.stored()["bee/1"][0] == "wasp"


def test_shards_keep_their_flags_and_are_stored_once_after_a_move(shop, tmp_path):
    (shards := tmp_path / "shards").mkdir()
    for split in ("train", "test"):
        (shards / f"{split}-0.tar").write_bytes(tar_bytes({"a.png": split.encode(), "a.cls": b"1"}))
    assert shop.update(source=shards, split_column="none") == {"added": 2}
    assert shop.update(source=shards, prune=True) == {}
    moved = shards.rename(tmp_path / "moved")
    assert shop.update(source=moved, **advised(refusal(shop, source=moved))) == {"moved": 2} and len(shop.stored()) == 8
    (moved / "test-0.tar").rename(tmp_path / "aside")
    assert shop.update(**advised(refusal(shop))) == {"removed": 1} and shop.update() == {}
    (tmp_path / "aside").rename(moved / "test-0.tar")
    assert shop.update() == {"added": 1}


def test_a_test_split_never_takes_the_place_of_a_lost_one(shop, tmp_path):
    for split in ("train", "test"):
        (tmp_path / "s" / split).mkdir(parents=True)
        (tmp_path / "s" / split / "0.tar").write_bytes(tar_bytes({"a.png": split.encode(), "a.cls": b"1"}))
    shop.update(source=tmp_path / "s")
    (tmp_path / "s/train/0.tar").unlink()
    before = shop.stored()
    assert "lost its train split" in refusal(shop) and shop.stored() == before


def test_remembered_flags_are_named_and_can_be_forgotten(shop):
    assert shop.update(source=shop.photos, label_pattern=r"(\d)") == {"relabelled": 6}
    shop.write("cat/x", "x")
    shop.update(source=shop.photos, **advised(refusal(shop, source=shop.photos)))
    assert {label for label, _ in shop.stored().values()} == {"ant", "bee", "cat"}


def test_a_removal_follows_the_photo_and_frees_its_name(shop):
    shop.update(remove=[shop.photos / "ant/0", shop.photos / "bee/0", shop.photos / "cat/0"])
    (shop.photos / "ant/1").replace(shop.photos / "ant/0")
    (shop.photos / "bee/0").rename(shop.photos / "bee/9")
    shop.write("bee/0", "new")
    shop.write("cat/0", "retouched")
    shop.write("ant/copy", "ant/0")
    shop.update()
    assert shop.update() == {} and sorted(shop.stored()) == ["ant/0", "ant/2", "bee/0", "bee/1"]


def test_a_removed_source_stays_out_of_a_larger_one(shop):
    shop.update(images=shop.photos / "cat")
    assert shop.update(remove=shop.photos / "cat") == {"removed": 1} and shop.update() == {}
    shop.update(images=shop.photos / "cat/0")
    shop.write("cat/1", "new")
    assert shop.update()["added"] == 1


def test_single_files_belong_to_no_source_and_go_only_with_prune(shop):
    for name in "ab":
        shop.write(f"../uploads/{name}", name)
    files = sorted(shop.root.glob("uploads/*"))
    assert shop.update(images=files) == {"added": 2}
    files[0].unlink()
    files[1].write_text("edited")
    assert shop.update() == {"stale": 2} and shop.update(prune=True) == {"added": 1, "removed": 1}


def test_a_mistyped_path_removes_nothing(shop):
    assert "Nothing was removed" in refusal(shop, remove=[shop.photos / "bee", shop.photos / "an"])
    assert len(shop.stored()) == 6


def test_a_removal_counts_even_without_room_to_tidy_up(shop, monkeypatch):
    monkeypatch.setattr(Descriptors, "_rewrite", lambda *_: fill_disk())
    assert shop.update(remove=shop.photos / "ant") == {"removed": 3}


def test_a_full_disk_leaves_no_lease(shop, monkeypatch):
    monkeypatch.setattr(locking.Lease, "_next_content", lambda _: fill_disk())
    assert "Free some space" in refusal(shop) and not Path(shop.index, locking.LEASE_NAME).exists()


def test_expansion_after_removals_is_that_of_a_new_index(shop, tmp_path):
    queries, stored = np.array([vector_of(b"a"), vector_of(b"b")], np.float32), Descriptors(shop.index)
    stored.search(queries, 9, expand=2)
    shop.update(remove=shop.photos / "ant/0")  # Too few for the parts to be rewritten.
    stored.refresh()
    new = Descriptors(Collection(tmp_path / "new", *NAMES[1:]).index)
    found, expected = ([[x for _, x in hits] for hits in each.search(queries, 9, expand=2)] for each in (stored, new))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_many_small_parts_are_joined_and_keep_their_removals(shop, monkeypatch):
    monkeypatch.setattr(index_store, "_SMALL_PART", 6)
    monkeypatch.setattr(index_store, "_MOST_SMALL_PARTS", 2)
    (shop.photos / "ant/0").unlink()
    shop.update()
    for name in ("cat/x", "cat/y"):
        shop.write(name, name)
        shop.update()
    assert sorted(path.name for path in Path(shop.index).glob("parts/*.json")) == ["000000.json", "000004.json"]
    assert sorted(shop.stored()) == [*NAMES[1:], "cat/x", "cat/y"]
