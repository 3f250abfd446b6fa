"""What reading records costs, without decoding: time on a slow mount, bytes from a bucket, and memory.

The storage is modelled by slow_reads.c. One shard, linked many times, stands in for a whole set.
"""

import argparse
import dataclasses
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from evenstep.base.runtime import load_tensorflow

from . import slow_storage

_SETS = {"imagenet": (1024, 1250, 110_000), "mnist": (8, 7500, 300)}  # Shards, records in each, their mean bytes.
_LEAST_SLOW_RATE, _MOST_FETCHED, _MOST_GIGABYTES = 5 * 740, 2.5, 8


@dataclasses.dataclass(frozen=True)
class Case:
    title: str
    batch: int
    block: int
    records: int  # The order ends here, so that nothing read ahead goes uncounted.
    milliseconds: int | None = None
    data: str = "imagenet"
    step_seconds: float = 0  # A slow model lets every buffer fill.


_CASES = {
    "mount": [
        Case("warm cache", 64, 1, 40_000),
        Case("warm cache, blocks of 32", 64, 32, 40_000),
        Case("5 ms a read", 64, 1, 24_000, 5),
        Case("5 ms a read, blocks of 32", 64, 32, 24_000, 5),
    ],
    "bucket": [
        Case("ImageNet, batch 256", 256, 32, 16_384, 50),
        Case("ImageNet, batch 8,192", 8192, 32, 8192, 50),
        Case("ImageNet, begun locally", 256, 1, 2048, 50),
        Case("MNIST, batch 128", 128, 32, 16_384, 50, "mnist"),
    ],
    "memory": [Case("resnet50_i1k in a bucket", 8192, 32, 12 * 8192, step_seconds=2)],
}


def write_set(folder: Path, shards: int, records: int, mean_bytes: int) -> None:
    from evenstep.datasets.building.encoding import encode_rgb
    from evenstep.datasets.records import schema, shard_index, tfrecord

    image, original = encode_rgb(Image.new("RGB", (4, 4))).content, folder / "original"
    paddings = np.random.default_rng(0).gamma(4, max(mean_bytes - len(image), 1) / 4, records).astype(int)
    padded = (schema.EncodedImage(image + bytes(padding), "PNG", 0, 0) for padding in paddings)
    frames = [tfrecord.framed(schema.serialize(each, b"", 0)) for each in padded]
    folder.mkdir(parents=True)
    original.write_bytes(b"".join(frames))
    index, stamp = shard_index.scan(frames, schema.Keys()), shard_index.file_stamp(str(original))
    shard_index.save(shard_index.StoredIndex(index, stamp, tfrecord.PLAIN), shard_index.path_beside(str(original)))
    for shard in (folder / f"part-{number}" for number in range(shards)):
        os.link(original, shard)
        os.link(shard_index.path_beside(str(original)), shard_index.path_beside(str(shard)))


def open_images(pattern: str, case: Case) -> Any:
    import tensorflow as tf

    from evenstep.datasets.pipeline.feeds import TrainingFeed, plain_options
    from evenstep.datasets.pipeline.order import Order
    from evenstep.datasets.preprocessing.chain import Preprocessing
    from evenstep.datasets.records.indexer import Indexer
    from evenstep.datasets.records.patterns import expand
    from evenstep.datasets.records.record_set import RecordSet
    from evenstep.datasets.records.schema import Keys

    class ShortOrder(Order):
        def windows(self, first_position: int) -> tf.data.Dataset:
            windows = super().windows(first_position).take(-(-case.records // self.window))
            return windows.map(lambda places, numbers: (places[places < case.records], numbers[places < case.records]))

    shards = Indexer().open(expand((pattern,), "pattern"), Keys()).values()
    records = RecordSet([(shard, slice(None)) for shard in shards])
    order = ShortOrder(len(records), case.batch, case.block, seed=0)
    feed = TrainingFeed(records, Preprocessing("decode|resize(8)", "pp_train", 8), order)
    images = feed.encoded_images(0, tf.distribute.InputContext())
    return images.map(tf.strings.length).batch(case.batch).with_options(plain_options())


def measure(pattern: str, case: Case) -> dict[str, float]:
    """Runs in a process of its own, into which the model is preloaded."""
    sizes = open_images(pattern, case)
    charges = slow_storage.charges if case.milliseconds else lambda: (0, 0)
    before, idle_peak = charges(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    needed, marks, busy = 0, [time.perf_counter()], time.process_time()
    for batch in sizes:
        needed += int(batch.numpy().sum())
        marks.append(time.perf_counter())
        time.sleep(case.step_seconds)
    requests, fetched = np.subtract(charges(), before).tolist()
    return {
        "rate": case.records / (marks[-1] - marks[0]),
        "busy": (time.process_time() - busy) / case.records * 1e6,
        "first": marks[1] - marks[0],
        "fetched": fetched / needed,
        "requests": requests / case.records,
        "gigabytes": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle_peak) * 1024 / 1e9,
    }


def measure_apart(folder: Path, topic: str, case: Case, deterministic: bool) -> dict[str, float]:
    if not (folder / case.data).exists():
        write_set(folder / case.data, *_SETS[case.data])
    pattern = f"{'' if topic == 'mount' else 'file://'}{folder}/{case.data}/part-*"  # With a scheme, it is remote.
    slow = (
        slow_storage.environment(folder / case.data, case.milliseconds, topic == "bucket") if case.milliseconds else {}
    )
    command = [sys.executable, "-m", __spec__.name, topic, "--measure", pattern, str(_CASES[topic].index(case))]
    command += ["--deterministic"] if deterministic else []
    return json.loads(subprocess.run(command, env=os.environ | slow, check=True, stdout=subprocess.PIPE).stdout)


def report(case: Case, found: dict[str, float]) -> bool:
    """Whether the targets are met."""
    line = f"{case.title}: first batch in {found['first']:.1f} s, {found['gigabytes']:.2f} GB"
    if not case.step_seconds:
        line += f", {found['rate']:,.0f} images/s, {found['busy']:.0f} µs of processor each"
    if case.milliseconds:
        line += f", {found['requests']:.2f} requests an image, {found['fetched']:.2f} times the images' bytes"
    print(line, flush=True)
    is_fast = case.milliseconds != 5 or found["rate"] >= _LEAST_SLOW_RATE
    return is_fast and found["fetched"] <= _MOST_FETCHED and found["gigabytes"] <= _MOST_GIGABYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic", choices=_CASES)
    parser.add_argument("--deterministic", action="store_true", help="with TensorFlow's deterministic ops")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    load_tensorflow()
    import tensorflow as tf

    if options.deterministic:
        tf.config.experimental.enable_op_determinism()
    cases = _CASES[options.topic]
    if options.measure:
        print(json.dumps(measure(options.measure[0], cases[int(options.measure[1])])))
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EVENSTEP_CACHE_DIR"] = f"{folder}/cache"
        met = [report(case, measure_apart(Path(folder), options.topic, case, options.deterministic)) for case in cases]
    sys.exit(0 if all(met) else "A target is missed.")


if __name__ == "__main__":
    main()
