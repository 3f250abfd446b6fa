"""The recipes that come with evenstep."""

import os
from pathlib import Path

from ..base.errors import UsageError, suggestion
from ..base.files.text import decode_lines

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


def recipe_path(name: str) -> str:
    if not os.path.exists(path := _shipped().get(name, name)):
        raise UsageError(
            f"--recipe={name} is neither a recipe ({', '.join(_shipped())}) nor a file.{suggestion(name, _shipped())}"
        )
    return str(path)
