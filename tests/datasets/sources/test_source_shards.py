"""Sources that hold their images: Parquet, WebDataset and records."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evenstep.base.errors import UserError
from evenstep.base.parallel import in_threads
from evenstep.datasets.images.reading import read_picture
from evenstep.datasets.sources.registry import read_source
from evenstep.settings.build import BuildSettings
from tests.harness import evenstep, user_error
from tests.samples import dot, example, read_examples, tar_bytes, write_shard

NAMES = ["zebra", "ant", "unused"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def write_parquet(name, labels, start=0, feature=None, **more):
    images = [{"bytes": dot(start + number), "path": "same.png"} for number in range(len(labels))]
    features = {"image": {"_type": "Image"}, "label": feature or {"names": NAMES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, "label": labels, **more}, metadata=metadata), name, row_group_size=3)


def samples(shades):
    return {f"./s/{n}.{kind}": data for n in shades for kind, data in (("png", dot(n)), ("cls", b"%d\n" % (n % 2)))}


def read(source=".", **flags):
    """The split and the classes by the shade of each picture, which threads read in a shuffled order."""
    images = read_source(BuildSettings(source=source, **flags)).images
    assert len({image.name for image in images}) == len(images)
    images = [images[number] for number in np.random.default_rng(0).permutation(len(images))]
    shades = in_threads(lambda image: read_picture(image.origin).rgb.getpixel((0, 0))[0], images, 4)
    return {n: f"{each.split} {'+'.join(each.classes)}".strip() for n, each in zip(shades, images, strict=True)}


def test_a_hub_repository_keeps_its_splits_and_class_numbers():
    write_parquet("in/data/train-00000-of-00002.parquet", [0, 1] * 5)
    write_parquet("in/data/train-00001-of-00002.parquet", [0, 1], start=10)
    write_parquet("in/data/validation-00000-of-00001.parquet", [1], start=13)
    write_parquet("in/data/extra-00000-of-00001.parquet", [0], start=14)
    write_parquet("in/data/test-00000-of-00001.parquet", [-1, -1], start=20)
    write("in/assets/banner.png", dot())
    expected = {number: f"train {NAMES[number % 2]}" for number in range(12)}
    assert read("in/data/train-*") == expected
    assert read("in") == expected | {13: "validation ant", 14: "extra zebra"}
    assert "left out test, which has no labels" in evenstep("build", source="in", output_directory="out").err
    assert Path("out/labels.txt").read_text().split() == NAMES
    [held_out] = read_examples(Path("out"), "validation")
    assert held_out["image/id"] == b"data/validation-00000-of-00001.parquet/1/same.png"
    assert held_out["image/class/label"] == 1 and read_picture(held_out["image/encoded"]).rgb.getpixel((0, 0))[0] == 13


def test_a_files_split_comes_from_its_name_or_as_a_numbered_shard_from_its_folder():
    for name in ("dev/pets.parquet", "dev/train-0.parquet", "test/0000.parquet"):
        write_parquet(name, [0])
    assert [read(name)[0] for name in ("dev/pets.parquet", "dev/train-0.parquet", "test/0000.parquet")] == [
        *("zebra", "train zebra", "test zebra")
    ]
    with pytest.raises(UserError, match=r"these are not(.|\n)*pets.parquet"):
        read("dev")


def test_parquet_with_several_labels_plain_bytes_or_paths():
    feature = {"_type": "Sequence", "feature": {"names": ["crane", "crane"], "_type": "ClassLabel"}}
    write_parquet("a.parquet", [[0, 1], [1, 0]], feature=feature, split=["train", "test"])
    assert read("a.parquet") == {0: "train crane (0)+crane (1)", 1: "test crane (1)+crane (0)"}
    pq.write_table(pa.table({"jpg": [dot(3)], "mask": [dot(4)], "breed": ["pug"]}), "b.parquet")
    assert read("b.parquet", path_column="jpg") == {3: "pug"}
    with pytest.raises(UserError, match="--path_column=jpg or --path_column=mask"):
        read("b.parquet")
    write("in/5.png", dot(5))
    pq.write_table(pa.table({"file_name": ["5.png"], "label": [7]}), "in/metadata.parquet")
    assert read("in") == {5: "7"}


def test_faults_of_parquet_files_are_named():
    write_parquet("small/train-0.parquet", [0, None])
    write_parquet("large/train-0.parquet", [3])
    pq.write_table(pa.table({"image": [dot(), None], "label": [0, 1]}), "holes")
    write("cut", Path("holes").read_bytes()[:-9])
    write("pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    for source, words in {
        ".": "--source='large/*.parquet'",
        "small": "row 2 has no label",
        "large": "names only 3 classes",
        "holes": "holes, row 2: empty",
        "cut": "cannot be read as Parquet",
        "pointer": "git lfs pull",
    }.items():
        assert words in user_error("build", source=source, output_directory="out")


@pytest.mark.parametrize(("suffix", "pack"), [("tar", bytes), ("tar.gz", gzip.compress)])
def test_webdataset_shards_in_split_folders(suffix, pack):
    write(f"train/0.{suffix}", pack(tar_bytes(samples(range(9)) | {"s/._0.png": b"x"})))
    write(f"test/0.{suffix}", pack(tar_bytes(dict(sorted(samples([9, 10]).items(), key=lambda each: each[0][-3:])))))
    assert read() == {number: f"{'train' if number < 9 else 'test'} {number % 2}" for number in range(11)}


def test_img2datasets_labels_lie_in_json_files_packed_or_not():
    files = {"0.jpg": dot(1), "0.json": b'{"key": "0", "label": "cat", "url": "u"}', "0.txt": b"A caption"}
    for name, content in files.items():
        write(f"files/00000/{name}", content)
    write("tars/00000.tar", tar_bytes(files))
    for folder in ("files", "tars"):
        write(f"{folder}/00000_stats.json", b"{}")
        pq.write_table(pa.table({"key": ["0"]}), f"{folder}/00000.parquet")
        assert read(folder) == {1: "cat"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (tar_bytes(samples(range(3)))[:2048], "cut short"),
        (tar_bytes(samples(range(3)))[:2600], "damaged tar"),
        (gzip.compress(tar_bytes(samples(range(3))))[:-8] + bytes(8), "damaged tar"),
        (tar_bytes({"cat/0.png": dot()}), "unpack it"),
        (tar_bytes(samples([0]) | {"1.png": dot()}), "sample 2 has no label"),
        (tar_bytes(samples([0]) | {"1.cls": b"1"}), r"sample 2 \(1\) has 0 images"),
        (tar_bytes(samples([0]) | {"./s/0.json": b"{"}), "json file that cannot be read"),
        (tar_bytes(samples([0]) | {"./s/0.mask.png": dot()}), "--path_column=png or --path_column=mask.png"),
    ],
    ids=["cut between", "cut within", "checksum", "class folders", "no label", "no image", "bad JSON", "two images"],
)
def test_faults_of_tar_files_are_named(content, words):
    write("0.tar", content)
    with pytest.raises(UserError, match=words):
        read("0.tar")


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
def test_records_with_text_labels(compression):
    records = [example(data=dot(n), label=NAMES[n % 2].encode(), format=b"png", height=2, width=2) for n in range(4)]
    write_shard("tf.records", records, compression)
    assert read("tf.records") == {number: NAMES[number % 2] for number in range(4)}


@pytest.mark.parametrize("depth", [1, 3])
def test_records_with_raw_pixels(depth):
    pixels = np.arange(6 * depth, dtype=np.uint8).reshape(2, 3, depth)
    write_shard("raw", [example(image_raw=pixels.tobytes(), height=2, width=3, depth=depth, label=4)])
    [image] = read_source(BuildSettings(source="raw")).images
    assert image.class_name == "4"
    np.testing.assert_array_equal(read_picture(image.origin).rgb, np.broadcast_to(pixels, (2, 3, 3)))


def test_records_keep_the_names_beside_them_and_a_damaged_one_is_named(records):
    source = read_source(BuildSettings(source=f"{records}/*"))
    assert all(f"/{image.class_name}/" in image.name and image.name.startswith(image.split) for image in source.images)
    assert len(source.images) == 54
    write("cut", (records / "train-00000-of-00003").read_bytes()[:-3])
    write_shard("floats", [example(image=bytes(16), height=2, width=2, label=0)])
    for name, words in {"cut": "is cut short at record 13", "floats": "one byte a value"}.items():
        with pytest.raises(UserError, match=words):
            read(name)
