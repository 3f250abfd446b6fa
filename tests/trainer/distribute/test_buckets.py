import numpy as np
import tensorflow as tf

from evenstep.trainer.distribute import buckets


def test_small_tensors_share_buckets_and_large_ones_do_not(monkeypatch):
    monkeypatch.setattr(buckets, "_BUCKET_ELEMENTS", 20)
    monkeypatch.setattr(buckets, "_LARGE_ELEMENTS", 10)
    shapes = [[3, 3], [], [5, 6], [9], [0], [2, 2], [10]]
    tensors = [tf.random.stateless_normal(shape, [number, 0]) for number, shape in enumerate(shapes)]
    layout = buckets.Buckets([each.shape for each in tensors])
    packed = layout.pack(tensors)
    assert layout.sizes == [len(each) for each in packed] == [30, 10, 19, 4]
    for unpacked, tensor in zip(layout.unpack(packed), tensors, strict=True):
        np.testing.assert_array_equal(unpacked, tensor, strict=True)
