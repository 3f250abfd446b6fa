"""Parses preprocessing strings such as `decode|resize(64)|flip_lr|value_range(-1, 1)`. Nothing is evaluated."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...base.calls import call_checked, read_call
from ...base.errors import UsageError, suggestion
from ..ops.op import Claim, Op
from ..ops.registry import OPS, SIZING_OPS

_KEY_ARGUMENTS = ("key", "inkey", "outkey")  # big_vision gives these to every op on images.


@dataclasses.dataclass(frozen=True)
class Place:
    flag: str
    text: str
    start: int
    call: str

    def error(self, problem: str) -> UsageError:
        shown = re.sub(r"\s", " ", self.text)
        return UsageError(f"--{self.flag}: {problem}\n  {shown}\n  {' ' * self.start}{'^' * len(self.call)}")


class Step(NamedTuple):
    name: str
    op: Op
    stream_name: str  # Names its random numbers. Adding other ops does not change it.
    place: Place


def parse_string(text: str, flag: str) -> tuple[list[Step], list[tuple[Claim, Place]]]:
    """The ops on images, and what the others claim."""
    steps: list[Step] = []
    claims = []
    for place in _places(text, flag):
        try:
            name, op = _make_op(place.call)
        except ValueError as error:
            raise place.error(str(error)) from None
        if isinstance(op, Claim):
            claims.append((op, place))
        else:
            steps.append(Step(name, op, f"{name}/{sum(step.name == name for step in steps)}", place))
    return steps, claims


def parse_steps(text: str, flag: str) -> list[Step]:
    return parse_string(text, flag)[0]


def for_any_size(text: str, image_size: int) -> str:
    """A run's string with its sizes made to follow --image_size, and without the ops that name its classes.

    It creates no ops, so that an op from the run's plugins is an error only if the string is used.
    """
    calls = [(place.call, read_call(place.call)[0]) for place in _places(re.sub(r"\s", " ", text), "")]
    return "|".join(
        _with_placeholders(call, name, image_size) if name in SIZING_OPS else call
        for call, name in calls
        if name not in ("onehot", "copy")
    )


def _with_placeholders(call: str, name: str, image_size: int) -> str:
    """The first parameter of each sizing op but `decode` is a side, or a height and a width."""
    node, parameter = ast.parse(call, mode="eval").body, next(iter(inspect.signature(OPS[name]).parameters))
    if name == "decode" or not isinstance(node, ast.Call):
        return call
    sizes = node.args[:1] or [keyword.value for keyword in node.keywords if keyword.arg == parameter]
    for side in reversed([side for size in sizes for side in getattr(size, "elts", [size])[:2]]):
        if isinstance(side, ast.Constant) and isinstance(side.value, int):
            ratio = "" if side.value == image_size else f"/{image_size / side.value!r}"
            call = f"{call[: side.col_offset]}{{image_size{ratio}}}{call[side.end_col_offset :]}"
    return call


def _places(text: str, flag: str) -> Iterator[Place]:
    for segment in re.finditer(r"[^|\s][^|]*", text):
        yield Place(flag, text, segment.start(), segment[0].rstrip())


def _make_op(call: str) -> tuple[str, Op | Claim]:
    name, arguments, keywords = read_call(call)
    if name not in OPS:
        raise ValueError(f"there is no op `{name}`.{suggestion(name, OPS)} The ops are {', '.join(OPS)}.")
    op = call_checked(OPS[name], name, arguments, _without_image_keys(keywords, inspect.signature(OPS[name])))
    if not isinstance(op, Op | Claim):
        raise ValueError(f"the plugin's function `{name}` must return an evenstep_api.Op.")
    return name, op


def _without_image_keys(keywords: dict[str, Any], signature: inspect.Signature) -> dict[str, Any]:
    extra = [key for key in _KEY_ARGUMENTS if key in keywords and key not in signature.parameters]
    if any(keywords[key] != "image" for key in extra):
        raise ValueError('ops work on "image" alone; choose the records\' key with --image_key')
    return {key: value for key, value in keywords.items() if key not in extra}
