"""Training on records that `build` did not write."""

import dataclasses

import pytest
import tensorflow as tf

from evenstep.base.errors import UserError
from evenstep.datasets.pipeline.reader import RecordReader
from evenstep.datasets.records import shard_index
from evenstep.datasets.records.class_names import class_names_beside
from evenstep.trainer.logdir.resume_rules import refuse_other_data
from tests.harness import (
    SHARED_DATA,
    assert_identical_runs,
    config,
    evenstep,
    metrics,
    needs_shared_data,
    opened,
    planned,
    quick_run,
    user_error,
)
from tests.samples import dot, example, write_shard


def shard_of(path, labels, compression=None):
    records = [example(image=dot(30 * number % 256), label=label) for number, label in enumerate(labels)]
    return write_shard(path, records, compression)


@pytest.mark.slow
def test_compression_is_told_by_content_and_gives_the_same_run(mlp, tmp_path):
    for name, compression in (("plain.gz", None), ("gzip.tfrecord", "GZIP"), ("zlib", "ZLIB")):
        shard_of(tmp_path / name, [0, 1, 2] * 5, compression)
    quick_run(logdir=tmp_path / "plain", **mlp | {"train_file_pattern": tmp_path / "plain.gz"})
    quick_run(logdir=tmp_path / "mixed", stop_at=3, **mlp | {"train_file_pattern": tmp_path / "gzip.tfrecord"})
    quick_run(logdir=tmp_path / "mixed", train_file_pattern=tmp_path / "zlib")
    assert_identical_runs(tmp_path / "mixed", tmp_path / "plain")


def test_shards_with_different_usual_keys_mix(tmp_path):
    write_shard(tmp_path / "a", [example(image=dot(1), label=1)])
    write_shard(tmp_path / "b", [example(image__encoded=dot(2), image__class__label=2, image=7)])
    reader, numbers = RecordReader(opened(tmp_path / "*")), tf.range(2, dtype=tf.int64)
    parsed = [reader.parse(record, number) for record, number in zip(reader.read(numbers), numbers, strict=True)]
    assert {int(label): image.numpy() for image, label in parsed} == {1: dot(1), 2: dot(2)}


def test_unusual_keys_are_listed_and_can_be_named(mlp, tmp_path):
    for name in "abc":
        write_shard(tmp_path / f"part-{name}", [example(photo=dot(n), kind=n % 2, size=n) for n in range(4)])
    flags = mlp | {"logdir": tmp_path / "run", "train_file_pattern": tmp_path / "part-*", "max_iters": 1}
    message = user_error(**flags)
    assert "kind, photo, size" in message and "--image_key" in message and "like 2 other shards" in message
    assert "--label_key" in user_error(image_key="photo", **flags)
    assert "Did you mean kind?" in user_error(image_key="photo", label_key="kinds", **flags)
    assert "2 classes" in quick_run(image_key="photo", label_key="kind", **flags).err
    assert "--label_key: kind in the run, size now" in user_error(logdir=tmp_path / "run", label_key="size")


@pytest.mark.slow
def test_labels_from_one_name_the_offset_which_then_gives_the_same_run(mlp, tmp_path):
    flags = mlp | {"train_file_pattern": shard_of(tmp_path / "from1", [1, 2, 3] * 3), "num_classes": 3}
    assert "--label_offset=-1" in user_error(logdir=tmp_path / "a", **flags)
    assert "--label_offset=-1" in evenstep("check", train_file_pattern=tmp_path / "from1").err
    assert "label -1 (stored as 1)" in user_error(logdir=tmp_path / "a", label_offset=-2, **flags)
    quick_run(logdir=tmp_path / "a", label_offset=-1, **flags)
    quick_run(logdir=tmp_path / "b", **flags | {"train_file_pattern": shard_of(tmp_path / "from0", [0, 1, 2] * 3)})
    assert_identical_runs(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ([0, 500, 1], "record 1 has the label 500, out of range for the 81 classes"),
        ([0, [], 1], "record 1 has no label"),
        ([0, [1, 2], 1], "record 1 has 2 labels"),
        ([-1, -1], "a set without labels"),
    ],
)
def test_labels_are_never_clamped_or_defaulted(mlp, tmp_path, labels, words):
    flags = mlp | {"train_file_pattern": shard_of(tmp_path / "shard", labels), "num_classes": 81}
    assert words in user_error(logdir=tmp_path / "run", **flags)


def test_a_label_in_numbers_is_preferred_to_one_in_text(tmp_path):
    write_shard(tmp_path / "a", [example(image=dot(n), label=b"kind %d" % n, target=n) for n in (2, 0, 1)])
    assert opened(tmp_path / "a").labels.tolist() == [[2], [0], [1]]


@pytest.mark.parametrize("labels", [[[1, 1], [2, 2, 2], [0]], [[1, 1], [0, 0]], [[1, 1, 1]]])
def test_a_label_that_repeats_is_that_class(tmp_path, labels):
    records = opened(shard_of(tmp_path / "a", labels))
    assert records.labels.tolist() == [each[:1] for each in labels] and not records.bad_records


@pytest.mark.parametrize("labels", [[[0, 1], [1, 0]], [[0, 1, 0]], [[1, 1, 0], [0, 0, 0]], [[0, 0, 0]] * 20])
def test_one_hot_vectors_are_not_taken_for_classes(tmp_path, labels):
    with pytest.raises(UserError, match="holds one-hot vectors in 'label'"):
        opened(shard_of(tmp_path / "a", labels))


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({"image": dot(), "label": b"cat"}, "holds text in 'label'"),
        ({"image_raw": bytes(18), "label": 1, "height": 2, "width": 3, "depth": 3}, "holds raw pixels in 'image_raw'"),
    ],
)
def test_records_that_need_building_get_one_message_with_the_command(tmp_path, features, words):
    for name in "abc":
        write_shard(tmp_path / f"part-{name}", [example(**features)] * 30)
    [message] = user_error("check", train_file_pattern=tmp_path / "part-*").splitlines()
    assert words in message and "like 2 other shards" in message
    assert f"`evenstep build '--source={tmp_path}/part-*' --output_directory=" in message


def test_faults_that_earlier_rules_found_are_looked_at_again(tmp_path, monkeypatch):
    def refuse(*_):
        raise shard_index.BadRecord("repeats its label")

    shard = shard_of(tmp_path / "a", [[1, 1]])
    with monkeypatch.context() as earlier:
        earlier.setattr(shard_index, "_RULES_VERSION", 1)
        earlier.setattr(shard_index, "labels_of", refuse)
        assert opened(shard).bad_records
    assert not opened(shard).bad_records


@pytest.mark.parametrize(
    ("text", "offset", "names"),
    [
        ("1:rose\r\n0:daisy\r\n2: ox:eye\r\n", 0, ["daisy", "rose", "ox:eye"]),
        ("1:daisy\n2:rose", -1, ["daisy", "rose"]),
        ("0:background\n1:rose", -1, None),
        ("0:00\n1:30", 0, None),
        ("0:daisy\n2:rose", 0, None),
        ("0:daisy\nrose", 0, None),
    ],
)
def test_the_numbers_in_tf_slims_class_names_are_dropped(tmp_path, text, offset, names):
    (tmp_path / "labels.txt").write_text(text)
    shard = str(tmp_path / "shard")
    assert class_names_beside([shard], offset)[shard].names == (names or text.splitlines())
    (tmp_path / "record_index").mkdir()
    assert class_names_beside([shard], offset)[shard].names == text.splitlines()


def test_a_run_that_stored_numbered_names_still_resumes(mlp, tmp_path):
    (tmp_path / "labels.txt").write_text("0:daisy\n1:rose\n")
    new = planned(**mlp | {"train_file_pattern": shard_of(tmp_path / "shard", [0, 1])}).config
    assert new.class_names == ["daisy", "rose"]
    refuse_other_data(dataclasses.replace(new, class_names=["0:daisy", "1:rose"]), new)
    with pytest.raises(UserError, match="Class 1 is 'tulip'"):
        refuse_other_data(dataclasses.replace(new, class_names=["0:daisy", "1:tulip"]), new)


def test_sparse_ids_are_pointed_out(tmp_path):
    assert (
        "only 3 of the 90,211 classes"
        in evenstep("check", train_file_pattern=shard_of(tmp_path / "a", [7, 90_210, 55])).err
    )
    assert "looks like an id" in user_error("check", train_file_pattern=shard_of(tmp_path / "b", [7, 123_456_789]))


def test_every_damaged_shard_is_named_at_once(mlp, tmp_path):
    shard_of(tmp_path / "part-cut", [0, 1] * 20)
    (tmp_path / "part-cut").write_bytes((tmp_path / "part-cut").read_bytes()[:-5])
    (tmp_path / "part-text").write_text("path,label\n" * 9)
    message = user_error(
        logdir=tmp_path / "run", max_bad_records=9, **mlp | {"train_file_pattern": tmp_path / "part-*"}
    )
    assert "part-cut is cut short at record 39" in message and "part-text is not a TFRecord file" in message
    (tmp_path / "empty").touch()
    assert "no records" in user_error(logdir=tmp_path / "run", **mlp | {"train_file_pattern": tmp_path / "empty"})


@pytest.mark.slow
def test_named_sets_are_scored_apart_and_any_of_several_labels_is_a_hit(mlp, tmp_path):
    sets = {"zero": [0] * 3, "one": [1] * 3, "pair": [[0, 1], [1, 0], [0, 1], []]}
    extras = [f"--extra_validation={name}={shard_of(tmp_path / name, labels)}" for name, labels in sets.items()]
    assert "validation/pair top-1" in quick_run(*extras, logdir=tmp_path / "run", num_devices=2, **mlp).out
    row = {tag.removeprefix("validation/"): value for tag, value in metrics(tmp_path / "run")[-1].items()}
    assert row["pair/examples"] == 3 and row["pair/top1"] > 0 and "top1" not in row
    assert row["pair/top1"] == pytest.approx(row["zero/top1"] + row["one/top1"])
    assert row["pair/loss"] == pytest.approx((row["zero/loss"] + row["one/loss"]) / 2)


@needs_shared_data
@pytest.mark.parametrize(("pattern", "examples"), [("tfx/*.tfrecord", 128), ("imagenet_schema/train-*", 128)])
def test_real_records_train(mlp, tmp_path, pattern, examples):
    quick_run(
        logdir=tmp_path,
        **mlp
        | {"train_file_pattern": ",".join(map(str, (SHARED_DATA / "wild/records").glob(pattern))), "max_iters": 2},
    )
    assert config(tmp_path)["training_examples"] == examples
