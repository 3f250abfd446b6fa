"""Times augmentation at 224 pixels beside Model Garden, Keras 3 and a per-image loop, alternating in one process."""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from evenstep.base.runtime import load_tensorflow

_SIZE, _BATCH, _ROUNDS = 224, 32, 5
# Ours, the peer, and the least ratio.
_TARGETS = (
    ("RandAugment, input pipeline", "RandAugment, Model Garden", 2),
    ("RandAugment, input pipeline", "RandAugment, Keras 3", 20),
    ("Decode to RandAugment", "Decode to RandAugment, Model Garden", 1.5),
    ("GridMask, batched with XLA", "GridMask, tf.map_fn", 5),
)
Stream = Callable[[], Iterator[Any]]  # Starts an endless stream of batches.


def streams(jpegs: list[bytes]) -> dict[str, Stream]:
    import keras
    import tensorflow as tf

    from evenstep.base.randomness import seeds_at
    from evenstep.datasets.ops import masks, randaugment
    from evenstep.datasets.ops.op import Chance, Op
    from evenstep.datasets.preprocessing.chain import Preprocessing

    from . import augmentation_peers as peers

    photos = tf.stack([tf.cast(tf.image.resize(tf.io.decode_jpeg(each, 3), [_SIZE] * 2), tf.uint8) for each in jpegs])

    def mapped(items: Any, work: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> Stream:
        numbered = tf.data.Dataset.from_tensor_slices(items).repeat().enumerate()
        done = numbered.map(lambda number, item: work(item, seeds_at(0, number)), tf.data.AUTOTUNE)
        return lambda: iter(done.batch(_BATCH).prefetch(1))

    def batched(work: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], xla: bool) -> Stream:
        traced, images = tf.function(work, jit_compile=xla), photos[:_BATCH]
        return lambda: (traced(images, seeds_at(0, tf.range(_BATCH) + n)) for n in itertools.count(0, _BATCH))

    def applying(op: Op) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        return lambda images, seeds: op.apply(images, Chance(seeds, ""))

    randaug = applying(randaugment.randaug(2, 10))
    compiled = tf.function(randaug, autograph=False, jit_compile=True)
    pipeline = Preprocessing(f"decode_jpeg_and_inception_crop({_SIZE})|flip_lr|randaug(2, 10)", "pp_train", _SIZE)
    keras_layer = keras.layers.RandAugment(num_ops=2)
    return {
        "RandAugment, input pipeline": mapped(photos, lambda image, seed: compiled(image[None], seed[None])[0]),
        "RandAugment, batched with XLA": batched(randaug, xla=True),
        "RandAugment, Model Garden": mapped(photos, lambda image, _: peers.garden_randaugment(image)),
        "RandAugment, Keras 3": batched(lambda images, _: keras_layer(images, training=True), xla=False),
        "Decode to RandAugment": mapped(jpegs, pipeline),
        "Decode to RandAugment, Model Garden": mapped(jpegs, lambda jpeg, _: peers.garden_pipeline(jpeg, _SIZE)),
        "GridMask, batched with XLA": batched(applying(masks.gridmask()), xla=True),
        "GridMask, tf.map_fn": batched(lambda images, _: peers.looped_gridmask(images), xla=False),
    }


def images_per_second(stream: Stream, seconds: float) -> float:
    batches = stream()
    next(batches)
    count, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        count += len(next(batches))
    return count / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder with JPEGs of ImageNet's size")
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    load_tensorflow()
    cases = streams([path.read_bytes() for path in sorted(options.photos.rglob("*.jpg"))])
    rounds = [{name: images_per_second(each, options.seconds) for name, each in cases.items()} for _ in range(_ROUNDS)]
    medians = {}
    for name in cases:
        rates = [each[name] for each in rounds]
        medians[name] = statistics.median(rates)
        print(f"{name:<38} {medians[name]:>7,.0f} images/s ({min(rates):,.0f} to {max(rates):,.0f})")
    for ours, peer, least in _TARGETS:
        print(f"{medians[ours] / medians[peer]:.1f} times {peer} (target: {least})")
    sys.exit(any(medians[ours] < least * medians[peer] for ours, peer, least in _TARGETS))


if __name__ == "__main__":
    main()
