"""--max_bad_records, and `check`."""

import json
import os

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from evenstep.datasets.pipeline.feeds import TrainingFeed
from evenstep.datasets.pipeline.order import Order
from evenstep.datasets.preprocessing.chain import Preprocessing
from tests.harness import assert_close, assert_identical_runs, checkpoint, evenstep, fault, metrics, opened, snapshot
from tests.samples import dot, encoded, example, numbered_record, write_shard

CUT_SHORT = dot()[:-30]  # Its header is sound, so only decoding shows it.


def shard_with(path, bad):
    records = [example(image=bad.get(n, dot(10 * n)), label=n % 3, id=b"photo%d" % n) for n in range(20)]
    return write_shard(path, records)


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
    sound = ~np.isin(clean["labels"], [3, 8, 13])
    assert masked["mask"].tolist() == sound.tolist()
    assert masked["bad_records"][:, 0].tolist() == np.where(sound, -1, clean["labels"]).tolist()
    assert all(np.array_equal(masked[key][sound], clean[key][sound]) for key in clean)


def test_bad_records_are_counted_once_logged_and_resumed_exactly(mlp, tmp_path):
    shard = shard_with(tmp_path / "shard", {4: CUT_SHORT, 9: b"text", 17: CUT_SHORT})
    flags = mlp | {
        "train_file_pattern": shard,
        "validation_file_pattern": shard,
        "max_bad_records": 3,
        "num_devices": 2,
    }
    result = evenstep(logdir=tmp_path / "whole", **flags)
    assert result.err.count("masking a bad record") == 2 and f"{shard}, record 17 (id 'photo17')" in result.err
    rows = metrics(tmp_path / "whole")
    assert rows[-1]["bad_records"] == 3 and rows[-1]["validation/examples"] == 17

    evenstep(logdir=tmp_path / "parts", stop_at=4, **flags)
    for path in tmp_path.glob("parts/*/ckpt-4.*"):
        path.unlink()
    evenstep(logdir=tmp_path / "parts", num_devices=2)
    assert_identical_runs(tmp_path / "parts", tmp_path / "whole")
    logs = [(tmp_path / name / "bad_records.jsonl").read_text() for name in ("parts", "whole")]
    assert logs[0] == logs[1] and [min(1, json.loads(line)["step"]) for line in logs[0].splitlines()] == [0, 1, 1]


def test_a_masked_record_teaches_nothing(mlp, tmp_path):
    """A batch is the whole set here, so 19 sound examples of 20 at a rate of 20 equal 19 of 19 at a rate of 19."""
    sound = [example(image=dot(10 * n), label=n % 3) for n in range(19)]
    for size, records in ((20, [*sound, example(image=CUT_SHORT, label=1)]), (19, sound)):
        options = {"train_file_pattern": write_shard(tmp_path / f"shard{size}", records), "max_bad_records": 1}
        evenstep(
            logdir=tmp_path / str(size), initial_lr=size / 100, **mlp | options | {"batch_size": size, "max_iters": 1}
        )
    assert_close(checkpoint(tmp_path / "20", 1), checkpoint(tmp_path / "19", 1), 1e-6)
    assert metrics(tmp_path / "20")[0]["loss/crossentropy"] == pytest.approx(metrics(tmp_path / "19")[0]["loss/total"])


def test_one_bad_record_too_many_stops_the_run(mlp, tmp_path):
    flags = mlp | {"logdir": tmp_path / "run", "max_bad_records": 1}
    known = fault(**flags | {"train_file_pattern": shard_with(tmp_path / "a", {2: b"", 5: b"text"})})
    assert "--max_bad_records=2" in known and "record 5 (id 'photo5')" in known and not (tmp_path / "run").exists()
    met = fault(**flags | {"train_file_pattern": shard_with(tmp_path / "b", {2: CUT_SHORT, 5: CUT_SHORT})})
    assert "2 bad records, more than --max_bad_records=1" in met
    assert "Finished" in evenstep(logdir=tmp_path / "run", max_bad_records=2).out


def test_a_record_that_rots_after_indexing_is_named(mlp, tmp_path):
    flip_a_bit(tmp_path / "shard", opened(shard_with(tmp_path / "shard", {})), 11)
    flags = mlp | {"train_file_pattern": tmp_path / "shard"}
    assert "shard, record 11 (id 'photo11') is corrupt" in fault(logdir=tmp_path / "run", **flags)
    assert "shard, record 11 (id 'photo11') is corrupt" in evenstep("check", status=1, **flags).out


def test_check_lists_every_fault_and_changes_nothing(tmp_path):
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
    assert "has 6 faults" in result.err and "--max_bad_records=3" in result.err and snapshot(tmp_path) == before


def test_check_passes_sound_data_and_draws_what_the_model_sees(delg_run, tmp_path):
    result = evenstep("check", logdir=delg_run, output=tmp_path / "new/sheet.png")
    assert "Training: 41 records in 3 shards" in result.out and "No faults." in result.out
    sheet = np.asarray(Image.open(tmp_path / "new/sheet.png"))
    tiles = [sheet[6:166, 6 + 166 * column : 166 + 166 * column] for column in range(8)]
    assert len({tile.mean((0, 1)).argmax() for tile in tiles}) > 1 and sheet[168:198].min() < 100
    assert ".png" in fault("check", logdir=delg_run, output=tmp_path / "sheet.pdf")


def test_check_applies_the_preprocessing_strings(records):
    flags = {"train_file_pattern": records / "train-*", "image_size": 32}
    result = evenstep("check", pp_train="decode|random_crop(32)", status=1, **flags)
    assert 0 < result.out.count("the image is smaller than the crop") < 20
    assert "3 classes" in fault("check", pp_train="decode|resize(32)|onehot(7)", **flags)
