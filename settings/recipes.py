"""Recipes: files with one flag a line."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..base.errors import UsageError, reason, suggestion
from ..base.files.text import decode_lines, unquoted
from .options import Values, options_of
from .train import TrainFlags

_RECIPES = Path(__file__).parent.parent / "recipes"


def recipes_text() -> str:
    """Each recipe's name, with the first line of its file."""
    titles = {name: decode_lines(path.read_bytes(), str(path))[0] for name, path in _shipped().items()}
    rows = [f"{name:<15} {title.lstrip('# ')}" for name, title in titles.items()]
    return "\n".join([*rows, "", f"Their files, with sources and scores, are in {_RECIPES}"])


def is_shipped(name: str) -> bool:
    return name in _shipped()


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_RECIPES.glob("*.flags"))}


def read_recipe(name: str, parse_flag: Callable[[str], Values]) -> dict[str, Any]:
    shipped = _shipped()
    path = shipped.get(name, Path(name))
    try:
        lines = decode_lines(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(
            f"--recipe={name} is neither a recipe ({', '.join(shipped)}) nor a readable file: "
            f"{reason(error)}.{suggestion(name, shipped)}"
        ) from None
    values: dict[str, Any] = {}
    for number, line in enumerate(lines, start=1):
        if line and not line.startswith(("#", "//")):
            try:
                for flag, value in parse_flag(_as_flag(line)).items():
                    values[flag] = values.get(flag, ()) + value if options_of(TrainFlags)[flag].is_repeatable else value
            except UsageError as error:
                raise UsageError(f"{path}, line {number}: {error}") from None
    if not values:
        raise UsageError(f"The recipe {path} holds no flags. Write one --name=value a line.")
    return values


def _as_flag(line: str) -> str:
    """One flag a line, as in an absl flag file. Quotes and backslashes pasted from a shell are dropped."""
    name, equals, value = (part.strip() for part in line.removesuffix("\\").partition("="))
    if not name.startswith("--") or len(name.split()) > 1:
        raise UsageError(f"`{line}` is not of the form --name=value.")
    is_quoted = unquoted(value) != value
    if re.search(r"\s(#|--)", value) and not (is_quoted and value.count(value[0]) == 2):
        raise UsageError(
            "Give each flag and each comment a line of its own, or quote a value that holds ` #` or ` --`."
        )
    if name == "--recipe":
        raise UsageError("A recipe cannot name another recipe. Include a file with --flagfile=PATH.")
    return name + equals + unquoted(value)
