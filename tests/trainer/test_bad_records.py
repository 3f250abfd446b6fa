"""--max_bad_records."""

import json
import os

import numpy as np
import pytest
import tensorflow as tf

from evenstep.datasets.pipeline.feeds import TrainingFeed
from evenstep.datasets.pipeline.order import Order
from evenstep.datasets.preprocessing.chain import Preprocessing
from evenstep.datasets.records import schema
from tests.harness import (
    assert_close,
    assert_identical_runs,
    checkpoint,
    evenstep,
    metrics,
    opened,
    quick_run,
    user_error,
)
from tests.samples import CUT_SHORT, dot, example, numbered_record, shard_with, write_shard


def flip_a_bit(path, records, position):
    """As a failing disk would: the size and the time stay."""
    status, content = os.stat(path), bytearray(path.read_bytes())
    content[records.offsets[position] + 40] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("block", [1, 4])
def test_masking_shifts_nothing(tmp_path, block):
    def batch(records, masks):
        feed = TrainingFeed(records, Preprocessing("decode|resize(2)", "flag", 2), Order(20, 60, block, 0), masks)
        return next(feed.batches(0, tf.distribute.InputContext()).as_numpy_iterator())

    clean = batch(opened(write_shard(tmp_path / "clean", map(numbered_record, range(20)))), masks=False)
    bad = {3: example(image__encoded=CUT_SHORT, image__class__label=3), 8: b"no example"}
    records = opened(write_shard(tmp_path / "bad", [bad.get(n, numbered_record(n)) for n in range(20)]))
    flip_a_bit(tmp_path / "bad", records, 13)
    masked = batch(records, masks=True)
    valid = ~np.isin(clean["labels"], [3, 8, 13])
    assert masked["mask"].tolist() == valid.tolist()
    assert masked["bad_records"][:, 0].tolist() == np.where(valid, -1, clean["labels"]).tolist()
    assert all(np.array_equal(masked[key][valid], clean[key][valid]) for key in clean)


@pytest.mark.slow
def test_bad_records_are_counted_once_logged_and_resumed_exactly(mlp, tmp_path):
    shard = shard_with(tmp_path / "shard", bad := {4: CUT_SHORT, 9: b"text", 17: CUT_SHORT})
    flags = mlp | {
        "train_file_pattern": shard,
        "validation_file_pattern": shard_with(tmp_path / "held-out", bad, shade=5),
        "max_bad_records": 6,
        "num_devices": 2,
    }
    result = quick_run(logdir=tmp_path / "whole", **flags)
    assert result.err.count("masking a bad record") == 4 and f"{shard}, record 17 (id 'photo17')" in result.err
    rows = metrics(tmp_path / "whole")
    assert rows[-1]["validation/examples"] == 17
    assert rows[-1]["bad_records"] == 4  # The report comes before the validation, which meets two more.

    quick_run(logdir=tmp_path / "parts", stop_at=4, **flags)
    for path in tmp_path.glob("parts/*/ckpt-4.*"):
        path.unlink()
    quick_run(logdir=tmp_path / "parts", num_devices=2)
    assert_identical_runs(tmp_path / "parts", tmp_path / "whole")
    logs = [(tmp_path / name / "bad_records.jsonl").read_text() for name in ("parts", "whole")]
    assert logs[0] == logs[1]
    assert [json.loads(line)["step"] for line in logs[0].splitlines()] == [0, 0, 1, 2, 6, 6]


@pytest.mark.slow
def test_a_masked_record_teaches_nothing(mlp, tmp_path):
    """A batch is the whole set, so 19 valid examples of 20 at a learning rate of 0.20 equal 19 of 19 at 0.19."""
    valid = [example(image=dot(10 * n), label=n % 3) for n in range(19)]
    for size, records in ((20, [*valid, example(image=CUT_SHORT, label=1)]), (19, valid)):
        options = {"train_file_pattern": write_shard(tmp_path / f"shard{size}", records), "max_bad_records": 1}
        quick_run(
            logdir=tmp_path / str(size), initial_lr=size / 100, **mlp | options | {"batch_size": size, "max_iters": 1}
        )
    assert_close(checkpoint(tmp_path / "20", 1), checkpoint(tmp_path / "19", 1), 1e-6)
    assert metrics(tmp_path / "20")[0]["loss/crossentropy"] == pytest.approx(metrics(tmp_path / "19")[0]["loss/total"])


@pytest.mark.slow
def test_one_bad_record_too_many_stops_the_run(mlp, tmp_path):
    flags = mlp | {"logdir": tmp_path / "run", "max_bad_records": 1}
    known = user_error(**flags | {"train_file_pattern": shard_with(tmp_path / "a", {2: b"", 5: b"text"})})
    assert "--max_bad_records=2" in known and "record 5 (id 'photo5')" in known and not (tmp_path / "run").exists()
    flags["train_file_pattern"] = shard_with(tmp_path / "b", {2: CUT_SHORT, 5: CUT_SHORT})
    met = quick_run(status=1, **flags).err
    assert "2 bad records, more than --max_bad_records=1" in met
    assert "Finished" in quick_run(logdir=tmp_path / "run", max_bad_records=2).out


def test_a_record_that_rots_after_indexing_is_named(mlp, tmp_path):
    flip_a_bit(tmp_path / "shard", opened(shard_with(tmp_path / "shard", {})), 11)
    flags = mlp | {"train_file_pattern": tmp_path / "shard"}
    assert "shard, record 11 (id 'photo11') is corrupt" in user_error(logdir=tmp_path / "run", **flags)
    assert "shard, record 11 (id 'photo11') is corrupt" in evenstep("check", status=1, **flags).out


@pytest.mark.parametrize("flag", ["train_file_pattern", "validation_file_pattern"])
def test_an_undecodable_record_is_named(mlp, tmp_path, flag):
    broken = schema.serialize(schema.EncodedImage(dot()[:-30], "PNG", 1, 1), b"x", 0)
    shard = write_shard(tmp_path / "shard", [*(numbered_record(n, n % 3) for n in range(20)), broken])
    message = user_error(logdir=tmp_path / "run", **mlp | {flag: shard, "save_interval": 99})
    assert f"{shard}, record 20 (id 'x') cannot be read as an image" in message
    assert (tmp_path / "run/delf_tf2-ckpt/ckpt-6.index").exists() == (flag == "validation_file_pattern")
