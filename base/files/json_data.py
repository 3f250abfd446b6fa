"""JSON that is strictly valid when written, and checked against its declared types when read."""

import json
import math
import typing
from typing import Any, TypeVar

from ..annotations import fits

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
    if not fits(document[name], kind):
        raise ValueError(f'"{name}" cannot be {json.dumps(document[name])[:100]}')
    return document[name]


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
