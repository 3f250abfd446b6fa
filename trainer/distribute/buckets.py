"""Packs many tensors into a few vectors, so that a step needs few collectives and no huge one."""

from collections.abc import Sequence

import tensorflow as tf

_BUCKET_ELEMENTS = 2**23
_LARGE_ELEMENTS = _BUCKET_ELEMENTS // 2  # A collective of its own costs such a tensor less than being copied.


class Buckets:
    """The layout follows from the shapes alone, so all hosts and all runs agree on it."""

    def __init__(self, shapes: Sequence[tf.TensorShape]) -> None:
        self._shapes = list(shapes)
        sizes = [shape.num_elements() for shape in shapes]
        self._members = [[number] for number, size in enumerate(sizes) if size >= _LARGE_ELEMENTS]
        room = -1
        for number, size in enumerate(sizes):
            if size < _LARGE_ELEMENTS:
                if size > room:
                    self._members.append([])
                    room = _BUCKET_ELEMENTS
                self._members[-1].append(number)
                room -= size
        self.sizes = [sum(sizes[number] for number in members) for members in self._members]

    def pack(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [tf.concat([tf.reshape(tensors[number], [-1]) for number in each], 0) for each in self._members]

    def unpack(self, buckets: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        pieces: dict[int, tf.Tensor] = {}
        for members, bucket in zip(self._members, buckets, strict=True):
            sizes = [self._shapes[number].num_elements() for number in members]
            pieces.update(zip(members, tf.split(bucket, sizes) if len(sizes) > 1 else [bucket], strict=True))
        return [tf.reshape(pieces[number], shape) for number, shape in enumerate(self._shapes)]


def sum_over_replicas(buckets: list[tf.Tensor]) -> list[tf.Tensor]:
    """One call each: given a list, TensorFlow would join it into one vector again."""
    replica = tf.distribute.get_replica_context()
    return buckets if replica.num_replicas_in_sync == 1 else [replica.all_reduce("SUM", each) for each in buckets]
