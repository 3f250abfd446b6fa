"""`audit`, and `build --exclude` with its findings."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.altered_copies import ALTERATIONS
from evenstep.auditing.alignment import agreement, thumbnail_of
from evenstep.auditing.copies import find_copies
from evenstep.auditing.wrong_labels import SUSPECT, doubt_labels
from evenstep.lookalikes.descriptors import neighbours_within
from tests.harness import evenstep, snapshot, user_error
from tests.samples import read_examples

TINTS = {"blue": 2, "green": 1, "<b>red": 0}


def scene(seed, channel=None):
    pixels = np.random.default_rng(seed).integers(0, 150, (14, 18, 3), np.uint8)
    if channel is not None:
        pixels[..., channel] += 100
    return Image.fromarray(pixels).resize((180, 140), Image.Resampling.BICUBIC)


def clusters(seed, sizes):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    rows = (random.normal(size=(len(sizes), 32))[labels] + 0.7 * random.normal(size=(len(labels), 32))).astype("f4")
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), labels


def findings_in(folder):
    return list(csv.DictReader((folder / "findings.csv").open()))


class ColourEmbedder:
    """Stands in for a network: descriptors from a few pixels."""

    origin = "colours"

    def __init__(self, *choices):
        pass

    def prepare(self, photo):
        return np.concatenate([np.asarray(photo.resize((3, 3))).ravel(), np.asarray(photo).mean((0, 1))]) / 255

    def embed(self, prepared, count):
        rows = np.array(list(prepared), np.float32).reshape(-1, 30)
        rows -= rows.sum(axis=0) / max(len(rows), 1)
        return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)


@pytest.fixture
def colour_embedder(monkeypatch):
    monkeypatch.setattr("evenstep.commands.audit.open_embedder", ColourEmbedder)


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """Two folders of class folders, with one fault of each kind."""
    root = tmp_path_factory.mktemp("download")
    for number, (split, count) in enumerate({"train": 8, "test": 3}.items()):
        for name, channel in TINTS.items():
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                scene([number, channel, index], channel).save(root / split / name / f"{split}{index}.png")
    shutil.copy(root / "train/blue/train0.png", root / "train/blue/train0 copy.png")
    shutil.copy(root / "train/green/train1.png", root / "train/blue/a.png")
    Image.open(root / "train/blue/train2.png").resize((90, 70)).save(root / "train/blue/=small.jpg")
    Image.open(root / "train/green/train3.png").crop((9, 7, 171, 133)).save(root / "test/green/leaked.jpg")
    scene(99, 0).save(root / "train/green/misfiled.png")
    return root


@pytest.mark.parametrize("alter", [*ALTERATIONS.values(), lambda photo, _: photo.transpose(Image.FLIP_LEFT_RIGHT)])
def test_altered_copies_agree_and_other_photos_do_not(alter):
    random = np.random.default_rng(0)
    for seed in range(4):
        copy = thumbnail_of(alter(scene(seed), random))
        assert agreement(thumbnail_of(scene(seed)), copy, 0.5) > 0.95 > agreement(thumbnail_of(scene(9)), copy, 0.5)


def test_the_same_thing_in_another_colour_is_no_copy():
    assert agreement(thumbnail_of(scene(0, 0)), thumbnail_of(scene(0, 2)), 0.5) < 0.5


def test_a_fixed_cameras_background_does_not_make_copies(capsys):
    photos = [scene(0) for _ in range(30)]
    for number, photo in enumerate(photos):
        photo.paste(scene(number + 1).crop((0, 0, 50, 50)), (60, 40))
    thumbnails = np.stack([thumbnail_of(each) for each in (*photos, photos[4].resize((120, 90)))])
    rows = thumbnails.reshape(31, -1) - thumbnails.reshape(31, -1).mean(axis=0, dtype=np.float32)
    copies = find_copies(np.arange(31), neighbours_within(rows / np.linalg.norm(rows, axis=1)[:, None], 1), thumbnails)
    assert copies.near.keys() == {4, 30} and "one background" in capsys.readouterr().err


def test_flipped_labels_are_doubted_even_if_copies_repeat_them():
    descriptors, truth = clusters(0, [30, 30, 30, 2])
    labels, flipped = truth.copy(), [0, 1, 2, 3, 40, 70]
    descriptors[1:4], labels[flipped] = descriptors[0], [1, 1, 1, 1, 2, 0]
    families = np.maximum(np.arange(len(labels)), 3)
    doubts = doubt_labels(descriptors, labels, neighbours_within(descriptors, 20), families)
    assert np.flatnonzero(doubts.scores > SUSPECT).tolist() == flipped
    assert doubts.suggested[flipped].tolist() == truth[flipped].tolist()


def test_audit_of_records_finds_each_fault_and_build_applies_it(download, colour_embedder, tmp_path):
    data, before = tmp_path / "data", snapshot(download)
    for split in ("train", "test"):
        evenstep("build", source=download / split, split=split, output_directory=data)
    sets = {"train_file_pattern": data / "train-*", "validation_file_pattern": data / "test-*"}
    sets |= {"query_file_pattern": data / "test-*", "index_file_pattern": data / "train-*"}  # They add no image.
    out = evenstep("audit", output=tmp_path, **sets).out
    assert [
        (row["kind"], row["set"], row["id"], row["suggested_label"] or row["other_id"]) for row in findings_in(tmp_path)
    ] == [
        ("leak", "test", "green/leaked.jpg", "green/train3.png"),
        ("duplicate", "train", "blue/a.png", "green/train1.png"),
        ("duplicate", "train", "blue/train0 copy.png", "blue/train0.png"),
        ("near_duplicate", "train", "blue/=small.jpg", "blue/train2.png"),
        ("label", "train", "blue/a.png", "green"),
        ("label", "train", "green/misfiled.png", "<b>red"),
    ]
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 12 and "&lt;b&gt;red" in page and "<b>red" not in page and "1 (10.0%)" in out
    for split, count in (("train", 24), ("test", 9)):
        exclude = tmp_path / "findings.csv"
        evenstep("build", source=download / split, split=split, output_directory=tmp_path / "clean", exclude=exclude)
        ids = [each["image/id"].decode() for each in read_examples(tmp_path / "clean", split)]
        assert len(ids) == count and all(f"/{split}" in each and "copy" not in each for each in ids)
    assert snapshot(download) == before


def test_audit_of_a_source_goes_past_unreadable_images_and_spares_the_users_files(download, colour_embedder, tmp_path):
    source = shutil.copytree(download / "test", tmp_path / "photos")
    (source / "blue/broken.jpg").write_bytes(b"no image")
    result = evenstep("audit", source=source, output=tmp_path / "audit")
    assert "Nothing was found" in result.out and "blue/broken.jpg" in result.err and not findings_in(tmp_path / "audit")
    assert "replace" in user_error("audit", source=source, output=tmp_path, exclude=tmp_path / "findings.csv")
    evenstep("audit", source=source, output=tmp_path / "audit")
    with (tmp_path / "audit/findings.csv").open("a") as table:
        table.write("label,all,blue/test0.png\n")
    assert "your edits" in user_error("audit", source=source, output=tmp_path / "audit")
    (tmp_path / "report.html").write_text("mine")
    assert "stays" in user_error("audit", source=source, output=tmp_path) and "--source" in user_error("audit")


def test_audit_compares_with_a_run(download, delg_run, tmp_path):
    evenstep("audit", source=download / "train", init_from=delg_run, output=tmp_path)
    assert sum(row["kind"] == "duplicate" and row["set"] == "all" for row in findings_in(tmp_path)) == 2


def test_one_of_two_copies_stays_when_neither_label_is_likelier(colour_embedder, tmp_path):
    for name in ("a/the longer name.png", "b/x.png"):
        (tmp_path / "photos" / name).parent.mkdir(parents=True)
        scene(0).save(tmp_path / "photos" / name)
    evenstep("audit", source=tmp_path / "photos", output=tmp_path)
    assert [(row["kind"], row["id"]) for row in findings_in(tmp_path)] == [
        ("duplicate", "b/x.png"),
        ("label", "b/x.png"),
    ]


def drawing(*dots):
    draw = ImageDraw.Draw(image := Image.new("RGB", (105, 105), "white"))
    for x, y in dots:
        draw.ellipse((x - 4, y - 4, x + 4, y + 4), "black")
    return image


def test_different_sparse_drawings_are_no_copies():
    three = drawing((35, 30), (35, 55), (65, 30))
    for other in (drawing((35, 30), (35, 55), (65, 30), (65, 75)), drawing((35, 30), (35, 57), (63, 32))):
        assert agreement(thumbnail_of(three), thumbnail_of(other), 0.5) < 0.95
    assert agreement(thumbnail_of(three), thumbnail_of(three.resize((70, 70))), 0.5) >= 0.95
