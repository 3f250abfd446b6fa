"""Adapts a recipe to the weights that replace its own. docs/results.md has the runs that these settings come from."""

import re
from collections.abc import Iterator

import numpy as np

from ...base.files.paths import absolute
from ...settings.layers import Choice, TrainRequest
from ...settings.train import TrainFlags
from ..weight_names import BACKBONE, is_in_backbone
from .hub import is_on_hub
from .pretrained import Pretrained, Tensors

# Adam moves each weight by about the learning rate, so the best rate is a share of the kernels' spread.
_STEP_WITH_BATCH_NORM, _STEP_WITHOUT = 0.013, 0.004
_FROZEN_SHARE_OF_VIT = 2 / 3


def fine_tuning_choices(flags: TrainFlags, request: TrainRequest, weights: Pretrained) -> Iterator[Choice]:
    """None, unless the recipe's learning rate shows that it was written for another kind of weights."""
    own = request.from_recipe.get("init_from")
    is_swapped = own is not None and _model_of(own) != _model_of(flags.init_from)
    # What a recipe freezes of its own backbone may have no meaning in another.
    is_stale = flags.freeze.startswith(BACKBONE) and not any(map(re.compile(flags.freeze).search, weights.tensors))
    kept = "" if is_stale else flags.freeze
    if is_swapped and is_stale:
        yield Choice("freeze", "", "these weights have other layers than the recipe's")
    if not is_swapped or flags.optimizer != "adamw" or "initial_lr" in request.typed or not flags.initial_lr:
        return
    scale = float(f"{_best_rate(weights.tensors) / flags.initial_lr:.1g}")
    if 0 < scale < request.from_recipe.get("backbone_lr_scale", 1):
        yield Choice("backbone_lr_scale", scale, "the rate that suits these weights")
        if flags.freeze != BACKBONE.rstrip("/") and (lower_blocks := _lower_blocks(weights.tensors)):
            yield Choice("freeze", "|".join(filter(None, (kept, lower_blocks))), "only their top third needs to learn")


def _model_of(source: str) -> str:
    """The same for any spelling of a path, and for any revision on the Hub."""
    return source.partition("@")[0] if is_on_hub(source) else absolute(source)


def _best_rate(tensors: Tensors) -> float:
    spreads = [each.std() for name, each in tensors.items() if is_in_backbone(name) and each.ndim > 1]
    has_batch_norm = any(name.endswith("/moving_mean") for name in tensors)
    return float(np.median(spreads)) * (_STEP_WITH_BATCH_NORM if has_batch_norm else _STEP_WITHOUT)


def _lower_blocks(tensors: Tensors) -> str:
    """A pattern for --freeze, which spares a ViT or ConvNeXt-Tiny half of its work. Empty for other families."""
    if "backbone/stage3_8/mlp1/kernel" in tensors and "backbone/stage3_9/mlp1/kernel" not in tensors:
        return "backbone/(.*stem|stage[12]_|stage3_[0-5]/)"  # 12 of 18 blocks.
    depth = len({match[0] for name in tensors if (match := re.match(r"backbone/encoder\d+/", name))})
    if not (frozen := int(depth * _FROZEN_SHARE_OF_VIT)):
        return ""
    blocks = "|".join(map(str, range(frozen)))
    return f"backbone/(patches|pos|token|registers|norm_first|encoder({blocks})/)"
