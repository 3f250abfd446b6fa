"""Small inputs made on the spot."""

import io
import json
import struct
import tarfile
import zlib

import numpy as np
import tensorflow as tf
from PIL import Image
from safetensors.numpy import save_file

from evenstep.datasets.building.encoding import encode_rgb
from evenstep.datasets.records import schema
from evenstep.retrieval.manifest import MODEL_FOLDER, Manifest, write_manifest


def write_photos(folder, counts, seed=0):
    """JPEGs of many sizes: coloured noise, tinted by class."""
    random = np.random.default_rng(seed)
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


def write_files(folder, *names):
    """A user's own files. Returns them as `snapshot` would."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return {folder / name: b"mine" for name in names}


def tar_bytes(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def _resnet18_tensors(random):
    def conv(name, norm, outputs, inputs, side):
        kernel = random.standard_normal((outputs, inputs, side, side), np.float32) / (side * inputs**0.5)
        centres = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
        return {f"{name}.weight": kernel} | {
            f"{norm}.{part}": random.normal(centre, 0.05, outputs) for part, centre in centres.items()
        }

    tensors, inputs = conv("conv1", "bn1", 64, 3, 7), 64
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        for unit in (f"layer{stage}.0", f"layer{stage}.1"):
            tensors |= conv(f"{unit}.conv1", f"{unit}.bn1", width, inputs, 3)
            tensors |= conv(f"{unit}.conv2", f"{unit}.bn2", width, width, 3)
            if inputs != width:
                tensors |= conv(f"{unit}.downsample.0", f"{unit}.downsample.1", width, inputs, 1)
            inputs = width
    return tensors | {"fc.weight": random.normal(0, 0.01, (1000, 512)), "fc.bias": np.zeros(1000)}


def _dinov2_tensors(random):
    shapes = {"embeddings.cls_token": (1, 1, 8), "embeddings.position_embeddings": (1, 5, 8)}
    layers = {"embeddings.patch_embeddings.projection": (8, 3, 14, 14), "layernorm": (8,)}
    block = {f"attention.{name}": (8, 8) for name in ("attention.query", "attention.key", "attention.value")}
    block |= {"attention.output.dense": (8, 8), "norm1": (8,), "norm2": (8,), "mlp.fc1": (32, 8), "mlp.fc2": (8, 32)}
    for name, shape in (layers | {f"encoder.layer.0.{name}": shape for name, shape in block.items()}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    shapes |= {f"encoder.layer.0.layer_scale{number}.lambda1": (8,) for number in (1, 2)}
    return {name: random.normal(0, 0.1, shape) for name, shape in shapes.items()}


def write_hub_models(folder):
    """timm's ResNet-18 with random weights, and a tiny DINOv2, each in a folder of its repository's name."""
    random, mean, deviation = np.random.default_rng(0), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    usage = {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95, "mean": mean, "std": deviation}
    processor = {"size": {"shortest_edge": 32}, "crop_size": 28, "image_mean": mean, "image_std": deviation}
    models = {
        "timm/resnet18.a1_in1k": (_resnet18_tensors, {"config": {"architecture": "resnet18", "pretrained_cfg": usage}}),
        "facebook/dinov2-small": (
            _dinov2_tensors,
            {"config": {"model_type": "dinov2", "num_attention_heads": 2}, "preprocessor_config": processor},
        ),
    }
    for repository, (make_tensors, documents) in models.items():
        (folder / repository).mkdir(parents=True)
        tensors = {name: each.astype(np.float32) for name, each in make_tensors(random).items()}
        save_file(tensors, folder / repository / "model.safetensors")
        for name, document in documents.items():
            (folder / repository / f"{name}.json").write_text(json.dumps(document))
    return folder


CUT_SHORT = dot()[:-30]  # Its header is valid, so only decoding shows it.


def shard_with(path, bad, shade=0):
    records = [example(image=bad.get(n, dot(10 * n + shade)), label=n % 3, id=b"photo%d" % n) for n in range(20)]
    return write_shard(path, records)


def empty_index(folder):
    (folder / MODEL_FOLDER).mkdir(parents=True)
    write_manifest(str(folder), Manifest("model", "", [1.0], 0))
    return str(folder)
