"""Puts pretrained weights into a model. The backbone must fit whole; a head that does not fit stays new."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...base.class_matching import UNKNOWN, is_unnamed, match_classes
from ...base.console import counted
from ...base.errors import UserError, listing
from ...base.weight_names import is_in_backbone, named_weights
from ..backbones.positions import resized_positions
from .pretrained import Pretrained, Tensors

_POSITIONS = "backbone/positions"
_FROM_SETTINGS = "scale_factor"  # Set by --delg_scale_factor_init. A source's value is only that flag's default.
_CLASS_HEADS = ("head", "desc_classification", "attn_classification", "cosine_weights")


@dataclasses.dataclass(frozen=True)
class Loaded:
    tensors: int
    parameters: int
    new: list[str]
    unused: list[str]
    resized: str

    def __str__(self) -> str:
        parts = [f"{counted(self.tensors, 'tensor')} ({self.parameters:,} values) loaded{self.resized}"]
        parts += [
            f"{word}: {', '.join(names)}" for word, names in (("new", self.new), ("unused", self.unused)) if names
        ]
        return "; ".join(parts)


def load_weights(task: Any, source: Pretrained, origin: str, class_names: Sequence[str]) -> Loaded:
    weights, tensors, resized = named_weights(task), dict(source.tensors), ""
    for each in (weights, tensors):
        each.pop(_FROM_SETTINGS, None)
    if _POSITIONS in weights and _POSITIONS in tensors and weights[_POSITIONS].shape != tensors[_POSITIONS].shape:
        old, new = len(tensors[_POSITIONS]), weights[_POSITIONS].shape[0]
        tensors[_POSITIONS] = resized_positions(tf.constant(tensors[_POSITIONS]), new, new).numpy()
        resized = f", with positions resized from {old} x {old} to {new} x {new}"
    knows_classes = _pick_classes(tensors, source.class_names or [*map(str, range(source.num_classes))], class_names)
    mismatches = {
        name: why for name in {**weights, **tensors} if (why := _mismatch(weights.get(name), tensors.get(name)))
    }
    if problems := [f"{name} {why}" for name, why in mismatches.items() if is_in_backbone(name)]:
        raise UserError(f"{origin} does not fit the backbone. Check it and --backbone_options:{listing(problems, 8)}")
    left_out = set(map(_head_of, mismatches))
    if not knows_classes:
        left_out.update(_CLASS_HEADS)
    loaded = [name for name in weights if _head_of(name) not in left_out]
    for name in loaded:
        weights[name].assign(tensors[name])
    new_heads = [head for head in _heads(weights) if head in left_out]
    unused = [head for head in _heads(tensors) if head in left_out and head not in new_heads]
    return Loaded(len(loaded), sum(tensors[name].size for name in loaded), new_heads, unused, resized)


def _pick_classes(tensors: Tensors, known: Sequence[str], wanted: Sequence[str]) -> bool:
    """Takes the wanted classes out of each head, in their order. False if the heads do not know them all."""
    numbers = match_classes(wanted, known) if wanted else None
    if numbers is None or (is_unnamed(wanted) and is_unnamed(known)):
        return True  # Without names, only the shapes decide whether a head is loaded.
    if UNKNOWN in numbers:
        return False
    for name, tensor in tensors.items():
        if _head_of(name) in _CLASS_HEADS and tensor.shape[-1] == len(known) and numbers != [*range(len(known))]:
            tensors[name] = tensor[..., numbers]
    return True


def _mismatch(weight: tf.Variable | None, tensor: np.ndarray | None) -> str:
    if weight is None or tensor is None:
        return "is missing there" if tensor is None else "has no place in the model"
    if tuple(weight.shape) != tensor.shape:
        return f"has the shape {tensor.shape}, not {tuple(weight.shape)}"
    return "" if np.isfinite(tensor).all() else "is not finite"


def _head_of(name: str) -> str:
    """Heads are loaded whole or not at all."""
    return "backbone" if is_in_backbone(name) else name.removeprefix("backbone/").partition("/")[0]


def _heads(names: Iterable[str]) -> list[str]:
    return sorted(set(map(_head_of, names)))
