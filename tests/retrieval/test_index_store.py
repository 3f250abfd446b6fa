"""An index's files on disk."""

import numpy as np
import pytest

from evenstep.base.errors import UserError
from evenstep.retrieval.index_parts import Entry
from evenstep.retrieval.index_store import Descriptors
from tests.harness import edit_json, user_error
from tests.samples import empty_index


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_damaged_descriptors_are_noticed(released, is_old, filler):
    Descriptors(folder := str(released / "index")).add([Entry("a.jpg", 0, 0)], [np.full(16, 0.25)])
    part = released / f"index/parts/00000{int(not is_old)}.npy"
    part.write_bytes(part.read_bytes()[:-16] + filler * 16)
    with pytest.raises(UserError, match=f"{part.name} or its .json file is damaged"):
        Descriptors(folder)


def test_a_sync_clients_copies_are_passed_over(released):
    for suffix in ("json", "npy"):
        (released / f"index/parts/000000 2.{suffix}").write_bytes(
            (released / f"index/parts/000000.{suffix}").read_bytes()
        )
    assert len(Descriptors(str(released / "index"))) == 24


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("index.json", {"scales": "1"}),
        ("index.json", {"scales": []}),
        ("index.json", {"max_side": None}),
        ("model/config.json", {"plugin": [1]}),
        ("model/config.json", {"class_names": [1, 2, 3]}),
        ("model/config.json", {"image_size": True}),
        ("model/config.json", {"freeze": "("}),
    ],
)
def test_wrong_types_in_our_files_are_named(released, file, change):
    edit_json(released / "index" / file, **change)
    assert f"{file} is damaged" in user_error("search", index_path=released / "index", images=released / "photos")


@pytest.mark.parametrize("name", ["000000.json", "000000.npy", "000001.json", "000001.npy"])
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_missing_part_is_an_error_and_never_a_smaller_index(released_0_3, name, is_changed):
    if is_changed:
        Descriptors("index").add([], [])
    (released_0_3 / "index/parts" / name).unlink()
    with pytest.raises(UserError, match="damaged or missing"):
        Descriptors("index")


def test_a_whole_part_that_is_gone_or_exchanged_is_noticed(tmp_path):
    stored, parts = Descriptors(empty_index(tmp_path)), tmp_path / "parts"
    for name in "ab":
        stored.add([Entry(name, 0, 0)], [np.full(16, 0.25)])
    for suffix in ("json", "npy"):
        (parts / f"000001.{suffix}").replace(parts / f"000000.{suffix}")
    with pytest.raises(UserError, match="not the part that was written"):
        Descriptors(str(tmp_path))
