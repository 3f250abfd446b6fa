"""Cuts windows of the order into pieces to fetch, to bound memory and keep many reads going. No batch changes."""

import dataclasses

import tensorflow as tf

from ...base.parallel import usable_cores
from .class_order import ClassOrder
from .order import Order

BYTES_AT_ONCE = 2**30
_FEWEST_RECORDS_PER_STREAM, _RECORDS_PER_STREAM = 8, 32
_VALIDATION_PIECES = 4
_STREAMS_PER_CORE = 16  # They mostly wait.
_MOST_STREAMS = 128  # With reading ahead and validation, six times as many files may be open. A usual limit is 1,024.


def _stream_count() -> int:
    return min(_STREAMS_PER_CORE * usable_cores(), _MOST_STREAMS)


@dataclasses.dataclass(frozen=True)
class Pieces:
    """The pieces that are fetched at once share BYTES_AT_ONCE. tf.data reads twice as many ahead."""

    at_once: int
    most_slots: int
    streams_each: int = 1

    @classmethod
    def for_training(cls, order: Order | ClassOrder, repeats: int) -> "Pieces":
        """Blocks are read whole only in long pieces. Single records gain nothing so, and a stream takes a few."""
        if order.block > 1:
            return cls(1, order.window * repeats, _stream_count())
        # A small batch would otherwise have the records of hundreds of steps waiting in memory.
        records = min(max(order.batch_size // 2, _FEWEST_RECORDS_PER_STREAM), _RECORDS_PER_STREAM)
        return cls(min(_stream_count(), -(-order.examples // _RECORDS_PER_STREAM)), records * repeats)

    @classmethod
    def for_validation(cls, window: int) -> "Pieces":
        return cls(_VALIDATION_PIECES, window, _stream_count() // _VALIDATION_PIECES)

    @property
    def most_bytes(self) -> int:
        """Not counting a piece's last record."""
        return BYTES_AT_ONCE // self.at_once

    def cut(self, positions: tf.Tensor, numbers: tf.Tensor, sizes: tf.Tensor, urgent_end: int) -> tf.data.Dataset:
        """Positions before `urgent_end` wait for no later ones."""
        by_bytes = tf.cumsum(sizes, exclusive=True) // self.most_bytes
        by_slots = tf.range(tf.size(sizes, tf.int64)) // self.most_slots
        lengths = tf.unique_with_counts(by_bytes + by_slots + tf.cast(positions >= urgent_end, tf.int64)).count
        ends = tf.cumsum(lengths)
        bounds = tf.data.Dataset.from_tensor_slices((ends - lengths, ends))
        return bounds.map(lambda start, end: (positions[start:end], numbers[start:end]))
