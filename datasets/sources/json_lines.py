"""Reads JSON Lines, with one object for each image, or a JSON list of such objects."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ...base.errors import UserError
from ...base.files.tables import Table
from ...base.files.text import trimmed
from ...settings.build import BuildSettings
from .image_paths import list_paths
from .listing import Fields, Listing, flattened

_ADVICE = 'Write one object a line, such as {"file_name": "a.jpg", "label": "cat"}.'


def is_json(table: Table) -> bool:
    first = next(filter(None, map(trimmed, table.lines())), "")
    return table.path.lower().endswith((".json", ".jsonl", ".ndjson")) or bool(re.match(r'\[?\s*\{\s*"', first))


def read_json_lines(table: Table, settings: BuildSettings) -> Listing:
    if next(filter(None, map(trimmed, table.lines())), "").startswith("["):
        items = enumerate(_parsed("".join(table.lines()), table.path, 1), start=1)
        return list_paths(table.path, [*_objects(items, table.path, "item")], "item", settings)
    lines = enumerate(map(trimmed, table.lines()), start=1)
    values = ((number, _parsed(line, table.path, number)) for number, line in lines if line)
    return list_paths(table.path, [*_objects(values, table.path, "line")], "line", settings)


def _parsed(text: str, path: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line, why = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", "too large")
        raise UserError(f"{path}, line {line}, is not valid JSON ({why}). {_ADVICE}") from None


def _objects(values: Iterator[tuple[int, Any]], path: str, unit: str) -> Iterator[tuple[int, Fields]]:
    for number, value in values:
        if not isinstance(value, dict):
            raise UserError(f"{path}, {unit} {number}, is no JSON object. {_ADVICE}")
        yield number, flattened(value)
