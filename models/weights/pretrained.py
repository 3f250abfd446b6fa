"""Pretrained weights, with what they say about the model and its input."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...base.calls import options_text
from ...settings.options import Values
from ..backbones import resnet, vit

Tensors = dict[str, np.ndarray]  # By our names: see `models.weight_names`.
Rule = tuple[str, str | Callable[[re.Match[str]], str] | None]
_CLASS_LAYERS = ("head/kernel", "desc_classification/kernel", "cosine_weights")


class UnknownWeights(Exception):
    """The text completes "These weights cannot be used: ..."."""


@dataclasses.dataclass(frozen=True)
class Pretrained:
    tensors: Tensors
    required: Values  # Settings that the weights are of no use without.
    suggested: Values  # Settings that they were made with, and that flags and recipes may change.
    class_names: Sequence[str] = ()
    channels: int = 3
    assumed: Values = dataclasses.field(default_factory=dict)  # Those of `suggested` that the files do not state.
    revision: str = ""  # The Hub's commit that was read.
    prediction_only: Sequence[str] = ()  # Names in `suggested` for which training keeps its own defaults.
    logdir: str = ""  # Of the run that made them, if evenstep did.
    calibration: float = 1.0  # The temperature of their probabilities.

    def for_training(self) -> "Pretrained":
        suggested, assumed = (
            {name: value for name, value in values.items() if name not in self.prediction_only}
            for values in (self.suggested, self.assumed)
        )
        return dataclasses.replace(self, suggested=suggested, assumed=assumed)

    @property
    def num_classes(self) -> int:
        return next((self.tensors[name].shape[-1] for name in _CLASS_LAYERS if name in self.tensors), 0)


def new_names(names: Iterable[str], rules: Sequence[Rule]) -> dict[str, str]:
    """Applies the first rule whose pattern is a tensor's whole name. None drops it, and no rule at all is an error."""
    result = {}
    for name in names:
        match, new = next(((found, new) for old, new in rules if (found := re.fullmatch(old, name))), (None, None))
        if match is None:
            raise UnknownWeights(f"they hold `{name}`, which no model of evenstep has")
        if new is not None:
            result[name] = match.expand(new) if isinstance(new, str) else new(match)
    return result


def renamed(tensors: Mapping[str, np.ndarray], rules: Sequence[Rule]) -> Tensors:
    return {new: tensors[old] for old, new in new_names(tensors, rules).items()}


def resnet_settings(tensors: Tensors, variant: str) -> dict[str, Any]:
    units = {name.split("/")[1] for name in tensors if re.match(r"backbone/l\d[a-z]+/", name)}
    depths = tuple(sum(unit.startswith(f"l{stage}") for unit in units) for stage in (2, 3, 4, 5))
    is_bottleneck = "backbone/l2a/conv2c/kernel" in tensors
    for depth, known in resnet.DEPTHS.items():
        if known == depths and is_bottleneck == (depth >= 50):
            return {"backbone": f"resnet{depth}", "backbone_options": options_text({"variant": variant})}
    raise UnknownWeights(f"they are of no ResNet-18, -34, -50, -101 or -152, having stages of {depths} units")


def vit_settings(tensors: Tensors, heads: int, gelu: str, epsilon: float, **stated: Any) -> dict[str, Any]:
    """Every option that changes the function, so that no recipe or flag can. `gelu` is exact, tanh or quick."""
    patch, _, _, width = tensors["backbone/patches/kernel"].shape
    depth = len({name.split("/")[1] for name in tensors if name.startswith("backbone/encoder")})
    measures = {"width": width, "depth": depth, "mlp": len(tensors["backbone/encoder0/mlp1/bias"]), "heads": heads}
    size, has_token = min(vit.SIZES, key=lambda name: abs(vit.SIZES[name][0] - width)), "backbone/token" in tensors
    options = {
        "exact_gelu": gelu == "exact",
        "quick_gelu": gelu == "quick",
        "epsilon": epsilon,
        "positions": "learned" if "backbone/positions" in tensors else "sincos2d",
        "antialias": False,
        "pool": "attention" if "backbone/pooling/probe" in tensors else "token" if has_token else "mean",
        "token_position": "backbone/token_position" in tensors,
        "registers": len(tensors.get("backbone/registers", ())),
        "first_norm": "backbone/norm_first/gamma" in tensors,
        "last_norm": "before",
        "projection": tensors["backbone/projection/kernel"].shape[1] if "backbone/projection/kernel" in tensors else 0,
        "pre_logits": len(tensors.get("backbone/pre_logits/bias", ())),
        "layer_scale": "backbone/encoder0/scale1" in tensors,
        **measures,
        **stated,
    }
    options["unpooled_token"] = has_token and options["pool"] != "token"
    return {"backbone": f"vit_{size}{patch}", "backbone_options": options_text(options)}


def with_position_grid(tensors: Tensors) -> Tensors:
    """Published embeddings are one row per token, the class token's first if it has one. Most have a batch axis."""
    result = dict(tensors)
    for name in result.keys() & {"backbone/token", "backbone/pooling/probe"}:
        result[name] = result[name].ravel()
    for name in result.keys() & {"backbone/registers", "backbone/positions"}:
        result[name] = result[name].reshape(result[name].shape[-2:])
    if not len(result.get("backbone/registers", ())):
        result.pop("backbone/registers", None)
    if "backbone/positions" in result:
        rows = result["backbone/positions"]
        side = int(len(rows) ** 0.5)
        if len(rows) - side**2 > ("backbone/token" in result):
            raise UnknownWeights(f"their {len(rows)} positions do not make a square grid")
        if len(rows) > side**2:
            result["backbone/token_position"] = rows[0]
        result["backbone/positions"] = rows[-(side**2) :].reshape(side, side, -1)
    return result


def normalisation(mean: Sequence[float], std: Sequence[float]) -> str:
    """The op for a mean and deviation on the scale of 0 to 1."""
    if np.allclose([mean, std], 0.5):
        return "value_range(-1, 1)"
    if np.allclose([mean, std], [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)]):
        return "vgg_value_range"
    return f"vgg_value_range({[round(255 * each, 4) for each in mean]}, {[round(255 * each, 4) for each in std]})"


def evaluation_string(method: str, crop_fraction: float | None, squash: bool = False) -> str:
    """As pipelines that resize with Pillow do. Without a crop, the image is always squashed to a square."""
    how = f'"{method}", antialias=True'
    resize = "resize" if squash else "resize_small"
    sizing = f"{resize}({{image_size/{crop_fraction}}}, {how})|central_crop({{image_size}})"
    return f"decode(precise=True)|{sizing if crop_fraction else f'resize({{image_size}}, {how})'}|{{value_range}}"
