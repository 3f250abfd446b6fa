"""Times the input on class-sorted shards, local and in a model of a bucket. Needs Linux and cc."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evenstep.base.runtime import load_tensorflow

from . import slow_storage

_CLASSES, _SHARDS, _BATCH = 100, 16, 64
_LEAST_SHARE = 0.8


def write_sorted_shards(photos: Path, folder: Path, count: int) -> None:
    from evenstep.datasets.records import schema
    from evenstep.datasets.records.tfrecord import framed

    images = [schema.EncodedImage(path.read_bytes(), "JPEG", 0, 0) for path in sorted(photos.rglob("*.jpg"))]
    folder.mkdir()
    for number in range(count):
        with open(folder / f"part-{number * _SHARDS // count}", "ab") as shard:
            shard.write(framed(schema.serialize(images[number % len(images)], b"", number * _CLASSES // count)))


def measure(pattern: str, block: int, seconds: float) -> dict[str, float]:
    """Runs in a process of its own, into which the delay is preloaded."""
    import tensorflow as tf

    from evenstep.datasets.pipeline.feeds import TrainingFeed
    from evenstep.datasets.pipeline.order import Order
    from evenstep.datasets.preprocessing.chain import Preprocessing
    from evenstep.datasets.records.indexer import Indexer
    from evenstep.datasets.sets.opening import open_run_data
    from evenstep.settings.train import TrainSettings

    records = open_run_data(TrainSettings(train_file_pattern=(pattern,)), Indexer()).train
    preprocessing = Preprocessing("decode_jpeg_and_inception_crop(224)|flip_lr", "pp_train", 224)
    feed = TrainingFeed(records, preprocessing, Order(len(records), _BATCH, block, seed=0))
    batches = iter(feed.batches(0, tf.distribute.InputContext()))
    next(batches)
    classes, started = [], time.perf_counter()
    while time.perf_counter() - started < seconds:
        classes.append(len(set(next(batches)["labels"].numpy())))
    return {"rate": len(classes) * _BATCH / (time.perf_counter() - started), "classes": statistics.mean(classes)}


def measure_apart(pattern: str, block: int, options: argparse.Namespace, delay: dict[str, str]) -> dict[str, float]:
    command = [sys.executable, "-m", __spec__.name, f"--seconds={options.seconds}", "--measure", pattern, str(block)]
    return json.loads(subprocess.run(command, env=os.environ | delay, check=True, stdout=subprocess.PIPE).stdout)


def compare(folder: Path, options: argparse.Namespace) -> float:
    write_sorted_shards(options.photos, folder / "near", options.records)
    shutil.copytree(folder / "near", folder / "far", copy_function=os.link)
    delay = slow_storage.environment(folder / "far", milliseconds=50, is_bucket=True)
    far = f"file://{folder}/far/part-*"  # With a scheme, a path counts as remote.
    cases = {"local, blocks of 1": (f"{folder}/near/part-*", 1), "delayed, blocks of 32": (far, 32)}
    cases["delayed, blocks of 1"] = (far, 1)
    runs = [{name: measure_apart(*case, options, delay) for name, case in cases.items()} for _ in range(3)]
    medians = []
    for name in cases:
        rates = sorted(run[name]["rate"] for run in runs)
        medians.append(rates[1])
        print(f"{name}: {rates[1]:,.0f} images/s ({rates[0]:,.0f} to {rates[2]:,.0f}), ", end="")
        print(f"{runs[0][name]['classes']:.0f} of {_CLASSES} classes in a batch of {_BATCH}")
    return medians[1] / medians[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder with JPEGs of ImageNet's size")
    parser.add_argument("--records", type=int, default=16_384)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    load_tensorflow()
    if options.measure:
        print(json.dumps(measure(options.measure[0], int(options.measure[1]), options.seconds)))
        return
    if not options.photos:
        parser.error("--photos is required")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EVENSTEP_CACHE_DIR"] = f"{folder}/cache"
        share = compare(Path(folder), options)
    print(f"Blocks keep {share:.0%} of local throughput.")
    sys.exit(share < _LEAST_SHARE)


if __name__ == "__main__":
    main()
