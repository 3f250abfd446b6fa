"""Reads Keras's ResNet-50 from an .h5 file: the old one that the DELF trainer names, Keras 2's or Keras 3's."""

import io
from collections.abc import Iterator
from typing import Any

import h5py
import ml_dtypes
import numpy as np

from ...base.errors import reason
from ...base.files import storage
from ..backbones.resnet import unit_name
from .pretrained import Pretrained, Rule, Tensors, UnknownWeights, evaluation_string, renamed, resnet_settings

# Keras subtracts these from pixels of 0 to 255, and does not scale them.
_NORMALISATION = "vgg_value_range([123.68, 116.779, 103.939], [1, 1, 1])"
_EVAL = evaluation_string("bilinear", 0.875)  # ImageNet's customary crop.
_PARTS = {1: ("kernel",), 2: ("kernel", "bias"), 4: ("gamma", "beta", "moving_mean", "moving_variance")}
_BRANCHES = {"1": "_shortcut", "2a": "2a", "2b": "2b", "2c": "2c"}
_RULES: list[Rule] = [
    (r"(conv1|conv1_conv)/(\w+)", r"backbone/conv1/\2"),
    (r"(bn_conv1|conv1_bn)/(\w+)", r"backbone/bn_conv1/\2"),
    (
        r"(res|bn)(\d[a-z])_branch(\w+)/(\w+)",
        lambda m: f"backbone/l{m[2]}/{m[1].replace('res', 'conv')}{_BRANCHES[m[3]]}/{m[4]}",
    ),
    (
        r"conv(\d)_block(\d+)_([0-3])_(conv|bn)/(\w+)",
        lambda m: f"backbone/{unit_name(int(m[1]) - 1, int(m[2]) - 1)}/{m[4]}{[*_BRANCHES.values()][int(m[3])]}/{m[5]}",
    ),
    (r"(fc1000|predictions|probs)/(\w+)", r"head/\2"),
]


def read_keras_resnet(path: str) -> Pretrained:
    theirs = _read_layers(path)
    tensors = renamed(theirs, _RULES)
    # The old network is DELF's own. Today's pads its pooling and has a smaller epsilon.
    required = resnet_settings(tensors, "keras" if "conv1_conv/kernel" in theirs else "delf")
    tensors["backbone/conv1/kernel"] = tensors["backbone/conv1/kernel"][:, :, ::-1]  # From BGR to RGB.
    assumed: dict[str, Any] = {"value_range": _NORMALISATION, "image_size": 224, "pp_eval": _EVAL}
    if "head/kernel" in tensors:
        assumed["loss"] = "sigmoid" if tensors["head/kernel"].shape[-1] == 1 else "softmax"
    # Training from such a file keeps the DELF trainer's image size and preprocessing.
    return Pretrained(tensors, required, assumed, assumed=assumed, prediction_only=["image_size", "pp_eval", "loss"])


def _read_layers(path: str) -> Tensors:
    """A layer's weights are told apart by their order, since their names vary between files."""
    content, tensors = io.BytesIO(storage.read_bytes(path)), {}
    try:
        with h5py.File(content, "r") as file:
            root = file.get("model_weights", file)
            for layer, weights in _keras2_layers(root) if "layer_names" in root.attrs else _keras3_layers(root):
                if weights and len(weights) not in _PARTS:
                    raise UnknownWeights(f"they hold the layer `{layer}`, which Keras's ResNet-50 does not have")
                for part, weight in zip(_PARTS.get(len(weights), ()), weights, strict=True):
                    tensors[f"{layer}/{part}"] = np.asarray(weight, np.float32)
    except OSError as error:
        raise UnknownWeights(f"the file is damaged ({reason(error)}), so download it again") from None
    return tensors


def _keras2_layers(root: h5py.Group) -> Iterator[tuple[str, list[h5py.Dataset]]]:
    for layer in map(_text, root.attrs["layer_names"]):
        yield layer, [root[layer][_text(name)] for name in root[layer].attrs["weight_names"]]


def _keras3_layers(model: h5py.Group) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Groups are called by class and number, such as conv2d_7. The layer's own name is an attribute, if anywhere."""
    if "layers" not in model:
        raise UnknownWeights("the file is HDF5, but holds no layers of Keras")
    for layer in model["layers"].values():
        if "layers" in layer:
            raise UnknownWeights("they hold a model within a model. Save the weights of the ResNet-50 alone")
        if weights := layer.get("vars"):
            if len(weights) and "name" not in weights.attrs:
                raise UnknownWeights(
                    "this .weights.h5 does not name its layers, as those of tf_keras and early Keras 3 do not. "
                    "Load it into a current Keras 3 and save it again"
                )
            yield _text(weights.attrs.get("name", "")), [_numbers(weights[str(n)]) for n in range(len(weights))]


def _numbers(weight: h5py.Dataset) -> np.ndarray:
    """Keras 3 saves bfloat16 as two opaque bytes."""
    return weight[()].view(ml_dtypes.bfloat16) if weight.attrs.get("dtype") == "bfloat16" else weight[()]


def _text(name: bytes | str) -> str:
    return name.decode() if isinstance(name, bytes) else name
