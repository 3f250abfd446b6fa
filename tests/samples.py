"""Small inputs made on the spot."""

import io
import struct
import zlib

import numpy as np
import tensorflow as tf
from PIL import Image

from evenstep.datasets.building.encoding import encode_rgb
from evenstep.datasets.records import schema


def write_photos(folder, counts):
    """JPEGs of many sizes: coloured noise, tinted by class."""
    random = np.random.default_rng(0)
    for number, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 160, (6, 6, 3), np.uint8)
            pixels[..., number % 3] += 90
            size = tuple(random.integers(30, 60, 2))
            Image.fromarray(pixels).resize(size).save(folder / name / f"{index}.jpg")
    return folder


def encoded(pixels, image_format="PNG", **options):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, image_format, **options)
    return content.getvalue()


def numbered_record(number, label=None):
    """A record whose pixels tell its number, as does its label unless one is given."""
    image = encode_rgb(Image.new("RGB", (4, 4 + number % 5), (number % 256,) * 3))
    return schema.serialize(image, b"%d" % number, number if label is None else label)


def write_shard(path, records, compression=None):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return str(path)


def read_examples(folder, split):
    paths = sorted(map(str, folder.glob(f"{split}-*")))
    features = [
        tf.train.Example.FromString(record.numpy()).features.feature for record in tf.data.TFRecordDataset(paths)
    ]
    return [
        {key: getattr(value, value.WhichOneof("kind")).value[0] for key, value in each.items()} for each in features
    ]


def idx_bytes(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def example(**features):
    """A record in anyone's schema; `__` in a name stands for `/`."""
    made = tf.train.Example()
    for name, value in features.items():
        values = value if isinstance(value, list) else [value]
        kind = {bytes: "bytes_list", float: "float_list"}.get(type(values[0]) if values else int, "int64_list")
        getattr(made.features.feature[name.replace("__", "/")], kind).MergeFrom(
            type(getattr(tf.train.Feature(), kind))(value=values)
        )
    return made.SerializeToString(deterministic=True)


def dot(shade=0):
    return encoded(np.full((2, 2, 3), shade, np.uint8))


def raw_png(width, height, depth=8, colour_type=0, rows=b"", transparent=None):
    """Pillow cannot write most of these."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    key = chunk(b"tRNS", transparent) if transparent else b""
    return b"\x89PNG\r\n\x1a\n" + header + key + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
