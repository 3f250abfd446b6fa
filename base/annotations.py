"""Checks plain values, such as those of JSON or of a preprocessing string, against type annotations."""

import types
import typing
from collections.abc import Sequence
from typing import Any

_WORDS = {int: "a whole number", float: "a number", bool: "True or False", str: "quoted text", types.NoneType: "None"}


def fits(value: Any, kind: Any, below: int | None = None) -> bool:
    """`below` bounds the size of numbers. An annotation of another kind than these, such as a plugin's, takes all."""
    origin, inner = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return any(fits(value, each, below) for each in inner)
    if inner and (origin in (list, Sequence) or inner[-1] is ...):
        return isinstance(value, list | tuple) and all(fits(each, inner[0], below) for each in value)
    if origin is dict:
        return isinstance(value, dict) and (not inner or all(fits(each, inner[1], below) for each in value.values()))
    if kind in (int, float):
        return type(value) in (int, kind) and (below is None or abs(value) < below)
    return kind not in _WORDS or type(value) is kind


def in_words(kind: Any) -> str:
    inner = typing.get_args(kind)
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        return " or ".join(map(in_words, inner))
    if typing.get_origin(kind) in (list, tuple, Sequence):
        return f"a list in brackets, each {in_words(inner[0])}"
    return _WORDS.get(kind, str(kind))
