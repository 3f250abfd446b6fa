"""Reads a table that lists images and their labels: a CSV in any usual dialect, JSON Lines, or a JSON list."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...base.console import notice
from ...base.errors import UserError
from ...base.files.tables import NAME_THE_ENCODING, SEPARATORS, Row, Table, note_rows, plain_name
from ...base.files.text import trimmed
from ...settings.build import BuildSettings
from .columns import LABEL_HEADING
from .image_paths import ID_HEADING, PATH_HEADING, ImagePaths, list_paths
from .listing import SAMPLE_ROWS, Column, Entry, Listing, NoLabels, columns_of, flattened
from .source import is_number

_JSON_ADVICE = 'Write one object a line, such as {"file_name": "a.jpg", "label": "cat"}.'
_HEADER_WITHIN = 20  # Rows.


class _Dialect(NamedTuple):
    """The start of a CSV, as one separator makes it look."""

    separator: str
    header: Row | None
    data: list[Row]
    evidence: tuple[int, bool, int]


def read_table(path: str, settings: BuildSettings) -> Listing:
    table = Table(path, settings.csv_encoding, NAME_THE_ENCODING)
    first = next(filter(None, map(trimmed, table.lines())), "")
    if path.lower().endswith((".json", ".jsonl", ".ndjson")) or re.match(r'\[?\s*\{\s*"', first):
        return _read_json(table, first.startswith("["), settings)
    return _read_csv(table, settings)


def header_with(table: Table, *wanted: str) -> tuple[str, Row] | None:
    """The separator and the header of a table whose headings are known. Titles may stand above it."""
    for separator in SEPARATORS[:-1]:  # With spaces, any line that holds those words would pass for a header.
        for row in itertools.islice(table.rows(separator), _HEADER_WITHIN):
            if set(map(plain_name, row.cells)).issuperset(wanted):
                return separator, Row(row.line, list(map(plain_name, row.cells)))
    return None


def _read_json(table: Table, is_list: bool, settings: BuildSettings) -> Listing:
    def parsed(text: str, first_line: int) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            line, why = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", "too large")
            raise UserError(f"{table.path}, line {line}, is not valid JSON ({why}). {_JSON_ADVICE}") from None

    if is_list:
        unit, values = "item", dict(enumerate(parsed("".join(table.lines()), 1), start=1))
    else:
        lines = enumerate(map(trimmed, table.lines()), start=1)
        unit, values = "line", {number: parsed(line, number) for number, line in lines if line}
    for number, value in values.items():
        if not isinstance(value, dict):
            raise UserError(f"{table.path}, {unit} {number}, is no JSON object. {_JSON_ADVICE}")
        values[number] = flattened(value)
    return list_paths(table.path, columns_of([*values.values()]), values.items(), unit, settings)


def _read_csv(table: Table, settings: BuildSettings) -> Listing:
    samples = {separator: list(itertools.islice(table.rows(separator), SAMPLE_ROWS)) for separator in SEPARATORS}
    cells = {cell for rows in samples.values() for row in rows for cell in row.cells}
    paths = ImagePaths.fitting(table.path, cells, settings)
    dialects = [_dialect(separator, rows, paths, settings) for separator, rows in samples.items()]
    separator, header, data, evidence = max(dialects, key=lambda each: each.evidence)
    for row in samples[separator]:
        table.refuse_open_quote(row, separator, paths.is_path)
    if not any(evidence):
        raise NoLabels(
            f"{table.path} has no rows of an image's path and its label. --source takes such a table, a folder with "
            "one folder of images per class, or a Parquet, tar, IDX or record file. If the table holds ids, name the "
            "folder of the images with --image_directory."
        )
    if not data:
        raise NoLabels(f"{table.path} has a header but no rows with labels. List one image and its label a row.")
    columns, path_column = _columns(table.path, header, data, paths, settings)
    if header and not _is_header(header, settings) and not PATH_HEADING.fullmatch(path_column.plain_heading or "?"):
        notice(f"{table.path}, line {header.line}, is taken for the header: {', '.join(map(str, columns))}.")
    # Without a header, only a title may be passed over; a row with a path has lost its label.
    start = header.line + 1 if header else next(x.line for x in samples[separator] if any(map(paths.is_path, x.cells)))

    def entries() -> Iterator[Entry]:
        remarks, marked = list[Row](), list[Row]()
        for row in table.rows(separator):
            table.refuse_open_quote(row, separator, paths.is_path)
            if row.line < start or _is_remark(row, header, paths):
                remarks += [row] if row != header else []
            elif len(row.cells) > len(columns):
                fault = f"has {len(row.cells)} cells, not {len(columns)}. Quote text that holds {separator!r}"
                yield Entry(row.line, row.cells, fault=fault)
            else:
                marked += [row] if row.cells[0].startswith("#") and path_column.number > 0 else []
                yield paths.entry(row.line, _padded(row.cells, len(columns)), path_column)
        note_rows(table.path, "left out what is taken for a title, a comment, a repeated header or a total", remarks)
        note_rows(table.path, "kept rows with an image that start with #. If they are comments, delete them", marked)

    return Listing(table.path, columns, entries(), f"paths come from column {path_column}", path_column)


def _dialect(separator: str, rows: Sequence[Row], paths: ImagePaths, settings: BuildSettings) -> _Dialect:
    rows = [row for row in rows if sum(map(bool, row.cells)) > 1]
    data = [row for row in rows if any(map(paths.is_path, row.cells))]
    above = [row for row in rows if (not data or row.line < data[0].line) and plain_name("".join(row.cells))]
    # Take the last row that looks like a header, since a title above it may hold the same words.
    header = next((row for row in reversed(above) if _is_header(row, settings)), None)
    evidence = (sum(any(map(paths.find, row.cells)) for row in data), header is not None, len(data))
    if not header and data and above and len(above[-1].cells) >= len(data[0].cells):
        header = above[-1]
    return _Dialect(separator, header, data or [row for row in rows if header and row.line > header.line], evidence)


def _columns(
    table: str, header: Row | None, data: Sequence[Row], paths: ImagePaths, settings: BuildSettings
) -> tuple[list[Column], Column]:
    """Those that every row may have, and among them that of the paths."""
    headings, lengths = header.cells if header else [], [len(row.cells) for row in data]
    widest = max(len(headings), *lengths)
    samples = zip(*(_padded(row.cells, widest) for row in data), strict=True)
    columns = list(map(Column, range(widest), _padded(headings, widest), samples))
    path_column = paths.column_among(table, columns, settings.path_column)
    asked = map(int, filter(is_number, (settings.label_column, settings.split_column, settings.group_column)))
    return columns[: max(len(headings) or min(lengths), path_column.number + 1, *asked)], path_column


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _is_header(row: Row, settings: BuildSettings) -> bool:
    names = set(map(plain_name, row.cells)) - {""}
    asked = {plain_name(settings.path_column), plain_name(settings.label_column)}
    has_images = any(PATH_HEADING.fullmatch(name) or ID_HEADING.fullmatch(name) for name in names)
    is_known = has_images and any(map(LABEL_HEADING.fullmatch, names))
    return is_known or any(not is_number(name) for name in names & asked)


def _is_remark(row: Row, header: Row | None, paths: ImagePaths) -> bool:
    """Whether a row is a comment, a total or a repeated header. Never true if it names an existing file."""
    first = row.cells[0]
    if first.startswith("# ") or (first.startswith("#") and len(row.cells) == 1):
        is_remark = not any(map(paths.find, row.cells))
    else:
        is_remark = plain_name(first) in ("total", "grandtotal") and not any(map(paths.is_path, row.cells))
    return is_remark or (header is not None and row.cells == header.cells)  # Joined files repeat it.
