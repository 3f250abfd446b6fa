"""`check`."""

import numpy as np
from PIL import Image

from tests.harness import evenstep, snapshot, user_error
from tests.samples import CUT_SHORT, dot, encoded, example, shard_with, write_shard


def test_check_lists_every_error_and_changes_nothing(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = encoded(np.zeros((5, 9), np.uint8), "JPEG", exif=exif)
    train = shard_with(
        tmp_path / "train-a", {1: CUT_SHORT, 2: b"text", 3: turned, 5: encoded(np.ones((3, 3, 4), np.uint8))}
    )
    write_shard(tmp_path / "train-b", [example(image=dot(1), label=500, id=77), example(image=dot(2))] * 2)
    (tmp_path / "train-b").write_bytes((tmp_path / "train-b").read_bytes()[:-1])
    twin = encoded(np.full((2, 2, 3), 70, np.uint8), "BMP")
    validation = write_shard(tmp_path / "held", [example(image=dot(3), label=0), example(image=twin, label=1)])
    (tmp_path / "labels.txt").write_text("ant\nbee\ncat\ndog\n")
    before = snapshot(tmp_path)
    result = evenstep("check", train_file_pattern=tmp_path / "train-*", validation_file_pattern=validation, status=1)
    for words in (
        f"{train}, record 1 (id 'photo1') cannot be read as an image",
        f"{train}, record 2 (id 'photo2') holds bytes that are no JPEG",
        "train-b, record 0 (id 77) has the label 500",
        "train-b, record 1 has no 'label'",
        "train-b, record 2 (id 77) has the label 500",
        "train-b is cut short at record 3",
        f"{validation}, record 1 = {train}, record 7 (id 'photo7')",
        *("1 JPEG L", "1 PNG RGBA", "Widths   2 to 9", "EXIF     1 with", "Alpha    1 with", "1 class: dog"),
    ):
        assert words in result.out
    assert ["0", "7", "1", "ant"] in [line.split() for line in result.out.splitlines()]
    assert "has 7 faults" in result.err and "--max_bad_records=3" in result.err and snapshot(tmp_path) == before


def test_check_passes_valid_data_and_draws_what_the_model_sees(delg_run, tmp_path):
    result = evenstep("check", logdir=delg_run, output=tmp_path / "new/sheet.png")
    assert "Training: 41 records in 3 shards" in result.out and "No faults." in result.out
    sheet = np.asarray(Image.open(tmp_path / "new/sheet.png"))
    tiles = [sheet[6:166, 6 + 166 * column : 166 + 166 * column] for column in range(8)]
    assert len({tile.mean((0, 1)).argmax() for tile in tiles}) > 1 and sheet[168:198].min() < 100
    assert ".png" in user_error("check", logdir=delg_run, output=tmp_path / "sheet.pdf")


def test_check_applies_the_preprocessing_strings(records):
    flags = {"train_file_pattern": records / "train-*", "image_size": 32}
    result = evenstep("check", pp_train="decode|random_crop(32)|{value_range}", status=1, **flags)
    assert 0 < result.out.count("the image is smaller than the crop") < 20
    assert "3 classes" in user_error("check", pp_train="decode|resize(32)|{value_range}|onehot(7)", **flags)
    assert "Normalise alike" in user_error("check", pp_train="decode|resize(32)", **flags)


def test_check_fails_on_leaks_and_on_warnings_only_if_strict(tmp_path):
    labels = [0] * 30 + [1, 1, 2]
    train = [example(image=dot(min(n, 31)), label=label, image__group=b"%d" % n) for n, label in enumerate(labels)]
    held = [example(image=dot(n), label=0) for n in range(27)] + [example(image=dot(99), label=1, image__group=b"3")]
    sets = {
        "train_file_pattern": write_shard(tmp_path / "a", train),
        "validation_file_pattern": write_shard(tmp_path / "b", held),
    }
    out = evenstep("check", image_size=32, status=1, **sets).out
    warnings = out[out.index("Faults") :]
    for words in (
        "27 of the 28 images",
        "and 22 more",
        "groups of 1 image",
        "Conflict",
        "1 class: 2",
        "0 has 30 training",
    ):
        assert words in warnings
    assert "No faults" not in out and len(out.splitlines()) < 35
    write_shard(tmp_path / "b", held[-1:])
    assert "Warnings" in evenstep("check", image_size=32, **sets).out
    assert "4 warnings" in user_error("check", "--strict", image_size=32, **sets)


def test_check_names_many_faults_of_a_kind_in_few_lines(tmp_path):
    shard = write_shard(tmp_path / "a", [example(image=b"text" if n % 50 else dot(n), label=0) for n in range(100)])
    result = evenstep("check", train_file_pattern=shard, image_size=32, status=1)
    assert f"and 78 more like that: {shard}, records 21-49, 51-99" in result.out and "98 faults" in result.err
