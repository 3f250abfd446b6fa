import collections
import gzip
import io
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from evenstep.datasets.sets.builtin import FASHION_MNIST_FOLDER
from evenstep.datasets.sources.idx import read_idx
from tests.harness import SHARED_DATA, evenstep, needs, needs_shared_data, snapshot, user_error
from tests.samples import idx_bytes, read_examples, write_photos

LABEL = "image/class/label"


def labels_by_folder(folder, split):
    return {example["image/id"].decode().split("/")[0]: example[LABEL] for example in read_examples(folder, split)}


def test_records_have_delfs_schema_and_untouched_jpegs(photos, records):
    assert (records / "labels.txt").read_text() == "blue\ngreen\nred\n"
    assert sorted(path.name for path in records.glob("train*")) == [f"train-0000{n}-of-00003" for n in range(3)]
    for example in read_examples(records, "train"):
        path = photos / example.pop("image/id").decode()
        width, height = Image.open(path).size
        assert example == {
            **{"image/encoded": path.read_bytes(), "image/format": b"JPEG", "image/colorspace": b"RGB"},
            **{"image/height": height, "image/width": width, "image/channels": 3},
            LABEL: ["blue", "green", "red"].index(path.parent.name),
        }


def test_the_split_is_within_each_class_and_shuffled(records):
    train, validation = read_examples(records, "train"), read_examples(records, "validation")
    assert collections.Counter(example[LABEL] for example in validation) == {0: 4, 1: 4, 2: 5}
    assert len({example["image/id"] for example in train + validation}) == len(train + validation) == 54
    assert np.count_nonzero(np.diff([example[LABEL] for example in train])) > 15


def test_small_classes_keep_training_data_and_no_shard_is_empty(tmp_path):
    source = write_photos(tmp_path / "in", {"one": 1, "two": 2})
    evenstep("build", "--generate_train_validation_splits", source=source, output_directory=tmp_path, num_shards=9)
    assert labels_by_folder(tmp_path, "train") == {"one": 0, "two": 1}
    assert [path.name for path in tmp_path.glob("validation-*")] == ["validation-00000-of-00001"]


def test_building_again_gives_the_same_bytes(photos, records, tmp_path):
    evenstep(
        "build", source=photos, output_directory=tmp_path, validation_split_size=0.25, split_by="random", num_shards=3
    )
    for shard in records.glob("*-of-*"):
        assert (tmp_path / shard.name).read_bytes() == shard.read_bytes()


def test_a_second_split_keeps_the_class_numbers(records, tmp_path):
    output = shutil.copytree(records, tmp_path / "out")
    source = write_photos(tmp_path / "in", {"amber": 1, "red": 1})
    assert "amber" in evenstep("build", source=source, output_directory=output, split="test").err
    assert labels_by_folder(output, "test") == {"red": 2, "amber": 3}
    assert (output / "labels.txt").read_text() == "blue\ngreen\nred\namber\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_given_labels_read_alike_however_they_were_saved(tmp_path, encoding):
    source = write_photos(tmp_path / "in", {"cafe\u0301": 1, "tea": 1})
    (tmp_path / "names.txt").write_bytes("tea \r\nmilk\r\ncaf\u00e9\r\n\r\n".encode(encoding))
    evenstep("build", source=source, output_directory=tmp_path / "out", labels=tmp_path / "names.txt")
    assert labels_by_folder(tmp_path / "out", "train") == {"tea": 0, "cafe\u0301": 2}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"blue\n\ngreen\nred", "line 2"),
        (b"blue\nred", "green"),
        (b"red\nblue\nred", "lines 1 and 3"),
        (b"\x81", "UTF-8"),
    ],
)
def test_ambiguous_labels_are_refused(photos, tmp_path, content, words):
    (tmp_path / "names.txt").write_bytes(content)
    assert words in user_error("build", source=photos, output_directory=tmp_path / "out", labels=tmp_path / "names.txt")


def test_a_failure_names_every_bad_file_and_leaves_nothing(records, tmp_path):
    source = write_photos(tmp_path / "in", {"red": 3, "new": 1})
    (source / "red/1.jpg").write_bytes((source / "red/1.jpg").read_bytes()[:700])
    (source / "new/page.jpg").write_text("<html>")
    message = user_error("build", source=source, output_directory=tmp_path / "out")
    assert str(source / "red/1.jpg") in message and str(source / "new/page.jpg") in message
    assert not (tmp_path / "out").exists()

    before = snapshot(existing := shutil.copytree(records, tmp_path / "existing"))
    user_error("build", "--overwrite", source=source, output_directory=existing)
    assert snapshot(existing) == before


def test_shards_are_replaced_only_on_request(photos, records, tmp_path):
    output = shutil.copytree(records, tmp_path / "out")
    assert "--overwrite" in user_error("build", source=photos, output_directory=output)
    evenstep(
        "build", "--overwrite", source=photos, output_directory=output, validation_split_size=0.5, split_by="random"
    )
    assert sorted(path.name for path in output.glob("*-of-*")) == ["train-00000-of-00001", "validation-00000-of-00001"]


def test_system_files_are_skipped_and_subfolders_included(tmp_path):
    source = write_photos(tmp_path / "in", {"a": 1, "a/deeper": 1, "__MACOSX": 1})
    for name in (".DS_Store", "Thumbs.db", "._0.jpg", "notes.txt"):
        (source / "a" / name).write_text("x")
    assert "notes.txt" in evenstep("build", source=source, output_directory=tmp_path / "out").err
    assert {example["image/id"] for example in read_examples(tmp_path / "out", "train")} == {
        b"a/0.jpg",
        b"a/deeper/0.jpg",
    }


def test_sources_of_the_wrong_kind_are_explained(photos, tmp_path):
    assert "does not exist" in user_error("build", source=tmp_path / "nowhere", output_directory=tmp_path / "out")
    assert "no class folders" in user_error("build", source=photos / "red", output_directory=tmp_path / "out")
    assert "not a text file" in user_error("build", source=photos / "red/0.jpg", output_directory=tmp_path / "out")
    assert "Cannot write" in user_error("build", source=photos, output_directory=photos / "red/0.jpg/out")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_keeps_pixels_and_class_numbers(tmp_path, pack):
    pixels, labels = np.random.default_rng(0).integers(0, 256, (4, 5, 6)), np.array([11, 2, 0, 2])
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(pack(idx_bytes(pixels)))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(pack(idx_bytes(labels)))
    evenstep("build", source=tmp_path / "train-images-idx3-ubyte.gz", output_directory=tmp_path / "out")
    examples = sorted(read_examples(tmp_path / "out", "train"), key=lambda example: example["image/id"])
    assert [example[LABEL] for example in examples] == labels.tolist()
    np.testing.assert_array_equal([tf.io.decode_png(each["image/encoded"], 1)[..., 0] for each in examples], pixels)
    assert (tmp_path / "out/labels.txt").read_text().split() == [str(number) for number in range(12)]


def test_faulty_idx_files_are_explained(tmp_path):
    images, labels = tmp_path / "a-images", tmp_path / "a-labels"
    build = {"source": images, "output_directory": tmp_path / "out"}
    images.write_bytes(idx_bytes(np.zeros((3, 2, 2))))
    assert "no labels file beside" in user_error("build", **build)
    labels.write_bytes(idx_bytes(np.zeros(2)))
    assert "3 images" in user_error("build", **build)
    assert "not images" in user_error("build", **build | {"source": labels})
    images.write_bytes(images.read_bytes()[:-1])
    assert "should hold 12 values but holds 11" in user_error("build", **build)


@needs(FASHION_MNIST_FOLDER, "Debian's dataset-fashion-mnist")
def test_fashion_mnist_is_read():
    source = read_idx(f"{FASHION_MNIST_FOLDER}/t10k-images-idx3-ubyte.gz")
    assert collections.Counter(image.class_name for image in source.images) == {str(n): 1000 for n in range(10)}


@needs_shared_data
def test_real_photos_are_built(tmp_path):
    result = evenstep(
        "build", source=SHARED_DATA / "flowers", output_directory=tmp_path, validation_split_size=0.1, split_by="random"
    )
    assert "90 images" in result.out and "10 images" in result.out and "5 classes" in result.out


def ids_in(folder, split):
    return {example["image/id"].decode() for example in read_examples(folder, split)}


@pytest.mark.parametrize("seed", range(3))
def test_copies_never_land_on_both_sides(tmp_path, seed):
    source = write_photos(tmp_path / "in", {"a": 8, "b": 8})
    for number in range(6):
        shutil.copy(source / f"a/{number}.jpg", source / f"{'ab'[number % 2]}/copy{number}.jpg")
        Image.open(source / f"b/{number}.jpg").save(source / f"b/same{number}.png")
    result = evenstep(
        "build",
        source=source,
        output_directory=tmp_path / "out",
        validation_split_size=0.4,
        split_by="random",
        seed=seed,
    )
    held_out, kept = ids_in(tmp_path / "out", "validation"), ids_in(tmp_path / "out", "train")
    assert len(held_out) >= 8 and len(held_out | kept) == 28 and "3 images are in different classes" in result.err
    for number in range(6):
        assert (f"a/{number}.jpg" in held_out) == (f"{'ab'[number % 2]}/copy{number}.jpg" in held_out)
        assert (f"b/{number}.jpg" in held_out) == (f"b/same{number}.png" in held_out)


def test_unreadable_images_can_be_allowed_and_leave_no_shard_empty(tmp_path):
    source = write_photos(tmp_path / "in", {"a": 3})
    (source / "a/1.jpg").write_bytes(b"")
    (source / "a/link.jpg").symlink_to("nowhere")
    result = evenstep("build", "--allow_unreadable", source=source, output_directory=tmp_path / "out", num_shards=4)
    assert f"{source}/a/1.jpg: empty" in result.err and "link.jpg" in result.err
    assert ids_in(tmp_path / "out", "train") == {"a/0.jpg", "a/2.jpg"}
    assert len(list(tmp_path.glob("out/train-*"))) == 2


def test_the_longest_side_is_capped_and_smaller_images_stay_untouched(photos, tmp_path):
    evenstep("build", source=photos, output_directory=tmp_path, max_side=45)
    for example in read_examples(tmp_path, "train"):
        path = photos / example["image/id"].decode()
        original, built = np.array(Image.open(path).size), Image.open(io.BytesIO(example["image/encoded"])).size
        assert built == (example["image/width"], example["image/height"])
        np.testing.assert_allclose(built, original * min(1, 45 / original.max()), atol=0.5)
        assert (example["image/encoded"] == path.read_bytes()) == (original.max() <= 45)


def test_folders_named_by_number_keep_their_numbers(tmp_path):
    source = write_photos(tmp_path / "in", dict.fromkeys(map(str, range(12)), 1))
    evenstep("build", source=source, output_directory=tmp_path / "out")
    assert labels_by_folder(tmp_path / "out", "train") == {str(number): number for number in range(12)}


def test_numbered_folders_added_to_named_classes_are_new_classes(records, tmp_path):
    output = shutil.copytree(records, tmp_path / "out")
    evenstep("build", source=write_photos(tmp_path / "in", {"1": 1}), output_directory=output, split="more")
    assert labels_by_folder(output, "more") == {"1": 3}
