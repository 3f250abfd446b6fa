"""Tells a model's family from its configuration, and reads its input, weights and head."""

import functools
import re
from collections.abc import Callable

from ....settings.options import Values
from .. import configs, hub
from ..configs import Config
from ..pretrained import Pretrained, Tensors, UnknownWeights
from . import convnexts, efficientnets, resnets, timm_vits, transformers_vits
from .tensor_files import Reader, drop_head, read_tensors

Family = Callable[[Reader, Config], tuple[Tensors, Values]]  # It gives the tensors, and the backbone with its options.
# By a pattern for the `architecture`.
_TIMM: dict[str, Family] = {
    resnets.TIMM_NAMES: resnets.read_timm,
    timm_vits.NAMES: timm_vits.read_vit,
    convnexts.TIMM_NAMES: convnexts.read_timm,
    efficientnets.NAMES: efficientnets.read_timm,
}
# By `model_type`, with the image processor that Transformers takes if the files name none.
_TRANSFORMERS: dict[str, tuple[Family, str]] = {
    "resnet": (resnets.read_transformers, "ConvNext"),
    "vit": (transformers_vits.read_vit, "ViT"),
    **dict.fromkeys(["dinov2", "dinov2_with_registers"], (transformers_vits.read_vit, "Bit")),
    **dict.fromkeys(["clip", "clip_vision_model"], (transformers_vits.read_clip, "CLIP")),
    **dict.fromkeys(["siglip", "siglip_vision_model"], (transformers_vits.read_siglip, "Siglip")),
    **dict.fromkeys(["convnext", "convnextv2"], (convnexts.read_transformers, "ConvNext")),
}
_FAMILIES = (
    "timm's plain ResNets, ViTs, ConvNeXts, MobileNetV3 and EfficientNets, and from Transformers ResNets, ViTs, "
    "DINOv2, CLIP, SigLIP and ConvNeXts"
)


def read_pytorch(source: str) -> Pretrained:
    commit = hub.commit_of(source)
    config = hub.read_json(source, hub.CONFIG, commit)
    read, processor = family_of(config)
    # The first names code that replaces the library's model.
    configs.require(config, auto_map=[], quantization_config=[], pruned_heads=[{}], num_channels=[3])
    if processor:
        value_range, suggested = configs.processor_input(hub.read_processor(source, commit), processor)
    else:
        value_range, suggested = configs.timm_input(config)
    tensors, architecture = read(functools.partial(read_tensors, source, commit), config)
    if "head/bias" in tensors:
        loss = configs.head_loss(config, len(tensors["head/bias"]))
        if loss is None:
            drop_head(tensors, "is a regression, which gives no class probabilities")
        elif loss == "sigmoid":
            suggested["loss"] = loss
    outputs = len(tensors.get("head/bias", ()))
    names = configs.class_names(config, outputs)
    if not names and outputs == 1000 and "in1k" in configs.timm_usage(config).get("tag", ""):
        names = hub.imagenet_names(may_download=bool(commit))
    return Pretrained(tensors, {**architecture, "value_range": value_range}, suggested, names, revision=commit)


def family_of(config: Config) -> tuple[Family, str]:
    """The reader, and for a model of Transformers its usual image processor."""
    kind = config.get("architecture") or config.get("model_type")
    if config.get("architecture"):
        found = next(((read, "") for names, read in _TIMM.items() if re.fullmatch(names, str(kind))), None)
    else:
        found = _TRANSFORMERS.get(str(kind))
    if found is None:
        raise UnknownWeights(f"their architecture is {kind}, and evenstep reads {_FAMILIES}")
    return found
