"""Puts pretrained weights into a model. The backbone must fit whole; a head that does not fit stays new."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...base.calls import parse_options
from ...base.console import counted
from ...base.errors import UserError, listing
from ...classes.matching import UNKNOWN, is_unnamed, match_classes
from ..backbones.positions import resized_positions
from ..weight_names import COSINE_HEAD, class_head_of, is_in_backbone, named_weights, usual_name
from .pretrained import Pretrained

_POSITIONS = "backbone/positions"
_FROM_SETTINGS = "scale_factor"  # Set by --delg_scale_factor_init. A source's value is only that flag's default.
_SHOWN_CLASSES = 5


@dataclasses.dataclass(frozen=True)
class Loaded:
    tensors: int
    parameters: int
    new: list[str]
    unused: list[str]
    resized: str
    new_classes: Sequence[str] = ()  # Those that were added to heads which keep their other classes.
    lost_classes: Sequence[str] = ()  # Those that such heads no longer have.

    def __str__(self) -> str:
        parts = [f"{counted(self.tensors, 'tensor')} ({self.parameters:,} values) loaded{self.resized}"]
        parts += [
            f"{word}: {', '.join(names)}" for word, names in (("new", self.new), ("unused", self.unused)) if names
        ]
        changes = (("gains", self.new_classes), ("loses", self.lost_classes))
        if told := [f"{verb} {len(names):,}: {_first_of(names)}" for verb, names in changes if names]:
            parts.append(f"the head keeps the classes that it knows, and {'; it '.join(told)}")
        return "; ".join(parts)


@dataclasses.dataclass(frozen=True)
class _AsStored:
    """A weight in the usual form, of which a sampled head keeps the transpose."""

    variable: tf.Variable
    is_transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.variable.shape)[:: -1 if self.is_transposed else 1]

    def numpy(self) -> np.ndarray:
        return self.variable.numpy().T if self.is_transposed else self.variable.numpy()

    def assign(self, value: np.ndarray) -> None:
        self.variable.assign(value.T if self.is_transposed else value)


def _first_of(names: Sequence[str]) -> str:
    return ", ".join([*names[:_SHOWN_CLASSES], *["..."] * (len(names) > _SHOWN_CLASSES)])


def load_weights(task: Any, source: Pretrained, origin: str, class_names: Sequence[str]) -> Loaded:
    weights = {
        usual_name(name): _AsStored(each, usual_name(name) != name) for name, each in named_weights(task).items()
    }
    tensors, resized = dict(source.tensors), ""
    for each in (weights, tensors):
        each.pop(_FROM_SETTINGS, None)
    if _POSITIONS in weights and _POSITIONS in tensors and weights[_POSITIONS].shape != tensors[_POSITIONS].shape:
        old, new = len(tensors[_POSITIONS]), weights[_POSITIONS].shape[0]
        antialias = parse_options(source.required.get("backbone_options", "")).get("antialias", False)
        tensors[_POSITIONS] = resized_positions(tf.constant(tensors[_POSITIONS]), new, new, antialias).numpy()
        resized = f", with positions resized from {old} x {old} to {new} x {new}"
    known = source.class_names or [*map(str, range(source.num_classes))]
    numbers = _class_numbers(class_names, known)
    for name, tensor in tensors.items() if numbers and numbers != [*range(len(known))] else ():
        if class_head_of(name) and tensor.shape[-1] == len(known):
            tensors[name] = _with_classes(tensor, numbers, weights.get(name) if name == COSINE_HEAD else None)
    mismatches = {
        name: why for name in {**weights, **tensors} if (why := _mismatch(weights.get(name), tensors.get(name)))
    }
    if problems := [f"{name} {why}" for name, why in mismatches.items() if is_in_backbone(name)]:
        raise UserError(f"{origin} does not fit the backbone. Check it and --backbone_options:{listing(problems, 8)}")
    left_out = set(map(_head_of, mismatches))
    if set(numbers) == {UNKNOWN}:
        left_out.update(filter(None, map(class_head_of, {**weights, **tensors})))
    loaded = [name for name in weights if _head_of(name) not in left_out]
    for name in loaded:
        weights[name].assign(tensors[name])
    new_heads = [head for head in _heads(weights) if head in left_out]
    unused = [head for head in _heads(tensors) if head in left_out and head not in new_heads]
    has_class_head = any(map(class_head_of, loaded))
    added = [class_names[place] for place, number in enumerate(numbers) if number == UNKNOWN and has_class_head]
    lost = [known[number] for number in sorted({*range(len(known))} - {*numbers})] if numbers and has_class_head else []
    return Loaded(len(loaded), sum(tensors[name].size for name in loaded), new_heads, unused, resized, added, lost)


def _class_numbers(wanted: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each wanted class's number in the source, or UNKNOWN. Empty without names, where only the shapes decide."""
    numbers = match_classes(wanted, known) if wanted else None
    if numbers is None or (is_unnamed(wanted) and is_unnamed(known)):
        return []
    # A name that two unrelated lists share, such as ImageNet's daisy among flowers, would take all the images at first.
    is_coincidence = 2 * sum(number != UNKNOWN for number in numbers) < min(len(wanted), len(known))
    return [UNKNOWN] * len(wanted) if is_coincidence else numbers


def _with_classes(tensor: np.ndarray, numbers: list[int], initial: _AsStored | None) -> np.ndarray:
    """The columns of these classes. An unknown one gets its `initial` column, or else the mean of all.

    Logits have no fixed zero, so a column of zeros could outscore every known class. The mean outscores no image's
    best class. It does not suit cosines, which would scale it up to unit length.
    """
    picked, is_new = tensor[..., numbers], np.equal(numbers, UNKNOWN)
    if is_new.any():
        fits = initial is not None and initial.shape == picked.shape
        picked[..., is_new] = initial.numpy()[..., is_new] if initial and fits else tensor.mean(axis=-1, keepdims=True)
    return picked


def _mismatch(weight: _AsStored | None, tensor: np.ndarray | None) -> str:
    if weight is None or tensor is None:
        return "is missing there" if tensor is None else "has no place in the model"
    if weight.shape != tensor.shape:
        return f"has the shape {tensor.shape}, not {weight.shape}"
    return "" if np.isfinite(tensor).all() else "is not finite"


def _head_of(name: str) -> str:
    """Heads are loaded whole or not at all."""
    return "backbone" if is_in_backbone(name) else name.removeprefix("backbone/").partition("/")[0]


def _heads(names: Iterable[str]) -> list[str]:
    return sorted(set(map(_head_of, names)))
