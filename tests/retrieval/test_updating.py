"""How an index follows its photos. A stand-in model takes any bytes for a photo, and counts its work."""

import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

from evenstep.base.errors import UserError
from evenstep.base.files import storage
from evenstep.datasets.photos.photo import Photo
from evenstep.retrieval import index_store
from evenstep.retrieval.index_store import Descriptors, Manifest
from evenstep.retrieval.neighbours import unit
from evenstep.retrieval.staleness import doubtful_folders, staleness
from evenstep.retrieval.updating import Changes, Update, writing_to


def vector_of(content):
    return unit(np.random.default_rng(zlib.crc32(content)).standard_normal(8, np.float32))


class Collection:
    def __init__(self, root):
        self.photos, self.index, self.described = root / "photos", str(root / "index"), 0
        for name in ("ant/0", "ant/1", "ant/2", "bee/0", "bee/1", "cat/0"):
            self.write(name, name)
        self.update(labelled=True)

    def as_ready(self, contents):
        for number, photo in enumerate(contents):
            self.described += 1
            yield number, vector_of(photo.origin)

    def write(self, name, text):
        (self.photos / name).parent.mkdir(parents=True, exist_ok=True)
        (self.photos / name).write_text(text)

    def files(self):
        return sorted(path for path in self.photos.rglob("*") if path.is_file())

    def update(self, add=True, labelled=False, prune=False, remove=(), index=None):
        folder, self.described = str(index or self.index), 0
        with writing_to(folder) as lease:
            update = Update(folder, Manifest("model", "", [1.0], 0), Descriptors(folder), lease)
            named = [Photo(str(x), x.parent.name if labelled else None, str(x)) for x in self.files() if add]
            update.add(named, self)
            update.remove(update.named([str(each) for each in remove]))
            if prune:
                update.prune(self, str(self.photos) if labelled else "")
            update.finish()
        return update.changes

    def labels(self):
        return {os.path.relpath(entry.path, self.photos): entry.label for entry in Descriptors(self.index)}

    def assert_current(self, index=None):
        expected = {str(path): vector_of(path.read_bytes()).tolist() for path in self.files()}
        assert content_of(index or self.index) == expected


def content_of(folder):
    stored = Descriptors(str(folder))
    return {entry.path: stored.vectors_at([stored.row_of(entry.path)])[0].tolist() for entry in stored}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return Collection(tmp_path)


def test_moved_copied_and_touched_photos_are_not_described_again(shop):
    (shop.photos / "ant/0").rename(shop.photos / "bee/renamed")
    shutil.copy(shop.photos / "ant/1", shop.photos / "ant/copy")
    os.utime(shop.photos / "cat/0", (1, 1))
    assert shop.update() == Changes(added=1, moved=1) and shop.described == 0
    shop.assert_current()
    assert shop.labels()["bee/renamed"] == "ant" and shop.labels()["ant/copy"] is None
    assert shop.update(labelled=True) == Changes(relabelled=2) and shop.described == 0
    before = os.listdir(f"{shop.index}/parts")
    assert shop.update(labelled=True, prune=True) == Changes() and os.listdir(f"{shop.index}/parts") == before


def test_a_photo_that_leaves_its_class_folder_is_said_to_keep_its_label(shop, capsys):
    shop.photos = shop.photos.rename(shop.photos.with_name("elsewhere"))
    assert shop.update() == Changes(moved=6) and not capsys.readouterr().err
    (shop.photos / "ant/0").rename(shop.photos / "bee/2")
    shop.update()
    said = capsys.readouterr().err
    assert f"{shop.photos}/bee/2: ant" in said and "--source" in said
    (shop.photos / "ant/1").rename(shop.photos / "bee/3")
    assert shop.update(labelled=True) == Changes(moved=1, relabelled=1) and not capsys.readouterr().err


def test_photos_that_swap_names_keep_their_descriptors_and_labels(shop):
    for old, new in (("ant/0", "x"), ("bee/0", "ant/0"), ("x", "bee/0")):
        os.utime((shop.photos / old).rename(shop.photos / new), (1, 1))
    assert shop.update() == Changes(moved=2) and shop.described == 0
    shop.assert_current()
    assert (shop.labels()["ant/0"], shop.labels()["bee/0"]) == ("bee", "ant")


def test_pruning_drops_deleted_photos_and_describes_edited_ones_from_any_folder(shop, monkeypatch):
    (shop.photos / "ant/0").unlink()
    shutil.rmtree(shop.photos / "bee")
    shop.write("ant/1", "ant/9")  # Of the same size.
    os.utime(shop.photos / "ant/1", (1, 1))
    os.utime(shop.photos / "cat/0", (1, 1))
    states = [staleness(entry) for entry in Descriptors(shop.index)]
    assert states == ["missing", "changed", "", "missing", "missing", ""]
    monkeypatch.chdir(shop.index)
    assert shop.update(add=False, prune=True) == Changes(added=1, removed=3) and shop.described == 1
    shop.assert_current()
    assert shop.labels() == {"ant/1": "ant", "ant/2": "ant", "cat/0": "cat"}


@pytest.mark.parametrize("left", ["nothing", "mount point", "link"])
def test_pruning_spares_a_disk_that_is_not_mounted(shop, tmp_path, capsys, left):
    shop.photos.rename(tmp_path / "away")
    if left == "mount point":
        shop.photos.mkdir()
    elif left == "link":
        shop.photos.symlink_to(tmp_path / "no disk")
    assert shop.update(add=False, prune=True) == Changes() and len(shop.labels()) == 6
    assert f"{shop.photos}: 6 photos" in capsys.readouterr().err
    assert shop.update(add=False, remove=[shop.photos]) == Changes(removed=6) and not shop.labels()


def test_pruning_with_a_source_drops_an_emptied_class_but_not_one_on_another_disk(shop, tmp_path):
    (shop.photos / "cat/0").unlink()
    (shop.photos / "bee").rename(tmp_path / "away")
    (shop.photos / "bee").symlink_to(tmp_path / "no disk")
    assert shop.update(prune=True) == Changes()
    assert shop.update(labelled=True, prune=True) == Changes(removed=1)
    assert set(shop.labels().values()) == {"ant", "bee"}


def test_other_photos_do_not_vouch_for_a_mount_point_or_a_volume(shop):
    (shop.photos / "nas").mkdir()
    missing = [f"{shop.photos}/nas/trip/0", "/no-such-volume/0", f"{shop.photos}/deleted/0"]
    doubtful = doubtful_folders(missing, map(str, shop.files()))
    assert doubtful == {f"{shop.photos}/nas": missing[:1], "/no-such-volume": missing[1:2]}


def test_a_mistyped_path_removes_nothing(shop):
    with pytest.raises(UserError, match="Nothing was removed"):
        shop.update(remove=[shop.photos / "bee", shop.photos / "an"])
    assert len(shop.labels()) == 6


def test_expansion_after_removals_is_that_of_a_new_index(shop, tmp_path):
    queries, stored = np.array([vector_of(b"a"), vector_of(b"b")]), Descriptors(shop.index)
    stored.search(queries, 9, expand=2)
    (shop.photos / "ant/0").unlink()  # Too few for the parts to be rewritten.
    shop.update(prune=True)
    stored.refresh()
    shop.update(index=tmp_path / "new")
    found, expected = (each.search(queries, 9, expand=2) for each in (stored, Descriptors(str(tmp_path / "new"))))
    assert [dict(each) for each in found] == [pytest.approx(dict(each), abs=1e-5) for each in expected]


def test_many_small_parts_are_joined_and_keep_their_removals(shop, monkeypatch):
    monkeypatch.setattr(index_store, "_SMALL_PART", 6)
    monkeypatch.setattr(index_store, "_MOST_SMALL_PARTS", 2)
    (shop.photos / "ant/0").unlink()
    shop.update(prune=True)
    for name in "xy":
        shop.write(name, name)
        shop.update()
    assert sorted(path.name for path in Path(shop.index).glob("parts/*.json")) == ["000000.json", "000004.json"]
    shop.assert_current()


def test_a_kill_between_any_two_writes_loses_nothing(shop, tmp_path, monkeypatch):
    """The folder is copied before each change to it, as a kill would leave it."""
    before, left = content_of(shop.index), []
    (shop.photos / "ant/0").rename(shop.photos / "ant/moved")
    (shop.photos / "ant/1").unlink()
    shop.write("bee/0", "edited")
    shop.write("bee/new", "new")

    def watched(change):
        def copy_first(*arguments):
            ignored = shutil.ignore_patterns(".lock*")  # They name this process, which lives.
            left.append(shutil.copytree(shop.index, tmp_path / f"killed {len(left)}", ignore=ignored))
            return change(*arguments)

        return copy_first

    with monkeypatch.context() as patch:
        patch.setattr(index_store, "_SMALL_PART", 4)
        patch.setattr(index_store, "_PART_BYTES", 0)
        patch.setattr(storage, "rename", watched(storage.rename))
        patch.setattr(Path, "unlink", watched(Path.unlink))
        shop.update(prune=True)
    after = content_of(shop.index)
    assert len(left) > 12 and not Path(shop.index, "parts/000000.npy").exists()
    for folder in left:
        found = content_of(folder)
        assert all(vector in (before.get(path), after.get(path)) for path, vector in found.items())
        assert before.keys() & after.keys() <= found.keys()
        assert [*found.values()].count(vector_of(b"ant/0").tolist()) == 1
        shop.update(prune=True, index=folder)
        shop.assert_current(folder)
