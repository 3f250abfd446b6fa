"""Records in which an image has any number of classes."""

from evenstep.datasets.records import schema, tfrecord
from evenstep.datasets.records.shard_index import NO_LABEL, scan
from tests.samples import dot, write_shard


def shard_of(path, labels):
    images = [schema.EncodedImage(dot(30 * number % 256), "PNG", 1, 1) for number in range(len(labels))]
    return write_shard(path, [schema.serialize(image, b"id", each) for image, each in zip(images, labels, strict=True)])


def test_a_record_holds_all_of_its_classes_or_none(tmp_path):
    path = str(shard_of(tmp_path / "shard", [[], [2, 0, 2], [1]]))
    index = scan(tfrecord.plain_chunks(path, tfrecord.PLAIN), schema.Keys())
    assert index.keys.label == schema.LABEL_SET_KEY and not index.bad_records
    assert index.labels.tolist() == [[NO_LABEL, NO_LABEL], [0, 2], [1, NO_LABEL]]
