"""Times queries and indexing with the model loaded, beside the model's bare forward passes. Linux only."""

import argparse
import contextlib
import functools
import io
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import evenstep_api
from evenstep import flags
from evenstep.base.files.json_data import to_json
from evenstep.base.runtime import load_tensorflow

from .machine import describe_machine

_MOST_QUERY_TIME, _LEAST_INDEXING_SPEED = 1.2, 0.85
_QUERIES, _PHOTOS, _ROUNDS, _BATCHES, _LABELS = 9, 32, 3, (8, 32), 1000
_ASPECT = 4 / 3

Size = tuple[int, int]


class Trial:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        from evenstep.retrieval.index_parts import NO_FILE, Entry
        from evenstep.retrieval.index_store import Descriptors
        from evenstep.retrieval.neighbours import unit

        self._options, self._folder, self._random = options, folder, np.random.default_rng(0)
        self._path, first = folder / "index", self.photos([self.size(_ASPECT)])
        evenstep_api.index(
            init_from=options.init_from, image_size=options.image_size, images=first, index_path=self._path
        )
        self.index = evenstep_api.open_index(self._path)
        shape = (options.descriptors, self.index.embed(first).shape[1])
        self._matrix = unit(self._random.standard_normal(shape, np.float32))
        entries = [Entry(f"{row}.jpg", NO_FILE, 0, label=str(row % _LABELS)) for row in range(len(self._matrix))]
        Descriptors(str(self._path)).add(entries, [*self._matrix])
        self._describer = self.index._searcher.describer

    def size(self, aspect: float) -> Size:
        return round(self._options.photo_height * aspect), self._options.photo_height

    def photos(self, sizes: Sequence[Size]) -> list[str]:
        """JPEGs that take about as many bytes as real photos."""
        folder = tempfile.mkdtemp(dir=self._folder)
        for number, (width, height) in enumerate(sizes):
            noise = self._random.integers(0, 256, (height // 4, width // 4, 3), np.uint8)
            Image.fromarray(noise).resize((width, height)).save(f"{folder}/{number}.jpg", quality=90)
        return [f"{folder}/{number}.jpg" for number in range(len(sizes))]

    def seconds(self, work: Callable[..., object], *arguments: Any) -> float:
        clock = time.process_time if self._options.cpu_seconds else time.perf_counter
        started = clock()
        work(*arguments)
        return clock() - started

    def bare_seconds(self, aspect: float, batch: int, fuses: bool) -> float:
        """For one photo's forward passes at all scales, on inputs that are ready."""
        import tensorflow as tf

        from evenstep.base.tf_internals import without_fusing_ops

        sides = np.array([1, aspect]) * self._options.image_size
        inputs = [tf.random.normal([batch, *(sides * x).round().astype(int), 3]) for x in self._describer.view.scales]
        with contextlib.nullcontext() if fuses else without_fusing_ops():
            return self.seconds(lambda: [self._forward(each).numpy() for each in inputs]) / batch

    def queries(self, name: str, aspects: Sequence[float], is_piped: bool = False) -> bool:
        """The first query only warms up. The bare passes come second, so oneDNN has already met their sizes."""
        from evenstep.commands.search import search

        paths, rows = self.photos([*map(self.size, aspects)]), []
        sys.stdin = io.StringIO("\n".join(paths))
        lines = search(flags.from_keywords("search", {"index_path": self._path, "images": "-"}))
        for path, aspect in zip(paths, aspects, strict=True):
            ours = self.seconds((lambda _: to_json(next(lines))) if is_piped else self.index.search, path)
            forward = [self.bare_seconds(aspect, 1, fuses) for fuses in (False, True)]
            rows.append((ours, *forward, self.seconds(np.matmul, self._matrix, self._matrix[0])))
        ours, unfused, fused, product = map(statistics.median, zip(*rows[1:], strict=True))
        ratio = ours / (min(unfused, fused) + product)
        print(f"{name}: {1000 * ours:.0f} ms, {ratio:.2f} times the bare forward passes ", end="")
        print(f"({1000 * min(unfused, fused):.0f} ms) and product ({1000 * product:.0f} ms)")
        return ratio <= _MOST_QUERY_TIME

    def indexing(self, name: str, aspects: Sequence[float]) -> bool:
        """From the files to the disk, against the fastest way to batch photos of the same mean size."""
        batch, fuses = self._fastest_batching
        rows = []
        for _ in range(_ROUNDS):
            paths = self.photos([*map(self.size, aspects)])
            rows.append((self.seconds(self.index.add, paths) / len(paths), self.bare_seconds(_ASPECT, batch, fuses)))
        ours, bare = map(statistics.median, zip(*rows, strict=True))
        print(f"{name}: {1 / ours:.1f} photos/s, {bare / ours:.0%} of bare batches of {batch} ({1 / bare:.1f})")
        return bare / ours >= _LEAST_INDEXING_SPEED

    def traces(self) -> int:
        return self._describer.extractor._traced.experimental_get_tracing_count()

    @functools.cached_property
    def _fastest_batching(self) -> tuple[int, bool]:
        ways = [(batch, fuses) for batch in _BATCHES for fuses in (False, True)]
        return min(ways, key=lambda way: self.bare_seconds(_ASPECT, *way))

    @functools.cached_property
    def _forward(self) -> Any:
        import tensorflow as tf

        task = self._describer.model.task
        forward = tf.function(lambda x: task.describe_images(x).global_descriptors, autograph=False)
        return forward.get_concrete_function(tf.TensorSpec([None, None, None, 3]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--init_from", default="hf:timm/resnet18.a1_in1k")
    parser.add_argument("--image_size", type=int, default=160)
    parser.add_argument("--photo_height", type=int, default=480)
    parser.add_argument("--descriptors", type=int, default=100_000)
    parser.add_argument("--cpu_seconds", action="store_true", help="For a busy machine. Use one core with it.")
    options = parser.parse_args()
    load_tensorflow()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        trial, same = Trial(options, Path(folder)), [_ASPECT] * (_QUERIES + 1)
        traces = trial.traces()
        met = [
            trial.queries("A query from Python", same),
            trial.queries("A query from --images=-", same, is_piped=True),
            trial.queries("A query of a new size", np.linspace(1.2, 1.45, len(same)).tolist()),
            trial.indexing("Indexing photos of one size", [_ASPECT] * _PHOTOS),
            trial.indexing("Indexing photos of four sizes", [1, 5 / 4, 4 / 3, 7 / 4] * (_PHOTOS // 4)),
            trial.indexing("Indexing photos that all differ in shape", np.linspace(1, 5 / 3, 2 * _PHOTOS).tolist()),
        ]
        print(f"Traces for new sizes: {trial.traces() - traces}")
        if not all(met) or trial.traces() != traces:
            sys.exit("A target is missed.")


if __name__ == "__main__":
    main()
