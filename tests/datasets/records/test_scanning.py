"""The record indexer, against shards that TensorFlow wrote."""

import gzip
import io
import resource
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from evenstep.datasets.records import tfrecord
from evenstep.datasets.records.schema import Keys
from evenstep.datasets.records.shard_index import NO_LABEL, scan
from tests.harness import ROOT
from tests.samples import dot, encoded, example, raw_png, write_shard


def random_shard(path, random):
    labels = random.integers(0, 1000, random.integers(1, 60)).tolist()
    records = [example(image=dot(), label=label, filler=random.bytes(random.integers(0, 400))) for label in labels]
    write_shard(path, records)
    return records, labels, np.cumsum([len(record) + 16 for record in records])


def scanned(path):
    return scan(tfrecord.plain_chunks(str(path), tfrecord.container_of(str(path))), Keys())


@pytest.mark.parametrize("seed", range(25))
def test_records_are_found_however_the_bytes_are_cut_or_packed(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    records, labels, _ = random_shard(tmp_path / "plain", random)
    monkeypatch.setattr(tfrecord, "_CHUNK_BYTES", int(random.choice([1, 11, 12, 13, 500, 10**6])))
    content, index = (tmp_path / "plain").read_bytes(), scanned(tmp_path / "plain")
    assert (index.damage, index.bad_records, index.labels[:, 0].tolist()) == ("", {}, labels)
    assert [content[at + 12 : at + 12 + size] for at, size in zip(index.offsets, index.lengths, strict=True)] == records
    assert b"".join(map(tfrecord.framed, records)) == content

    cut = random.integers(len(content))
    (tmp_path / "joined").write_bytes(gzip.compress(content[:cut]) + gzip.compress(content[cut:]) + b"\0" * 9)
    for path in (tmp_path / "joined", *(write_shard(tmp_path / kind, records, kind) for kind in ("GZIP", "ZLIB"))):
        assert (scanned(path).digest, scanned(path).damage) == (index.digest, "")


@pytest.mark.parametrize("seed", range(40))
def test_any_cut_or_flipped_bit_is_placed_at_its_record(tmp_path, seed):
    random = np.random.default_rng(seed)
    _, labels, ends = random_shard(tmp_path / "shard", random)
    content = bytearray((tmp_path / "shard").read_bytes())
    position = int(random.integers(len(ends)))
    start = [0, *ends][position]
    at = random.integers(start + 1, start + 12 if seed % 2 else ends[position])
    assert f"is cut short at record {position}." in scan([bytes(content[:at])], Keys()).damage

    content[at] ^= 1 << random.integers(8)
    index = scan([bytes(content)], Keys())
    if at < start + 12:
        assert f"corrupt length field at record {position}." in index.damage and len(index.lengths) == position
    else:
        labels[position] = NO_LABEL
        assert (index.damage, list(index.bad_records), index.labels[:, 0].tolist()) == ("", [position], labels)


@pytest.mark.parametrize("seed", range(10))
def test_damage_to_a_compressed_shard_never_goes_unnoticed(tmp_path, seed):
    random = np.random.default_rng(seed)
    write_shard(tmp_path / "packed", random_shard(tmp_path / "plain", random)[0], ["GZIP", "ZLIB"][seed % 2])
    content = (tmp_path / "packed").read_bytes()
    at = random.integers(12, len(content))
    for damaged in (content[:at], content[:at] + bytes([content[at] ^ 255]) + content[at + 1 :]):
        (tmp_path / "packed").write_bytes(damaged)
        assert " at record " in scanned(tmp_path / "packed").damage


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_length_that_looks_like_compression_is_plain(tmp_path, length):
    assert tfrecord.container_of(write_shard(tmp_path / "shard", [b"x" * length])) == tfrecord.PLAIN


def animated_webp():
    frames = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
    frames[0].save(content := io.BytesIO(), "WEBP", save_all=True, append_images=frames[1:])
    return content.getvalue()


def palette_bmp():
    Image.new("RGB", (4, 4), "red").convert("P").save(content := io.BytesIO(), "BMP")
    return content.getvalue()


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (b"\xff" * 9, "not a tf.train.Example"),
        (example(image=dot()), "has no 'label', only: image"),
        (example(label=1), "has no 'image', only: label"),
        (example(image=dot(), label=b"cat"), "holds bytes in 'label', not integers"),
        (example(image=dot(), label=1.0), "holds floats"),
        (example(image=dot(), label=2**40), "an id and not a class"),
        (example(image=[dot(), dot()], label=1), "holds 2 images"),
        (example(image=b"", label=1), "an empty image"),
        (example(image=bytes(784), label=1), "no JPEG, PNG"),
        (example(image=b"\xff\xd8\xff\xe0", label=1), "header is damaged"),
        (example(image=encoded(np.zeros((2, 2), np.uint8), "TIFF"), label=1), "a TIFF"),
        (example(image=animated_webp(), label=1), "animated WebP"),
        (example(image=palette_bmp(), label=1), "8-bit colour BMP"),
        (example(image=raw_png(100_000, 100_000), label=1), "100,000 x 100,000 pixels, over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_bad_record_is_told_apart(record, words):
    index = scan(map(tfrecord.framed, [record, example(image=dot(), label=1)]), Keys())
    assert list(index.bad_records) == [0] and words in index.bad_records[0] and not index.damage


def test_a_shard_of_nothing_but_bad_records_is_given_up():
    endless = iter(lambda: tfrecord.framed(example(image=bytes(9), label=1)), None)
    assert "starts with 1,000 bad records" in scan(endless, Keys()).damage


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_inputs_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    length = (10**11).to_bytes(8, "little")
    (tmp_path / "long").write_bytes(length + tfrecord.framed(length)[-4:] + bytes(99))
    bomb = raw_png(100_000, 100_000, rows=bytes(100_001))
    write_shard(tmp_path / "wide", [example(image=dot(), label=0), example(image=bomb, label=1)])
    (tmp_path / "photos/a").mkdir(parents=True)
    (tmp_path / "photos/a/wide.png").write_bytes(bomb)
    with open(tmp_path / "photos/a/long.jpg", "wb") as file:
        file.truncate(10**11)
    commands = [
        ["check", f"--train_file_pattern={tmp_path}/long"],
        ["check", f"--train_file_pattern={tmp_path}/wide"],
        [f"--logdir={tmp_path}/run", f"--train_file_pattern={tmp_path}/wide"],
        ["build", f"--source={tmp_path}/photos", f"--output_directory={tmp_path}/out"],
    ]
    script = f"from main import main; print([main(command) for command in {commands!r}])"

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))

    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, preexec_fn=cap, capture_output=True, text=True)
    assert result.stdout.endswith("[1, 1, 1, 1]\n") and "Traceback" not in result.stderr, result.stderr
    assert "claims 100,000,000,000 bytes, over the limit of 512 MiB, at record 0" in result.stderr
    assert (result.stdout + result.stderr).count("over the limit of 300 megapixels") == 3
    assert "long.jpg: 100,000,000,000 bytes" in result.stderr
