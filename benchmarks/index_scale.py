"""Indexes as many small records as Google Landmarks has, and measures time and memory. Linux only."""

import argparse
import io
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from evenstep.base.runtime import load_tensorflow

from .launching import finish, start, wait_for_line
from .memory import resident_megabytes

_CLASSES = 1000
_RECORDS_PER_SHARD = 40_000
_MOST_MEGABYTES, _MOST_SECONDS, _MOST_COST_FOR_TEN_TIMES = 200, 5, 11


class Launch(NamedTuple):
    seconds: float  # To the first step.
    megabytes: float


def write_records(folder: Path, count: int) -> str:
    from evenstep.datasets.records import schema
    from evenstep.datasets.records.tfrecord import framed

    Image.new("RGB", (8, 8)).save(content := io.BytesIO(), "JPEG")
    image = schema.EncodedImage(content.getvalue(), "JPEG", 8, 8)
    pool = [framed(schema.serialize(image, b"%016x" % label, label)) for label in range(_CLASSES)]
    folder.mkdir()
    for first in range(0, count, _RECORDS_PER_SHARD):
        numbers = range(first, min(count, first + _RECORDS_PER_SHARD))
        (folder / f"part-{first}").write_bytes(b"".join(pool[(n + n // _CLASSES) % _CLASSES] for n in numbers))
    return f"{folder}/part-*"


def open_index(pattern: str) -> tuple[float, float]:
    """Seconds to open the records, and the megabytes that the index and the reader's copy of it keep."""
    from evenstep.datasets.pipeline.reader import RecordReader
    from evenstep.datasets.records.indexer import Indexer
    from evenstep.datasets.sets.opening import open_run_data
    from evenstep.settings.train import TrainSettings

    started = time.perf_counter()
    records = open_run_data(TrainSettings(train_file_pattern=(pattern,)), Indexer()).train
    seconds = time.perf_counter() - started
    held = [
        *vars(records).values(),
        *(each.numpy() for each in vars(RecordReader(records)).values() if hasattr(each, "numpy")),
    ]
    return seconds, sum(getattr(each, "nbytes", 0) for each in held) / 1e6


def launch(pattern: str, logdir: Path, stop_at: int) -> Launch:
    flags = ["--task=classify", "--backbone=mlp", "--image_size=8", "--report_interval=1", f"--stop_at={stop_at}"]
    started = time.perf_counter()
    [process] = start([f"--logdir={logdir}", f"--train_file_pattern={pattern}", *flags])
    wait_for_line(process, "step")
    result = Launch(time.perf_counter() - started, resident_megabytes(process.pid))
    finish([process])
    return result


def median_launches(pattern: str, folder: Path) -> dict[str, Launch]:
    launches = {
        kind: [launch(pattern, folder / str(repeat), stop_at) for repeat in range(3)]
        for kind, stop_at in (("warm start", 20), ("resume", 40))
    }
    return {kind: Launch(*map(statistics.median, zip(*each, strict=True))) for kind, each in launches.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=5_000_000)
    count = parser.parse_args().records
    load_tensorflow()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["EVENSTEP_CACHE_DIR"] = str(folder / "cache")
        tiny, tenth, whole = (write_records(folder / str(size), size) for size in (_CLASSES, count // 10, count))
        _, (tenth_seconds, _), (seconds, megabytes) = map(open_index, (tiny, tenth, whole))
        on_disk = sum(path.stat().st_size for path in folder.glob("cache/*/*.npz")) / 1e6
        print(f"Indexing {count // 10:,} records: {tenth_seconds:.1f} s. {count:,} records: {seconds:.1f} s")
        print(f"The index: {megabytes:.0f} MB in memory, {on_disk:.1f} MB on disk")
        small, large = median_launches(tiny, folder / "small"), median_launches(whole, folder / "large")
    for kind in small:
        print(f"A {kind}: {large[kind].seconds:.1f} s and {large[kind].megabytes:,.0f} MB at the first step; ", end="")
        print(f"with {_CLASSES:,} records {small[kind].seconds:.1f} s and {small[kind].megabytes:,.0f} MB")
    added = max(large[kind].seconds - small[kind].seconds for kind in small)
    if megabytes > _MOST_MEGABYTES or added > _MOST_SECONDS or seconds > _MOST_COST_FOR_TEN_TIMES * tenth_seconds:
        sys.exit("A target is missed.")


if __name__ == "__main__":
    main()
