"""Calls that users write, such as `resize(64)` or `width=8`: parsed, never evaluated, and checked by their types."""

import ast
import contextlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .annotations import fits, in_words
from .errors import suggestion

_NUMBERS_BELOW = 2**31
_BOOLEANS = {"true": True, "false": False}


def call_checked(function: Callable[..., Any], name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls `function`. Wrong arguments, or a failed `require` in it, raise a ValueError that shows its signature."""
    signature = inspect.signature(function, eval_str=True)
    try:
        for key, given in signature.bind(*arguments, **keywords).arguments.items():
            parameter = signature.parameters[key]
            for value in given if parameter.kind is parameter.VAR_POSITIONAL else [given]:
                if not fits(value, parameter.annotation, _NUMBERS_BELOW):
                    raise ValueError(f"{key} must be {in_words(parameter.annotation)}, not {value!r}")
        return function(*arguments, **keywords)
    except (TypeError, ValueError) as error:
        unknown = [key for key in keywords if key not in signature.parameters]
        hint = suggestion(unknown[0], signature.parameters) if unknown else ""
        raise ValueError(f"{error}.{hint} The form is {name}({', '.join(signature.parameters)}).") from None


def require(condition: bool, wording: str) -> None:
    if not condition:
        raise ValueError(wording)


def read_call(text: str, allows_words: bool = False) -> tuple[str, list[Any], dict[str, Any]]:
    """The name, arguments and keywords of `name` or `name(...)`. With `allows_words`, a bare word is text."""

    def value(node: ast.expr) -> Any:
        return (
            _BOOLEANS.get(node.id, node.id) if allows_words and isinstance(node, ast.Name) else ast.literal_eval(node)
        )

    with contextlib.suppress(SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        match ast.parse(text, mode="eval").body:
            case ast.Name(id=name):
                return name, [], {}
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
                return name, [*map(value, arguments)], {str(keyword.arg): value(keyword.value) for keyword in keywords}
    raise ValueError("write an op as name or name(arguments), with plain numbers and quoted text as arguments.")


def parse_options(text: str) -> dict[str, Any]:
    """For --backbone_options and --task_options."""
    with contextlib.suppress(ValueError):
        _, arguments, keywords = read_call(f"options({text})", allows_words=True)
        if not arguments:
            return keywords
    raise ValueError("is not of the form name=value,name=value")


def options_text(options: Mapping[str, Any]) -> str:
    """One spelling for each set of options, so that a resumed run can compare them."""
    return ",".join(f"{name}={value if _is_word(value) else repr(value)}" for name, value in sorted(options.items()))


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[a-z]\w*", value) is not None and value not in _BOOLEANS
