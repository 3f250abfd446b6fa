"""Which files of a folder become images, and of which class."""

import shutil

import pytest

from evenstep.datasets.sources.class_folders import image_files_below
from evenstep.datasets.sources.registry import read_source
from evenstep.settings.build import BuildSettings
from tests.samples import dot

BOTH = ["cat/0.jpg", "dog/0.jpg"]


@pytest.fixture
def source(tmp_path):
    return add(tmp_path / "photos [2024], *?\\", *BOTH)


def add(folder, *names, content=None):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(dot() if content is None else content)
    return folder


def names_in(source):
    return [image.name for image in read_source(BuildSettings(source=str(source))).images]


@pytest.mark.parametrize(
    ("link", "target"),
    [("cat/up", ".."), ("cat/up", "../.."), ("cat/friend", "../dog"), ("all", "."), ("all", ".."), ("canine", "dog")],
)
def test_a_link_gives_no_image_a_second_label(source, capsys, link, target):
    add(source.parent, "beside/0.jpg")
    (source / link).symlink_to(target)
    assert names_in(source) == BOTH
    assert f"into another class (1):\n  {source / link}" in capsys.readouterr().err


def test_links_to_other_places_are_followed(source):
    store = add(source.parent / "store", "birds/0.jpg", "more/1.jpg")
    (source / "bird").symlink_to(store / "birds")
    (source / "cat/store").symlink_to(store)
    assert names_in(source) == ["bird/0.jpg", "cat/0.jpg", "cat/store/more/1.jpg", "dog/0.jpg"]


def test_a_search_for_images_stays_in_its_folder(source):
    (source / "cat/up").symlink_to("..")
    assert list(image_files_below(source / "cat")) == [source / "cat/0.jpg"]


def test_likely_slips_in_the_layout_get_a_notice(source, capsys):
    add(source, "cat/trip/0.jpg", "cat/cat/0.jpg")
    assert len(names_in(source)) == 4 and "cat/cat, are taken for groups" in capsys.readouterr().err
    add(source, "Dog/1.jpg", "cat/dog/0.jpg")
    assert len(names_in(source)) == 6
    notices = capsys.readouterr().err
    assert "'Dog' and 'dog'" in notices


@pytest.mark.parametrize("output", [".", "records", "cat", "cat/records"])
def test_a_build_within_the_source_is_no_class_and_no_image(source, records, output):
    shutil.copytree(records, source / output, dirs_exist_ok=True)
    assert names_in(source) == BOTH


def test_plainly_other_files_are_left_out_with_one_notice(source, capsys):
    others = ["a.html", "a.npy", "a.AVI", "a.mkv", "a.webm", "0.jpg:Zone.Identifier", "0.jpg\uf03aZone.Identifier"]
    add(source / "cat", *others, "README", content=b"x")
    assert names_in(source) == BOTH
    assert (notices := capsys.readouterr().err).count("Note:") == 1 and "not images (8)" in notices


def test_misnamed_and_damaged_images_are_not_left_out(source):
    add(source / "cat", "bare", "saved.html", "scan.txt")
    add(source / "dog", "broken", "broken.heic", "broken.jpg", "broken.jpg.part", content=b"x")
    assert len(names_in(source)) == 9
