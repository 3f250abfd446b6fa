"""Reads TensorFlow checkpoints: ours, and the DELF trainer's, which have the same keys."""

import re
from typing import Any

from ...base.errors import reason
from ...base.files import checkpoint_files
from ...base.files.outputs import MARK
from ...settings.data import DELF_VALUE_RANGE
from ...settings.train import TrainSettings
from ..weight_names import untransposed
from .pretrained import Pretrained, Tensors, UnknownWeights, resnet_settings

_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def read_checkpoint(prefix: str, averaged: bool = False) -> Tensors:
    """The model's weights, from a whole checkpoint or a file of weights alone."""
    try:
        with checkpoint_files.reading(prefix) as reader:
            keys = [key for key in reader.get_variable_to_shape_map() if key.endswith(_SUFFIX)]
            keys = [key for key in keys if "/.OPTIMIZER" not in key]
            root = "model/" if any(key.startswith("model/") for key in keys) else ""
            tensors = {_name(key, root): reader.get_tensor(key) for key in keys if key.startswith(root)}
            averages = {_name(k, "ema/"): reader.get_tensor(k) for k in keys if averaged and k.startswith("ema/")}
    except checkpoint_files.READER_ERRORS as error:
        damage = checkpoint_files.find_damage(prefix)
        raise UnknownWeights(
            f"the checkpoint is damaged ({damage})" if damage else f"a read failed ({reason(error)}), so try again"
        ) from None
    if averaged and not averages:
        raise UnknownWeights("they have no averaged weights, since the run had no --ema_decay")
    return untransposed(tensors | averages)


def read_delf(prefix: str) -> Pretrained:
    """Without a config.json, the shapes tell the model. What they cannot tell keeps the DELF trainer's default."""
    tensors = read_checkpoint(prefix)
    tensors.pop("save_counter", None)
    with checkpoint_files.reading(prefix) as reader:
        is_ours = reader.has_tensor(_OBJECT_GRAPH) and MARK.encode() in reader.get_tensor(_OBJECT_GRAPH)
    if is_ours:
        raise UnknownWeights(
            "evenstep wrote them, and only their run's config.json tells their input. Put it beside them"
        )
    if "backbone/conv1/bias" not in tensors or "attention/conv1/kernel" not in tensors:
        raise UnknownWeights("they are neither evenstep's nor the DELF trainer's")
    suggested: dict[str, Any] = {"task": "delf", "use_autoencoder": "autoencoder/conv1/bias" in tensors}
    if suggested["use_autoencoder"]:
        suggested["autoencoder_dimensions"] = len(tensors["autoencoder/conv1/bias"])
    if "cosine_weights" in tensors:
        suggested["delg_global_features"], suggested["delg_embedding_layer_dim"] = True, len(tensors["cosine_weights"])
        suggested["delg_scale_factor_init"] = float(tensors["scale_factor"])
    untold = ("image_size", "block3_strides", *(("delg_gem_power",) if "cosine_weights" in tensors else ()))
    assumed = {name: getattr(TrainSettings, name) for name in untold}
    required = resnet_settings(tensors, "delf") | {"value_range": DELF_VALUE_RANGE}
    return Pretrained(tensors, required, suggested | assumed, assumed=assumed)


def _name(key: str, root: str) -> str:
    """Checkpoints write a slash within a name as .S, and a dot as two."""
    return re.sub(r"\.([S.])", lambda match: "/" if match[1] == "S" else ".", key[len(root) : -len(_SUFFIX)])
