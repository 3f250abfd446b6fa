"""Reads timm's ResNets, and the ResNets, ViTs and DINOv2 of Transformers, from safetensors files."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np
import safetensors

from ...base.console import notice
from ..backbones.resnet import DEPTHS, unit_name
from . import configs, hub
from .configs import Config
from .pretrained import (
    Pretrained,
    Rule,
    Tensors,
    UnknownWeights,
    renamed,
    resnet_settings,
    vit_settings,
    with_position_grid,
)

_Reader = Callable[[Sequence[Rule]], Tensors]  # Called late, so that a refusal costs no download.
_FAMILIES = "timm's plain ResNets, and the ResNets, ViTs and DINOv2 of Transformers"
_NORM_PARTS = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


def _in_unit(first_stage: int, layer: Callable[[re.Match[str]], str]) -> Callable[[re.Match[str]], str]:
    return lambda m: f"backbone/{unit_name(int(m[1]) + 1 - first_stage, int(m[2]))}/{layer(m)}/{m['part']}"


_PART = r"\.(?P<part>\w+)"
_UNUSED: list[Rule] = [(r".*\.num_batches_tracked|.*\.mask_token|(vit\.)?pooler\..*", None)]
_TIMM_RULES: list[Rule] = [
    (r"conv1" + _PART, r"backbone/conv1/\1"),
    (r"bn1" + _PART, r"backbone/bn_conv1/\1"),
    (r"layer(\d)\.(\d+)\.(conv|bn)([123])" + _PART, _in_unit(1, lambda m: f"{m[3]}2{'abc'[int(m[4]) - 1]}")),
    (r"layer(\d)\.(\d+)\.downsample\.([01])" + _PART, _in_unit(1, lambda m: f"{('conv', 'bn')[int(m[3])]}_shortcut")),
    (r"fc" + _PART, r"head/\1"),
]
_STAGE, _KIND = r"(?:resnet\.)?encoder\.stages\.(\d)\.layers\.(\d+)\.", {"convolution": "conv", "normalization": "bn"}
_RESNET_RULES: list[Rule] = [
    (r"(?:resnet\.)?embedder\.embedder\.convolution" + _PART, r"backbone/conv1/\1"),
    (r"(?:resnet\.)?embedder\.embedder\.normalization" + _PART, r"backbone/bn_conv1/\1"),
    (_STAGE + r"layer\.([012])\.(\w+)" + _PART, _in_unit(0, lambda m: f"{_KIND[m[4]]}2{'abc'[int(m[3])]}")),
    (_STAGE + r"shortcut\.(\w+)" + _PART, _in_unit(0, lambda m: f"{_KIND[m[3]]}_shortcut")),
    (r"classifier\.1" + _PART, r"head/\1"),
]
_TOP = r"(?:vit\.|dinov2\.)?"
_LAYER = _TOP + r"encoder\.layer\.(\d+)\."
_VIT_RULES: list[Rule] = [
    (_TOP + r"embeddings\.cls_token", "backbone/token"),
    (_TOP + r"embeddings\.position_embeddings", "backbone/positions"),
    (_TOP + r"embeddings\.patch_embeddings\.projection" + _PART, r"backbone/patches/\1"),
    (_LAYER + r"attention\.attention\.(query|key|value)" + _PART, r"backbone/encoder\1/\2/\3"),
    (_LAYER + r"attention\.output\.dense" + _PART, r"backbone/encoder\1/out/\2"),
    (_LAYER + r"(?:layernorm_before|norm1)" + _PART, r"backbone/encoder\1/norm1/\2"),
    (_LAYER + r"(?:layernorm_after|norm2)" + _PART, r"backbone/encoder\1/norm2/\2"),
    (_LAYER + r"(?:intermediate\.dense|mlp\.fc1)" + _PART, r"backbone/encoder\1/mlp1/\2"),
    (_LAYER + r"(?:output\.dense|mlp\.fc2)" + _PART, r"backbone/encoder\1/mlp2/\2"),
    (_LAYER + r"layer_scale([12])\.lambda1", r"backbone/encoder\1/scale\2"),
    (_TOP + r"layernorm" + _PART, r"backbone/norm/\1"),
    (r"classifier" + _PART, r"head/\1"),
]


def read_pytorch(source: str) -> Pretrained:
    commit = hub.commit_of(source)
    config = hub.read_json(source, hub.CONFIG, commit)
    kind, is_timms = config.get("architecture") or config.get("model_type"), bool(config.get("architecture"))
    if kind not in ([f"resnet{depth}" for depth in DEPTHS] if is_timms else ["resnet", "vit", "dinov2"]):
        raise UnknownWeights(f"their architecture is {kind}, and evenstep reads {_FAMILIES}")
    # The first names code that replaces the library's model.
    configs.require(config, auto_map=[], quantization_config=[], pruned_heads=[{}], num_channels=[3])
    if is_timms:
        value_range, suggested = configs.timm_input(config)
    else:
        value_range, suggested = configs.processor_input(hub.read_json(source, hub.PREPROCESSOR, commit), str(kind))
    read = _timm_resnet if is_timms else _transformers_resnet if kind == "resnet" else _transformers_vit
    tensors, architecture = read(lambda rules: _read(hub.fetch(source, hub.WEIGHTS, commit), rules), config)
    if "head/bias" in tensors:
        loss = configs.head_loss(config, len(tensors["head/bias"]))
        if loss is None:
            _drop_head(tensors, "is a regression, which gives no class probabilities")
        elif loss == "sigmoid":
            suggested["loss"] = loss
    outputs = len(tensors.get("head/bias", ()))
    names = configs.class_names(config, outputs)
    if not names and outputs == 1000 and "in1k" in configs.timm_usage(config).get("tag", ""):
        names = hub.imagenet_names(may_download=bool(commit))
    return Pretrained(tensors, architecture | {"value_range": value_range}, suggested, names, revision=commit)


def _timm_resnet(read: _Reader, config: Config) -> tuple[Tensors, dict[str, Any]]:
    tensors = read(_TIMM_RULES)
    settings = resnet_settings(tensors, "torchvision")
    configs.require(config, architecture=[settings["backbone"]])
    return tensors, settings


def _transformers_resnet(read: _Reader, config: Config) -> tuple[Tensors, dict[str, Any]]:
    configs.require(config, hidden_act=["relu"], downsample_in_first_stage=[False], downsample_in_bottleneck=[False])
    tensors = read(_RESNET_RULES)
    settings = resnet_settings(tensors, "torchvision")
    configs.require(config, depths=[[*DEPTHS[int(settings["backbone"].removeprefix("resnet"))]]])
    return tensors, settings


def _transformers_vit(read: _Reader, config: Config) -> tuple[Tensors, dict[str, Any]]:
    configs.require(config, hidden_act=["gelu"], qkv_bias=[True], use_swiglu_ffn=[False])
    for name in config.keys() & {"image_size", "patch_size"}:  # 4 x 16 positions would pass for 8 x 8.
        configs.square_side(name, config[name])
    tensors = with_position_grid(read(_VIT_RULES))
    configs.require(config, num_hidden_layers=[sum(name.endswith("/mlp1/bias") for name in tensors)])
    if len(tensors.get("head/kernel", ())) > len(tensors["backbone/token"]):
        _drop_head(tensors, "also reads the mean of the patches, as DINOv2's does and evenstep's does not")
    epsilon = config.get("layer_norm_eps", 1e-12 if config["model_type"] == "vit" else 1e-6)
    return tensors, vit_settings(tensors, config.get("num_attention_heads", 12), exact_gelu=True, epsilon=epsilon)


def _drop_head(tensors: Tensors, why: str) -> None:
    notice(f"the weights' head is left out: it {why}.")
    del tensors["head/kernel"], tensors["head/bias"]


def _read(path: str, rules: Sequence[Rule]) -> Tensors:
    try:
        with safetensors.safe_open(path, "np") as file:
            names = file.keys()
            theirs = renamed({name: file.get_tensor(name) for name in names}, [*_UNUSED, *rules])
    except safetensors.SafetensorError as error:
        raise UnknownWeights(f"{hub.WEIGHTS} is damaged ({error}), so download it again") from None
    return dict(_in_keras_form(name, tensor.astype(np.float32, copy=False)) for name, tensor in theirs.items())


def _in_keras_form(name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    layer, _, part = name.rpartition("/")
    if layer.rpartition("/")[2].startswith(("bn", "norm")):
        return f"{layer}/{_NORM_PARTS[part]}", tensor
    if part == "weight":
        return f"{layer}/kernel", tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
    return name, tensor
