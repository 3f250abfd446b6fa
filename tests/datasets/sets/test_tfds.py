"""TFDS's own builders on stand-ins for their downloads. Nothing here reaches the network."""

import json
import shlex
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.image_classification import mnist

from evenstep import flags
from evenstep.classes.matching import wordnet_ids
from evenstep.datasets.pipeline.reader import RecordReader
from evenstep.datasets.records.indexer import Indexer
from evenstep.datasets.sets.opening import open_run_data
from evenstep.planning.plan import given_flags
from tests.harness import (
    arguments,
    assert_identical_runs,
    config,
    dry_run,
    evenstep,
    metrics,
    quick_run,
    user_error,
)
from tests.samples import encoded, idx_bytes, tar_bytes

VALIDATION_TAR = "ILSVRC2012_img_val.tar"
REAL_LABELS = [[1, 2], [], [3], [4, 5, 6], [7], [], [8], [9], [10], [11]]


@pytest.fixture(scope="module", autouse=True)
def offline(tmp_path_factory):
    real = tmp_path_factory.mktemp("real") / "real.json"
    real.write_text(json.dumps(REAL_LABELS))
    random = np.random.default_rng(0)
    for split, count in (("train", 10), ("t10k", 2)):
        (real.parent / f"{split}-images").write_bytes(idx_bytes(random.integers(0, 256, (count, 28, 28))))
        (real.parent / f"{split}-labels").write_bytes(idx_bytes(random.permutation(10)[:count]))

    def fetch(_, urls):
        if isinstance(urls, str) and urls.endswith("real.json"):
            return real
        if "/mnist/" not in str(urls):
            raise ConnectionError("no network")
        return {key: real.parent / url.rpartition("/")[2].partition("-idx")[0] for key, url in urls.items()}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gcs_utils, "_is_gcs_disabled", True)
        for method in ("download", "download_and_extract"):
            patch.setattr(tfds.download.DownloadManager, method, fetch)
        patch.setattr(mnist, "_TRAIN_EXAMPLES", 10)
        patch.setattr(mnist, "_TEST_EXAMPLES", 2)
        patch.setenv("HOME", str(real.parent))
        patch.delenv("TFDS_DATA_DIR", raising=False)
        yield


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "mine.flags"
    path.write_text(
        "--dataset=imagenet2012\n--train_split=train[:90%]\n--extra_validation=minival=imagenet2012:train[90%:]\n"
        "--extra_validation=real=imagenet2012_real:validation\n--extra_validation=digits=mnist:3.*.*:test\n"
    )
    return path


@pytest.fixture(scope="module")
def manual_dir(tmp_path_factory):
    """ImageNet's three archives, with 100, 10 and 3 tiny images. The first holds an archive for each class."""
    folder, random = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)

    def images(stem, count):
        pixels = random.integers(0, 256, (count, 12, 16, 3), np.uint8)
        return tar_bytes({f"{stem}_{n:08}.JPEG": encoded(each, "JPEG") for n, each in enumerate(pixels, start=1)})

    by_class = {f"{name}.tar": images(name, 10) for name in wordnet_ids()[:10]}
    (folder / "ILSVRC2012_img_train.tar").write_bytes(tar_bytes(by_class))
    (folder / VALIDATION_TAR).write_bytes(images("ILSVRC2012_val", 10))
    (folder / "ILSVRC2012_img_test.tar").write_bytes(images("ILSVRC2012_test", 3))
    return folder


@pytest.fixture(scope="module")
def data_dir(offline, recipe, manual_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds")
    result = evenstep("prepare", recipe=recipe, data_dir=folder, manual_dir=manual_dir)
    assert [line.split(":")[0] for line in result.out.splitlines()] == ["imagenet2012", "imagenet2012_real", "mnist"]
    return folder


@pytest.fixture
def model(mlp):
    return mlp | {"train_file_pattern": None}


def opened(**options):
    return open_run_data(given_flags(flags.parse("prepare", arguments(**options)), None), Indexer())


def file_names(records):
    serialized = RecordReader(records).read(tf.range(len(records), dtype=tf.int64)).numpy()
    return sorted(
        tf.train.Example.FromString(each).features.feature["file_name"].bytes_list.value[0] for each in serialized
    )


@pytest.mark.parametrize("split", ["train", "train[:99%]", "train[-7:]+validation[2:5]", "train[10:30] + train[20:40]"])
def test_slices_hold_the_examples_that_tfds_gives(data_dir, split):
    expected = tfds.load("imagenet2012", split=split, data_dir=data_dir, download=False)
    data = opened(dataset="imagenet2012", train_split=split, data_dir=data_dir)
    assert file_names(data.train) == sorted(example["file_name"].numpy() for example in expected)


@pytest.mark.slow
def test_a_recipe_trains_with_class_names_and_all_its_sets_and_resumes(data_dir, recipe, model, tmp_path):
    quick_run(logdir=tmp_path / "whole", recipe=recipe, data_dir=data_dir, **model)
    row = metrics(tmp_path / "whole")[-1]
    assert [row[f"validation/{name}examples"] for name in ("", "minival/", "real/", "digits/")] == [10, 10, 8, 2]
    stored = config(tmp_path / "whole")
    assert (stored["training_examples"], stored["num_classes"], stored["class_names"][0]) == (90, 1000, "n01440764")

    quick_run(logdir=tmp_path / "parts", recipe=recipe, data_dir=data_dir, stop_at=3, **model)
    assert "training data differs" in user_error(logdir=tmp_path / "parts", train_split="train[10%:]")
    quick_run(logdir=tmp_path / "parts")
    assert_identical_runs(tmp_path / "parts", tmp_path / "whole")
    assert list(opened(recipe=recipe, data_dir=data_dir, extra_validation="none").validations) == [""]


@pytest.mark.parametrize("command", ["train", "check", "prepare"])
def test_the_flag_beats_the_variable_which_beats_the_default(command, tmp_path, monkeypatch):
    options = {"dataset": "imagenet2012", "logdir": tmp_path / "run"}
    monkeypatch.setenv("HOME", str(tmp_path))
    assert f"{tmp_path}/tensorflow_datasets" in user_error(command, **options)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "variable"))
    assert f"{tmp_path}/variable" in user_error(command, **options)
    assert f"{tmp_path}/flag" in user_error(command, data_dir=tmp_path / "flag", **options)


def test_a_moved_run_finds_the_data_by_the_variable(data_dir, model, tmp_path, monkeypatch):
    shutil.copytree(data_dir / "mnist", tmp_path / "old/mnist")
    result = dry_run(logdir=tmp_path / "run", dataset="mnist", data_dir=tmp_path / "old", stop_at=1, **model)
    assert "mnist has train (10), test (2)" in result.err
    monkeypatch.setenv("TFDS_DATA_DIR", str((tmp_path / "old").rename(tmp_path / "new")))
    assert "Finished" in dry_run(logdir=tmp_path / "run").out


def test_everything_missing_is_listed_at_once_with_a_command_that_mends_it(data_dir, tmp_path):
    shutil.copytree(data_dir / "imagenet2012", tmp_path / "my data/imagenet2012")
    extras = ("a=mnist:test", "b=imagenet2012:train[5:5]", "c=cifar_10:test", "d=nowhere-*", "e=imagenet2012:train[x]")
    message = user_error(
        *(f"--extra_validation={each}" for each in extras),
        **{"dataset": "imagenet2012", "train_split": "trian[:9]", "validation_split": "minival"},
        **{"data_dir": tmp_path / "my data", "logdir": tmp_path / "run"},
    )
    lines = message.splitlines()[1:]
    expected = ["Did you mean train?", "no split `minival`", "mnist is not prepared", "--extra_validation=b"]
    for line, words in zip(lines, [*expected, "Did you mean cifar10?", "no file matches", "no slice"], strict=True):
        assert words in line
    assert "train (100), validation (10), test (" in lines[1]
    assert "train (10)" in evenstep(*shlex.split(lines[2].partition("Run: evenstep ")[2])).out


def test_prepare_says_which_files_to_put_where_and_does_what_it_can(recipe, manual_dir, tmp_path):
    (tmp_path / "manual").mkdir()
    shutil.copy(manual_dir / VALIDATION_TAR, tmp_path / "manual")
    message = user_error("prepare", recipe=recipe, data_dir=tmp_path, manual_dir=tmp_path / "manual")
    assert f"imagenet2012 needs ILSVRC2012_img_train.tar in {tmp_path}/manual" in message
    assert (tmp_path / "mnist").is_dir() and not (tmp_path / "imagenet2012").exists()
    message = user_error("prepare", dataset="imagenet2012", data_dir=tmp_path)
    assert f"ILSVRC2012_img_train.tar and ILSVRC2012_img_val.tar in {tmp_path}/downloads/manual" in message
    assert "no network" in user_error("prepare", dataset="cifar10", data_dir=tmp_path)
    assert "train (" not in evenstep("prepare", dataset="imagenet2012_real", data_dir=tmp_path).out


@pytest.mark.skipif(sys.platform != "linux", reason="array_record has wheels only for Linux")
def test_an_array_record_build_is_the_same_data(data_dir, tmp_path):
    tfds.builder("mnist", data_dir=tmp_path, file_format="array_record").download_and_prepare()
    theirs, usual = (opened(dataset="mnist", train_split="train[3:]", data_dir=each) for each in (tmp_path, data_dir))
    assert "array_record" in theirs.train.parts[0].path and not theirs.damage
    assert theirs.train.labels.tolist() == usual.train.labels.tolist() and len(theirs.train) == 7
    assert "No faults" in evenstep("check", dataset="mnist", data_dir=tmp_path).out
    [shard] = tmp_path.rglob("mnist-train.array_record*")
    shard.write_bytes(shard.read_bytes()[:300])
    assert "damaged ArrayRecord data" in user_error("check", dataset="mnist", data_dir=tmp_path)


def test_a_build_that_cannot_be_read_is_explained(data_dir, tmp_path):
    shutil.copytree(data_dir / "mnist", tmp_path / "mnist")
    [shard], [info] = tmp_path.rglob("mnist-train.*"), tmp_path.rglob("dataset_info.json")
    shutil.copy(next(tmp_path.rglob("mnist-test.*")), shard)
    assert "holds 2 records, not 10" in user_error(logdir=tmp_path / "run", dataset="mnist", data_dir=tmp_path)
    info.write_text(info.read_text().replace('"tfrecord"', '"parquet"'))
    assert "prepared as parquet" in user_error("check", dataset="mnist", data_dir=tmp_path)
    info.write_text("{")
    assert "cannot be read" in user_error("check", dataset="mnist", data_dir=tmp_path)


def test_adding_record_files_to_validate_on_leaves_the_training_labels_alone(data_dir, records, tmp_path):
    records = shutil.copytree(records, tmp_path / "unnamed", ignore=shutil.ignore_patterns("labels.txt"))
    flags = {"dataset": "mnist", "data_dir": data_dir, "label_offset": 1}
    alone, beside = opened(**flags), opened(validation_file_pattern=records / "validation-*", **flags)
    assert alone.train.labels.tolist() == beside.train.labels.tolist() and beside.validations[""].labels.min() == 0
