"""Fetches records by number, reading neighbours in one piece. TensorFlow ops only, so it runs on any worker."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..records.record_set import RecordSet

_MAX_BUFFER_BYTES = 2**24
_REMOTE_PARALLEL_READS = 32
_REMOTE_MAX_GAP = 8  # Reading over a few unwanted records is cheaper than another request.


class RecordReader:
    def __init__(self, records: RecordSet) -> None:
        self._paths = tf.constant([os.fsencode(part.plain_path) for part in records.parts])
        self._part_starts = tf.constant(records.part_starts)
        self._offsets = tf.constant(records.offsets)
        self._sizes = tf.constant(records.sizes)
        self._bad_numbers = tf.constant([*sorted(records.bad_records), len(records)], tf.int64)
        self._is_local = all(records.reads_locally)
        self._keys = sorted({part.keys.image for part in records.parts if part.positions})
        self._keys_of_part = tf.constant([self._keys.index(p.keys.image) if p.positions else 0 for p in records.parts])
        # From the index and not from the records, since classes may have been renumbered by their names.
        labels = np.maximum(records.labels, -1)
        self._labels = tf.constant(labels if records.is_multi_label else labels[:, 0])

    def read(self, numbers: tf.Tensor) -> tf.Tensor:
        """The serialised records, in the order of `numbers`."""
        ascending = tf.argsort(numbers)
        wanted = tf.gather(numbers, ascending)
        parts = self._part_of(wanted)
        span_of = self._group_into_spans(wanted, parts)
        firsts = tf.math.segment_min(wanted, span_of)
        counts = tf.math.segment_max(wanted, span_of) - firsts + 1
        fetched = self._read_spans(tf.math.segment_min(parts, span_of), firsts, counts)
        places = wanted + tf.gather(tf.cumsum(counts, exclusive=True) - firsts, span_of)
        return tf.gather(fetched, tf.gather(places, tf.math.invert_permutation(ascending)))

    def read_or_blank(self, numbers: tf.Tensor) -> tf.Tensor:
        """The same, but a record that is known to be bad_record_keys, or that cannot be read, comes out empty."""
        is_valid = tf.gather(self._bad_numbers, tf.searchsorted(self._bad_numbers, numbers)) != numbers
        sound = tf.boolean_mask(numbers, is_valid)

        def one_by_one() -> tf.Tensor:
            each = tf.data.Dataset.from_tensor_slices(sound).batch(1)
            records = each.map(lambda number: or_else(self.read, number, lambda: tf.constant([""]))).unbatch()
            return records.batch(tf.size(sound, tf.int64)).get_single_element()

        nothing = tf.zeros([0], tf.string)
        found = tf.cond(tf.size(sound) > 0, lambda: or_else(self.read, sound, one_by_one), lambda: nothing)
        return tf.gather(
            tf.concat([[""], found], axis=0), tf.where(is_valid, tf.cumsum(tf.cast(is_valid, tf.int32)), 0)
        )

    def parse(self, record: tf.Tensor, number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The encoded image and its label; in a multi-label set, its labels padded with -1."""
        parsers = [functools.partial(_image_in, record, key) for key in self._keys]
        if len(parsers) == 1:
            return parsers[0](), tf.gather(self._labels, number)
        image = tf.switch_case(self._keys_of_part[self._part_of(number[tf.newaxis])[0]], parsers)
        return image, tf.gather(self._labels, number)

    def _part_of(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._part_starts, numbers, side="right") - 1

    def _group_into_spans(self, wanted: tf.Tensor, parts: tf.Tensor) -> tf.Tensor:
        max_gap = 1 if self._is_local else _REMOTE_MAX_GAP
        bad_before = tf.searchsorted(self._bad_numbers, wanted)  # A span must not run over a corrupt record.
        breaks = (wanted[1:] - wanted[:-1] > max_gap) | (parts[1:] != parts[:-1]) | (bad_before[1:] != bad_before[:-1])
        return tf.cumsum(tf.concat([[0], tf.cast(breaks, tf.int32)], axis=0))

    def _read_spans(self, parts: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        lasts = firsts + counts - 1
        starts = tf.gather(self._offsets, firsts)
        ends = tf.gather(self._offsets, lasts) + tf.cast(tf.gather(self._sizes, lasts), tf.int64)
        buffers = tf.minimum(ends - starts, _MAX_BUFFER_BYTES)
        spans = tf.data.Dataset.from_tensor_slices((tf.gather(self._paths, parts), starts, buffers, counts))
        if self._is_local:
            records = spans.flat_map(_span)
        else:
            # `interleave` waits on threads of its own; a parallel `map` would block those that decode.
            reads = _REMOTE_PARALLEL_READS
            records = spans.interleave(_span_as_vector, reads, num_parallel_calls=reads, deterministic=True).unbatch()
        # A shard that has shrunk since it was indexed ends early without an error of its own.
        total = tf.reduce_sum(counts)
        return records.batch(total, drop_remainder=True).get_single_element()


def or_else(work: Callable[[Any], Any], argument: Any, fallback: Callable[[], Any]) -> Any:
    """A graph's try and except."""
    tried = tf.data.Dataset.from_tensors((argument,)).map(work).ignore_errors()
    return tried.concatenate(tf.data.Dataset.range(1).map(lambda _: fallback())).take(1).get_single_element()


def _image_in(record: tf.Tensor, key: str) -> tf.Tensor:
    return tf.io.parse_single_example(record, {key: tf.io.FixedLenFeature([], tf.string)})[key]


def _span(path: tf.Tensor, start: tf.Tensor, buffer_bytes: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
    # `tf.data.TFRecordDataset` does not expose the op that seeks.
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type="", buffer_size=buffer_bytes, byte_offsets=start
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string)).take(count)


def _span_as_vector(path: tf.Tensor, start: tf.Tensor, buffer_bytes: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
    return _span(path, start, buffer_bytes, count).batch(count)
