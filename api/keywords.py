"""Gives the functions of the API the typed, documented keywords that the flags declare.

Editors read them from evenstep_api/commands.pyi, which `make stub` writes.
"""

import inspect
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ..flags import COMMANDS
from ..settings import forms
from ..settings.options import Option, Patterns

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Path = str | os.PathLike[str]
_OF_NUMBERS = (forms.parse_scales, forms.drop_shares, forms.profiled_steps)
_FUNCTIONS: list[Callable[..., Any]] = []
_STUB_HEAD = """\
# Written by `make stub` from the declarations of the flags.

import os
from collections.abc import Mapping, Sequence
from typing import Any

from evenstep.datasets.building.builder import Built
from evenstep.retrieval.indexing import Indexed
"""


def with_keywords_of(command: str) -> Callable[[_Function], _Function]:
    def declare(function: Any) -> Any:
        options, kind = COMMANDS[command].options.values(), inspect.Parameter.KEYWORD_ONLY
        keywords = [inspect.Parameter(x.name, kind, default=None, annotation=_type_of(x) | None) for x in options]
        *operands, _ = (signature := inspect.signature(function)).parameters.values()
        function.__signature__ = signature.replace(parameters=[*operands, *keywords])
        entries = (
            textwrap.fill(f"{x.name}: {x.described}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for x in options
        )
        function.__doc__ = "\n".join([f"{function.__doc__}\n\nNone means that a flag is not given.\n\nArgs:", *entries])
        _FUNCTIONS.append(function)
        return function

    return declare


def stub() -> str:
    return "\n".join([_STUB_HEAD, *map(_stub_of, _FUNCTIONS)])


def _type_of(each: Option) -> Any:
    if each.kind == Patterns:
        return _Path | Sequence[_Path]
    if each.options_for:
        return str | Mapping[str, Any]
    return _Path if each.is_path else str | Sequence[float] if each.validate in _OF_NUMBERS else each.kind


def _stub_of(function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    keywords = "".join(f"    {each},\n" for each in signature.parameters.values())
    returned = inspect.formatannotation(signature.return_annotation).strip("'")
    star = "" if keywords.startswith("    *") else "    *,\n"
    head = f"def {function.__name__}(\n{star}{keywords}) -> {returned}:\n"
    text = textwrap.indent(f'r"""{function.__doc__}\n"""\n', "    ")
    return head.replace("collections.abc.", "").replace("typing.", "") + text
