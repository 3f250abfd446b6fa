import os
import shutil

import numpy as np
import pytest
import tensorflow as tf

from evenstep.base.errors import UserError
from evenstep.datasets.pipeline.reader import RecordReader
from evenstep.datasets.records import tfrecord
from evenstep.datasets.records.indexer import Indexer
from evenstep.datasets.records.patterns import expand
from evenstep.datasets.records.schema import Keys
from tests.harness import opened
from tests.samples import numbered_record, write_shard


def fault_of(*patterns):
    with pytest.raises(UserError) as caught:
        opened(*patterns)
    return str(caught.value)


@pytest.fixture
def scans(monkeypatch):
    paths, chunks = [], tfrecord.plain_chunks
    monkeypatch.setattr(tfrecord, "plain_chunks", lambda path, kind: paths.append(path) or chunks(path, kind))
    return paths


@pytest.mark.parametrize("seed", range(4))
def test_any_records_are_read_in_any_order(tmp_path, seed):
    random = np.random.default_rng(seed)
    folder = f"ram://reader{seed}" if seed % 2 else tmp_path
    tf.io.gfile.makedirs(folder)
    for number, part in enumerate(np.split(np.arange(90), np.sort(random.integers(0, 90, 5)))):
        write_shard(f"{folder}/part{number}", map(numbered_record, part.tolist()))
    records = opened(f"{folder}/part*")
    assert sorted(records.labels[:, 0]) == list(range(90))
    for wanted in (random.permutation(90), random.integers(0, 90, 12), np.array([89])):
        expected = [numbered_record(int(label)) for label in records.labels[wanted, 0]]
        assert RecordReader(records).read(tf.constant(wanted)).numpy().tolist() == expected


def test_all_pattern_forms_name_the_same_files(records, tmp_path):
    folder = shutil.copytree(records, tmp_path / "photos [2024]")
    expected = sorted(map(str, folder.glob("train-*")))
    for patterns in (["train*"], ["train@3"], ["train-00002-*", "train-0000[01]-*"], ["train-*", "train@3"]):
        assert expand(tuple(f"{folder}/{pattern}" for pattern in patterns), "flag") == expected
    assert len(expand((f"{folder}/*",), "flag")) == 6


def test_missing_files_are_named(records, tmp_path, capsys):
    assert f"'{records}/train-*'" in fault_of(records / "trian-*")
    assert f"'{records}/train-*'" in fault_of(records)
    assert "no file matches" in fault_of(records / "train-*", tmp_path / "nowhere/x*")
    folder = shutil.copytree(records, tmp_path / "copy")
    (folder / "train-00001-of-00003").unlink()
    assert "train-00001-of-00003" in fault_of(folder / "train@3")
    assert "only 2 of the 3 shards" in (message := fault_of(folder / "train-*")) and "train-00001-of" in message
    assert len(opened(*folder.glob("train-*"))) == len(opened(records / "train-0000[02]*")) == 27


def test_built_shards_need_no_scan_and_others_only_one(records, tmp_path, scans):
    opened(records / "train-*")
    assert scans == []
    shard = write_shard(tmp_path / "theirs", [numbered_record(1)])
    assert opened(shard).digest == opened(shard).digest
    assert scans == [shard] and os.listdir(tmp_path) == ["theirs"]


def test_an_uploaded_index_spares_the_scan(records, scans):
    tf.io.gfile.makedirs("ram://upload/record_index")
    for path in records.rglob("train-*"):
        tf.io.gfile.copy(str(path), f"ram://upload/{path.relative_to(records)}")
    assert opened("ram://upload/train@3").digest == opened(records / "train@3").digest
    assert scans == []


def test_a_changed_shard_or_a_damaged_index_is_noticed(records, tmp_path):
    shard = write_shard(tmp_path / "shard", [numbered_record(5, label) for label in (1, 2, 3)])
    before = opened(shard)
    write_shard(shard, [numbered_record(5, label) for label in (1, 7, 3)])
    assert opened(shard).labels[:, 0].tolist() == [1, 7, 3] and opened(shard).digest != before.digest

    folder = shutil.copytree(records, tmp_path / "copy")
    for size, index in enumerate(folder.glob("record_index/train-*")):
        index.write_bytes(index.read_bytes()[: 300 * size])
    assert opened(folder / "train-*").digest == opened(records / "train-*").digest


def test_renamed_shards_are_the_same_data(records, tmp_path):
    for shard, name in zip(sorted(records.glob("train-*")), "cab", strict=True):
        shutil.copy(shard, tmp_path / name)
    renamed, original = opened(tmp_path / "*"), opened(records / "train-*")
    assert renamed.digest == original.digest and renamed.labels.tolist() == original.labels.tolist()


def test_remote_records_are_copied_once_on_request(scans):
    tf.io.gfile.makedirs("ram://cached")
    shard = write_shard("ram://cached/shard", map(numbered_record, range(9)))
    first, second = (opened(shard, copies_remote=True) for _ in range(2))
    assert scans == [shard] and first.digest == opened(shard).digest and not second.is_local
    tf.io.gfile.remove(shard)
    assert RecordReader(second).read(tf.constant([7], tf.int64))[0] == numbered_record(7)


def test_a_cluster_scans_once(tmp_path, scans, monkeypatch):
    shard = write_shard(tmp_path / "shard", [numbered_record(1)])
    for host in range(2):
        monkeypatch.setenv("EVENSTEP_CACHE_DIR", str(tmp_path / f"cache{host}"))
        indexer = Indexer(shared_folder=str(tmp_path / "logdir"), shares=host == 0)
        assert indexer.open([shard], Keys())[shard].index.labels.tolist() == [[1]]
    assert scans == [shard]


def test_a_changed_compressed_shard_replaces_its_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENSTEP_CACHE_DIR", str(tmp_path / "cache"))
    for number in (1, 2):
        records = opened(write_shard(tmp_path / "shard", [numbered_record(number)], "GZIP"))
    [copy] = tmp_path.glob("cache/records/*/records-*")
    copy.unlink()
    assert RecordReader(opened(tmp_path / "shard")).read(tf.constant([0], tf.int64))[0] == numbered_record(2)
    assert records.labels.tolist() == [[2]]


def test_without_a_writable_cache_only_compressed_shards_fail(tmp_path, monkeypatch, capsys):
    shard = write_shard(tmp_path / "shard", [numbered_record(1)])
    monkeypatch.setenv("EVENSTEP_CACHE_DIR", f"{shard}/cache")
    assert len(opened(shard)) == 1 and "EVENSTEP_CACHE_DIR" in capsys.readouterr().err
    assert "EVENSTEP_CACHE_DIR" in fault_of(write_shard(tmp_path / "packed", [numbered_record(1)], "ZLIB"))


def test_a_built_shard_cut_between_records_or_left_empty_is_named(records, tmp_path, capsys):
    folder = shutil.copytree(records, tmp_path / "copy")
    shard = folder / "train-00001-of-00003"
    for kept, size in reversed(list(enumerate(opened(shard).offsets[:2]))):
        os.truncate(shard, size)
        assert f"{shard} is cut short at record {kept}" in fault_of(folder / "train@3")
    shutil.rmtree(folder / "record_index")
    assert f"{shard} is empty, unlike the other shards" in fault_of(folder / "train@3")
