"""How much is read, in how many requests and pieces. benchmarks/read_costs.py has the times and the memory."""

import os
import threading

import numpy as np
import pytest
import tensorflow as tf

from evenstep.base.errors import UserError
from evenstep.base.files import storage
from evenstep.datasets.pipeline import pieces, reader
from evenstep.datasets.pipeline.feeds import TrainingFeed, as_written
from evenstep.datasets.pipeline.order import Order
from evenstep.datasets.preprocessing.chain import Preprocessing
from evenstep.datasets.records import indexer, shard_index
from evenstep.datasets.records.patterns import expand
from evenstep.datasets.records.schema import Keys
from tests.harness import opened, user_error
from tests.samples import dot, example, numbered_record, write_shard


def feed_of(records, block):
    return TrainingFeed(records, Preprocessing("decode|resize(2)", "pp_train", 2), Order(len(records), 4, block, 0))


@pytest.mark.parametrize("block", [1, 4])
def test_small_pieces_leave_the_order_as_it_is(tmp_path, monkeypatch, block):
    monkeypatch.setattr(pieces, "BYTES_AT_ONCE", 8000)
    records = opened(write_shard(tmp_path / "shard", map(numbered_record, range(50))))
    batches = feed_of(records, block).batches(3, tf.distribute.InputContext(2, 1, 2)).take(20)
    windows = as_written(Order(50, 4, block, 0).windows)(12)
    numbers = np.concatenate([numbers for _, numbers in windows.take(2)])
    shades = [batch["images"][:, 0, 0, 0] for batch in batches]
    np.testing.assert_allclose(shades, numbers[:80].reshape(20, 4)[:, 2:], atol=1)


def test_a_piece_ends_at_the_first_batch_and_at_its_share_of_bytes_or_slots():
    positions = tf.range(100, 114, dtype=tf.int64)
    sizes = tf.constant([0, 0, 0, 2**28, 2**28, *[1] * 9], tf.int64)
    cut = pieces.Pieces(at_once=2, most_slots=10).cut(positions, -positions, sizes, urgent_end=102)
    assert [(int(places[0]), int(-numbers[-1])) for places, numbers in cut] == [
        (100, 101),
        (102, 104),
        (105, 109),
        (110, 113),
    ]


def test_streams_grow_with_the_cores_within_the_limit_of_open_files(monkeypatch):
    counts = []
    for cores in (1, 4, 256):
        monkeypatch.setattr(pieces, "usable_cores", lambda cores=cores: cores)
        counts.append(pieces.Pieces.for_training(Order(10**6, 64, 1, 0), 1).at_once)
        assert pieces.Pieces.for_training(Order(10**6, 64, 32, 0), 1).streams_each == counts[-1]
    assert 4 * counts[0] == counts[1] < counts[2] < 1024 / 6


def test_only_small_gaps_are_read_over_and_no_buffer_runs_past_its_span(tmp_path, monkeypatch):
    paddings = [2000, 100, 2000, 9000, 2000, 2000]
    shard = write_shard(tmp_path / "shard", [example(image=dot() + bytes(size), label=0) for size in paddings])
    records, spans, slices = opened(f"file://{shard}"), [], tf.data.Dataset.from_tensor_slices
    monkeypatch.setattr(reader, "_MAX_BUFFER_BYTES", 4000)
    monkeypatch.setattr(tf.data.Dataset, "from_tensor_slices", lambda given: spans.append(given) or slices(given))
    found = reader.RecordReader(records, streams=2).read(tf.constant([5, 0, 4, 2], tf.int64))
    assert [len(each) + 16 for each in found.numpy()] == records.sizes[[5, 0, 4, 2]].tolist()
    _, _, buffers, counts = spans[0]
    assert counts.numpy().tolist() == [3, 2]
    np.testing.assert_allclose(2 * buffers, [records.sizes[:3].sum(), records.sizes[4:].sum()], atol=1)


@pytest.mark.parametrize("block", [1, 4])
def test_a_shard_that_has_shrunk_is_named_and_never_skipped(tmp_path, block):
    records = opened(shard := write_shard(tmp_path / "shard", map(numbered_record, range(8))))
    os.truncate(shard, records.offsets[7])
    feed = feed_of(records, block)
    with pytest.raises(tf.errors.InvalidArgumentError):
        list(feed.batches(0, tf.distribute.InputContext()).take(2))
    assert "record 7 is corrupt or cut short" in feed.explain([7, 0, 0])


def test_an_uploaded_shard_is_looked_at_once_by_a_cluster_until_it_changes(tmp_path, monkeypatch):
    shard = write_shard(tmp_path / "shard", map(numbered_record, range(3)))
    index = indexer.Indexer().open([shard], Keys())[shard].index
    built = shard_index.StoredIndex(index, shard_index.file_stamp(shard), "plain")
    shard_index.save(built, shard_index.path_beside(shard))
    looks, look = [], indexer._end_checksums
    monkeypatch.setattr(indexer, "_end_checksums", lambda *given: looks.append(1) or look(*given))

    def labels(host):
        monkeypatch.setenv("EVENSTEP_CACHE_DIR", str(tmp_path / f"cache{host}"))
        opener = indexer.Indexer(shared_folder=str(tmp_path / "logdir"), shares=host == 0)
        return opener.open([f"file://{shard}"], Keys())[f"file://{shard}"].index.labels[:, 0].tolist()

    os.utime(shard, (1000, 1000))
    assert [labels(host) for host in (0, 1, 0)] == [[0, 1, 2]] * 3 and len(looks) == 1
    write_shard(shard, [numbered_record(0), numbered_record(1), numbered_record(2, 7)])
    os.utime(shard, (2000, 2000))
    assert labels(0) == [0, 1, 7]


def test_the_files_of_a_pattern_are_asked_about_together(tmp_path, monkeypatch):
    for number in range(3):
        (tmp_path / f"part-{number}").touch()
    meeting, is_folder = threading.Barrier(3, timeout=10), storage.is_folder

    def asked(path):
        if "part-" in path:
            meeting.wait()
        return is_folder(path)

    monkeypatch.setattr(storage, "is_folder", asked)
    assert len(expand((f"file://{tmp_path}/part-*",), "flag")) == 3


@pytest.mark.parametrize("size", [0, 30, 95])
def test_a_remote_file_is_whole_after_reading_it_in_parallel(tmp_path, monkeypatch, size):
    monkeypatch.setattr(storage, "_CHUNK_BYTES", 10)
    (tmp_path / "original").write_bytes(content := bytes(range(size)))
    storage.copy(f"file://{tmp_path}/original", f"{tmp_path}/copy")
    assert storage.read_bytes(f"file://{tmp_path}/original") == (tmp_path / "copy").read_bytes() == content


def test_a_missing_source_leaves_the_target_of_a_copy(tmp_path):
    (tmp_path / "target").write_text("kept")
    with pytest.raises(storage.ABSENT):
        storage.copy(f"{tmp_path}/missing", f"{tmp_path}/target")
    assert (tmp_path / "target").read_text() == "kept"


@pytest.mark.parametrize("flag", ["train_file_pattern", "logdir", "init_from"])
def test_a_file_system_that_tensorflow_lacks_is_named(mlp, tmp_path, flag):
    message = user_error(**mlp | {"logdir": tmp_path / "run", flag: "s3://bucket/name"})
    assert "s3://bucket/name" in message and "no s3:// file system" in message and "Mount" in message
    with pytest.raises(UserError, match="no hdfs:// file system"):
        storage.exists("hdfs://host/name")


def test_a_small_batch_reads_less_far_ahead():
    slots = [pieces.Pieces.for_training(Order(10**6, batch, 1, 0), 1).most_slots for batch in (1, 32, 64, 4096)]
    assert slots == [8, 16, 32, 32]
