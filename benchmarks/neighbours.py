"""Searches a million descriptors from an index on disk, beside the bare matrix product. Linux only."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from evenstep.retrieval.index_parts import Entry
from evenstep.retrieval.index_store import Descriptors
from evenstep.retrieval.manifest import MODEL_FOLDER, Manifest, write_manifest

_WIDTH, _PART_ROWS, _TOP_K = 512, 20_000, 100
_MOST_TIME, _MOST_MEMORY = 1.3, 1.5


def unit_vectors(count: int, seed: int) -> np.ndarray:
    vectors = np.random.default_rng(seed).standard_normal((count, _WIDTH), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write_index(folder: str, count: int) -> None:
    os.makedirs(os.path.join(folder, MODEL_FOLDER))
    write_manifest(folder, Manifest("", "", [1.0], 0))
    stored = Descriptors(folder)
    for first in range(0, count, _PART_ROWS):
        stamps = [
            Entry(f"/photos/{number // 1000}/{number}.jpg", 10**5, number)
            for number in range(first, first + _PART_ROWS)
        ]
        stored.add(stamps, list(unit_vectors(_PART_ROWS, first)))


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(folder: str) -> bool:
    stored, ratios = Descriptors(folder), []
    stored.search(unit_vectors(300, 1), _TOP_K)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / (len(stored) * _WIDTH * 4)
    print(f"Peak memory of the whole process: {memory:.2f} times the descriptors")
    matrix = np.concatenate([np.load(path, mmap_mode="r") for path in sorted(Path(folder).glob("parts/*.npy"))])
    for queries in (unit_vectors(count, 1) for count in (1, 100, 300)):
        products = np.empty((len(queries), len(matrix)), np.float32)
        works = (lambda: np.matmul(queries, matrix.T, out=products), lambda: stored.search(queries, _TOP_K))  # noqa: B023
        bare, ours = map(statistics.median, zip(*([seconds(work) for work in works] for _ in range(5)), strict=True))
        ratios.append(ours / bare)
        print(f"{len(queries):>5} queries: {ours:.3f} s, {ratios[-1]:.2f} times the bare product")
    return max(ratios) <= _MOST_TIME and memory <= _MOST_MEMORY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--descriptors", type=int, default=1_000_000)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        sys.exit(not measure(options.measure))
    with tempfile.TemporaryDirectory() as folder:
        write_index(folder, options.descriptors)
        sys.exit(subprocess.run([sys.executable, "-m", __spec__.name, f"--measure={folder}"]).returncode)


if __name__ == "__main__":
    main()
