"""A path is a path, whatever characters it holds, and a failure to read is no absence."""

import os
import shutil

import pytest
import tensorflow as tf

from evenstep.base.files import checkpoint_files, storage
from evenstep.base.files.paths import split_list
from evenstep.datasets.photos.finding import find_photos
from tests.harness import dry_run, evenstep, opened, printed, unpack_release, user_error

ODD = r"a [1], b* c? d\e"


def test_commas_separate_only_what_does_not_exist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("Juice, apple/x")
    for name in ("Paris, 2019.jpg", "a", " b "):
        open(name, "w").close()
    assert split_list("Paris, 2019.jpg") == ("Paris, 2019.jpg",)
    assert split_list("a, Paris, 2019.jpg,Juice, apple,c*") == ("a", "Paris, 2019.jpg", "Juice, apple", "c*")
    assert split_list("Juice, apple/*/t-*,Juice, apple/x/v@3") == ("Juice, apple/*/t-*", "Juice, apple/x/v@3")
    assert split_list(" b , c ,") == (" b ", "c")


@pytest.mark.parametrize("root", ["local", "ram://patterns"])
def test_a_name_that_exists_is_no_pattern(root, tmp_path):
    root = str(tmp_path) if root == "local" else root
    for folder in ("trip [2024]", "trip 2", "trip 4"):
        storage.make_folder(f"{root}/x/{folder}")
        for name in ("a.jpg", ".b.jpg"):
            storage.write_atomically(f"{root}/x/{folder}/{name}", b"")
    assert storage.matching(f"{root}/*/trip [2024]/*.jpg") == [f"{root}/x/trip [2024]/a.jpg"]
    assert storage.matching(f"{root}/x/trip [0-4]/*.jpg") == [f"{root}/x/trip {n}/a.jpg" for n in (2, 4)]


def test_photos_are_found_below_odd_folders(photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / ODD)
    assert len(find_photos(split_list(f"{folder}/red/*.jpg,{folder}/blue"))) == 21 + 16
    assert len(find_photos([f"{folder}/**/1.jpg"])) == 3


@pytest.mark.slow
def test_every_command_works_in_an_odd_folder(tmp_path):
    root = unpack_release("0.2.0", tmp_path / ODD)
    evenstep("build", source=root / "photos", output_directory=root / "new", split="more")
    data = {"train_file_pattern": root / "records/train-*", "extra_validation": f"more={root}/new/more-*"}
    assert "resuming from step 3" in dry_run(logdir=root / "classifier", **data).err
    assert printed("eval", logdir=root / "classifier", checkpoint="best")[0]["more/examples"] == 6  # Not learnt.
    assert len(printed("predict", init_from=root / "classifier/delf_weights", images=root / "photos/*/0.jpg")) == 3
    assert len(printed("search", index_path=root / "index", images=root / "photos/red/0.jpg")) == 1
    for _ in range(2):
        evenstep("export", "--overwrite", logdir=root / "classifier", export_path=root / ODD)


@pytest.mark.parametrize("folder", ["ram://odd[1]", os.fsdecode(b"caf\xe9")])
def test_a_checkpoint_is_read_wherever_it_lies(folder, released, monkeypatch):
    monkeypatch.chdir(released)
    storage.make_folder(folder)
    for suffix in checkpoint_files.suffixes_of("delg/delf_weights"):
        storage.copy(f"delg/delf_weights{suffix}", f"{folder}/w[0]{suffix}")
    with checkpoint_files.reading(f"{folder}/w[0]") as reader:
        assert reader.get_tensor("scale_factor/.ATTRIBUTES/VARIABLE_VALUE") == 8


def test_names_that_are_not_utf8_are_read_or_refused(mlp, records, tmp_path):
    odd = tmp_path / os.fsdecode(b"caf\xe9")
    assert "is not UTF-8" in user_error(logdir=odd, **mlp) and not odd.exists()
    assert len(opened(shutil.copytree(records, odd) / "train-*")) == 41


def test_an_outage_is_no_empty_folder(monkeypatch):
    def outage(*_):
        raise tf.errors.AbortedError(None, None, "All 10 retry attempts failed")

    assert storage.list_names("ram://nowhere") == []
    monkeypatch.setattr(tf.io.gfile, "stat", outage)
    for ask in (storage.list_names, storage.exists, storage.is_folder):
        with pytest.raises(tf.errors.AbortedError):
            ask("ram://nowhere")
