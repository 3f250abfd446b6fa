"""Fetches records by number, reading neighbours in one piece. TensorFlow ops only, so it runs on any worker."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..records.record_set import RecordSet

_MAX_BUFFER_BYTES = 2**24


class RecordReader:
    """`fetch` gives datasets, not tensors: under determinism, tf.data runs nothing in parallel that unwraps one."""

    def __init__(self, records: RecordSet, streams: int = 1) -> None:
        self._streams = streams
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
        return self.fetch(numbers).get_single_element()

    def fetch(self, numbers: tf.Tensor) -> tf.data.Dataset:
        """The same, as a dataset's one element."""
        ascending = tf.argsort(numbers)
        wanted = tf.gather(numbers, ascending)
        parts = self._part_of(wanted)
        span_of = self._group_into_spans(wanted, parts)
        firsts = tf.math.segment_min(wanted, span_of)
        counts = tf.math.segment_max(wanted, span_of) - firsts + 1
        fetched = self._read_spans(tf.math.segment_min(parts, span_of), firsts, counts)
        places = wanted + tf.gather(tf.cumsum(counts, exclusive=True) - firsts, span_of)
        places = tf.gather(places, tf.math.invert_permutation(ascending))
        return fetched.map(lambda records: tf.gather(records, places))

    def fetch_or_blank(self, numbers: tf.Tensor) -> tf.data.Dataset:
        """The same, but a record that is known to be bad, or that cannot be read, comes out empty."""
        is_valid = tf.gather(self._bad_numbers, tf.searchsorted(self._bad_numbers, numbers)) != numbers
        valid = tf.boolean_mask(numbers, is_valid)
        places = tf.where(is_valid, tf.cumsum(tf.cast(is_valid, tf.int32)), 0)
        blank = tf.data.Dataset.from_tensors([""])
        together = tf.data.Dataset.from_tensors(valid).filter(lambda each: tf.size(each) > 0).flat_map(self.fetch)
        each = tf.data.Dataset.from_tensor_slices(valid).batch(1)
        one_by_one = (
            each.flat_map(lambda number: _first_of(self.fetch(number), blank)).unbatch().concatenate(blank.unbatch())
        )
        found = _first_of(together, one_by_one.batch(tf.size(valid, tf.int64) + 1))
        return found.map(lambda records: tf.gather(tf.concat([[""], records], axis=0), places))

    def parse(self, record: tf.Tensor, number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The encoded image and its label; in a multi-label set, its labels padded with -1."""
        parsers = [functools.partial(_image_in, record, key) for key in self._keys]
        if len(parsers) == 1:
            return parsers[0](), tf.gather(self._labels, number)
        image = tf.switch_case(self._keys_of_part[self._part_of(number[tf.newaxis])[0]], parsers)
        return image, tf.gather(self._labels, number)

    def sizes_of(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._sizes, numbers), tf.int64)

    def _part_of(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._part_starts, numbers, side="right") - 1

    def _group_into_spans(self, wanted: tf.Tensor, parts: tf.Tensor) -> tf.Tensor:
        starts, sizes = tf.gather(self._offsets, wanted), self.sizes_of(wanted)
        # Reading over a gap saves a bucket's requests. If it is no larger than the next record, at most half is waste.
        is_far = starts[1:] - (starts + sizes)[:-1] > (0 if self._is_local else sizes[1:])
        bad_before = tf.searchsorted(self._bad_numbers, wanted)  # A span must not run over a corrupt record.
        breaks = is_far | (parts[1:] != parts[:-1]) | (bad_before[1:] != bad_before[:-1])
        return tf.cumsum(tf.concat([[0], tf.cast(breaks, tf.int32)], axis=0))

    def _read_spans(self, parts: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor) -> tf.data.Dataset:
        lasts = firsts + counts - 1
        starts = tf.gather(self._offsets, firsts)
        lengths = tf.gather(self._offsets, lasts) + self.sizes_of(lasts) - starts
        # Each fill of the buffer is one request. Equal ones end where the span does.
        buffers = _divide_up(lengths, _divide_up(lengths, _MAX_BUFFER_BYTES))
        spans = tf.data.Dataset.from_tensor_slices((tf.gather(self._paths, parts), starts, buffers, counts))
        records = spans.flat_map(_span) if self._streams == 1 else _in_streams(spans, self._streams)
        # A shard that has shrunk since it was indexed ends early without an error. Taking from an empty vector has one.
        nothing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        return records.batch(tf.reduce_sum(counts), drop_remainder=True).concatenate(nothing).take(1)


def or_else(work: Callable[[Any], Any], argument: Any, fallback: Callable[[], Any]) -> Any:
    """A graph's try and except."""
    tried = tf.data.Dataset.from_tensors((argument,)).map(work)
    return _first_of(tried, tf.data.Dataset.range(1).map(lambda _: fallback())).get_single_element()


def _first_of(tried: tf.data.Dataset, fallback: tf.data.Dataset) -> tf.data.Dataset:
    return tried.ignore_errors().concatenate(fallback).take(1)


def _image_in(record: tf.Tensor, key: str) -> tf.Tensor:
    return tf.io.parse_single_example(record, {key: tf.io.FixedLenFeature([], tf.string)})[key]


def _span(path: tf.Tensor, start: tf.Tensor, buffer_bytes: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
    # `tf.data.TFRecordDataset` does not expose the op that seeks.
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type="", buffer_size=buffer_bytes, byte_offsets=start
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string)).take(count)


def _in_streams(spans: tf.data.Dataset, most_streams: int) -> tf.data.Dataset:
    """Each stream reads its share of the spans in turn."""

    def stream(paths: tf.Tensor, starts: tf.Tensor, buffers: tf.Tensor, counts: tf.Tensor) -> tf.data.Dataset:
        share = tf.data.Dataset.from_tensor_slices((paths, starts, buffers, counts))
        return share.flat_map(_span).batch(tf.reduce_sum(counts))

    shares = spans.batch(_divide_up(spans.cardinality(), most_streams))
    streams = shares.cardinality()
    # `interleave` waits on threads of its own; a parallel `map` would block those that decode.
    return shares.interleave(stream, streams, num_parallel_calls=streams, deterministic=True).unbatch()


def _divide_up(dividend: tf.Tensor, divisor: tf.Tensor | int) -> tf.Tensor:
    return -(-dividend // divisor)
