"""JSON that is strictly valid when written, and checked against its declared types when read."""

import json
import math
import typing
from typing import Any, TypeVar

Stored = TypeVar("Stored")


def to_json(value: Any) -> str:
    """JSON has no word for NaN or infinity, so they become null."""
    return json.dumps(_finite(value), allow_nan=False)


def from_json(kind: type[Stored], document: Any) -> Stored:
    """A dataclass from an object that has its fields. A missing field or a wrong type is a ValueError."""
    if not isinstance(document, dict):
        raise ValueError("it is no JSON object")
    return kind(**{name: field(document, name, hint) for name, hint in typing.get_type_hints(kind).items()})


def field(document: dict[str, Any], name: str, kind: Any) -> Any:
    if name not in document:
        raise ValueError(f'it lacks "{name}"')
    if not _fits(document[name], kind):
        raise ValueError(f'"{name}" cannot be {json.dumps(document[name])[:100]}')
    return document[name]


def _fits(value: Any, kind: Any) -> bool:
    if typing.get_origin(kind) in (list, tuple):
        return isinstance(value, list) and all(_fits(each, typing.get_args(kind)[0]) for each in value)
    if typing.get_origin(kind) is dict:
        return isinstance(value, dict) and all(_fits(each, typing.get_args(kind)[1]) for each in value.values())
    if alternatives := typing.get_args(kind):
        return any(_fits(value, each) for each in alternatives)
    return type(value) in ((int, float) if kind is float else (kind,))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
