"""Times the input's stages apart. Each runs as parallel as in training, on what the stage before left in memory."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ...base import randomness
from ...base.parallel import usable_cores
from ..preprocessing.chain import Preprocessing
from .feeds import TrainingFeed, as_written, plain_options

_MOST_SAMPLES, _MOST_SAMPLE_BYTES = 128, 2**28
_READ_CHUNK, _CHUNK = 64, 8
_MANY_BURSTS, _LONGEST_START = 6, 5.0
_Work = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Reading:
    rate: float  # Records per second.
    samples: list[bytes]  # The first encoded images.


def time_reading(feed: TrainingFeed, first_step: int, host: tf.distribute.InputContext, seconds: float) -> Reading:
    """Records come in bursts, some of them fetched ahead. Unless there are many, the wait for the first counts too."""
    chunks = iter(feed.encoded_images(first_step, host).batch(_READ_CHUNK).with_options(plain_options()))
    chunks_per_burst = -(-feed.burst(host) // _READ_CHUNK)
    samples: list[bytes] = []
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < 2 * seconds + _LONGEST_START and not _is_enough(marks, seconds):
        for _ in range(chunks_per_burst):
            chunk = next(chunks)
            if len(samples) < _MOST_SAMPLES:
                samples.extend(chunk.numpy())
        marks.append(time.perf_counter())
    marks = marks[1:] if len(marks) > _MANY_BURSTS else marks
    return Reading((len(marks) - 1) * chunks_per_burst * _READ_CHUNK / (marks[-1] - marks[0]), samples)


def _is_enough(marks: Sequence[float], seconds: float) -> bool:
    return len(marks) > _MANY_BURSTS and marks[-1] - marks[1] >= seconds


def usable(samples: Sequence[bytes], preprocessing: Preprocessing) -> list[bytes]:
    """Those that can be preprocessed, as many as fit in memory once decoded."""

    def tried(encoded: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        decoded = preprocessing.decode(encoded, seed)
        return encoded, tf.size(decoded), preprocessing.augment(decoded, seed)

    kept, room = [], _MOST_SAMPLE_BYTES
    for encoded, size, _ in _mapped(_seeded(samples), tried).ignore_errors().as_numpy_iterator():
        kept.append(encoded)
        if (room := room - int(size)) < 0:
            break
    return kept


def decoding_rate(samples: Sequence[bytes], preprocessing: Preprocessing, seconds: float) -> float:
    return _rate(_seeded(samples), preprocessing.decode, seconds)


def augmenting_rate(samples: Sequence[bytes], preprocessing: Preprocessing, seconds: float) -> float:
    """Of the host's part."""
    decoded = _mapped(_seeded(samples), lambda encoded, seed: (preprocessing.decode(encoded, seed), seed)).cache()
    for _ in decoded:
        pass
    return _rate(decoded, preprocessing.augment, seconds)


def preprocessing_rate(samples: Sequence[bytes], preprocessing: Preprocessing, seconds: float, finish: bool) -> float:
    """Of both stages, and with `finish` of the device's part too."""

    def work(encoded: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        image = preprocessing(encoded, seed)
        return preprocessing.preprocess_on_device(image[tf.newaxis], seed[tf.newaxis]) if finish else image

    return _rate(_seeded(samples), work, seconds)


def _seeded(samples: Sequence[bytes]) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices((list(samples), randomness.seeds_at(0, tf.range(len(samples)))))


@as_written
def _mapped(inputs: tf.data.Dataset, work: Callable[[tf.Tensor, tf.Tensor], Any]) -> tf.data.Dataset:
    return inputs.map(work, usable_cores(), deterministic=True).with_options(plain_options())


def _rate(inputs: tf.data.Dataset, work: _Work, seconds: float) -> float:
    """Only one value of each result comes back to Python, which would otherwise be the slowest stage."""
    results = _mapped(inputs.repeat(), lambda *example: tf.reshape(work(*example), [-1])[0]).ignore_errors()
    chunks = iter(results.batch(_CHUNK))
    next(chunks)
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds or not count:
        next(chunks)
        count += _CHUNK
    return count / elapsed
