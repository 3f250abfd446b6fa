"""--exclude: leaves out of a source the images that a list of ids or the findings of `audit` name."""

import collections
import dataclasses
import itertools
import os
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...base.console import counted, notice
from ...base.errors import UserError, listing, reason
from ...base.files.tables import SEPARATORS, Row, Table, as_text, plain_name
from ...base.files.text import trimmed
from ...settings.build import BuildSettings
from ..photos.photo import Photo
from ..photos.splits import TRAIN, VALIDATION
from ..sources.registry import read_source
from ..sources.source import Source

WHOLE_SOURCE = "all"  # The name of the set in the findings for a source without splits.
_HEADER_WITHIN = 20  # Rows.


class _Entry(NamedTuple):
    line: int
    id: str
    set: str = ""
    kind: str = ""


def open_source(settings: BuildSettings) -> Source:
    """It needs no TensorFlow, so a bad table is reported at once."""
    return without_excluded(read_source(settings), settings)


def without_excluded(source: Source, settings: BuildSettings) -> Source:
    """The classes keep their numbers, even if one loses all its images."""
    if not (path := settings.exclude):
        return source
    by_id = collections.defaultdict(list)
    exact = {image.name for image in source.images}  # Two files' names may differ only in what `_spelling` ignores.
    for entry in (entries := _read_entries(path, exact.__contains__)):
        name = _spelling(entry.id)
        for key in {name, _spelling(os.path.abspath(name))}:
            by_id[key].append(entry)
    kept, dropped, used = [], [], set()
    for image in source.images:
        sets = _sets_of(image, settings)
        matches = [entry for name in _names_of(image) for entry in by_id.get(name, ()) if entry.set in sets]
        matches = [entry for entry in matches if entry.id == image.name or entry.id not in exact]
        used.update(matches)
        # A doubted photo may merely be hard, and without such photos a score would flatter the model.
        is_held_out = (image.split or settings.split) != TRAIN
        if matches := [each for each in matches if each.kind != "label" or not (is_held_out or each.set == VALIDATION)]:
            dropped.append(min(matches))
        else:
            kept.append(image)
    own_sets = {name for image in source.images for name in _sets_of(image, settings)}
    _account_for(
        path, dropped, [each for each in entries if each not in used], own_sets, source.images[0].name, bool(used)
    )
    if not kept:
        raise UserError(f"--exclude={path} names every image of the source. List only those to leave out.")
    return dataclasses.replace(source, images=kept)


def _account_for(
    path: str, dropped: list[_Entry], unused: list[_Entry], own_sets: set[str], example: str, has_matches: bool
) -> None:
    missing = [f"line {entry.line}: {entry.id}" for entry in unused if entry.set in own_sets]
    if missing and not has_matches:
        raise UserError(
            f"--exclude={path} names no image of this source, whose ids look like {example}. Give one such id a line, "
            f"or the findings.csv of an audit of this source. Not found:{listing(missing, most=5)}"
        )
    kinds = collections.Counter(entry.kind for entry in dropped if entry.kind)
    why = ", ".join(f"{count:,} for {kind}" for kind, count in kinds.items())
    notice(f"{path} leaves out {counted(len(dropped), 'image')}{f': {why}' if why else ''}.")
    if missing:
        notice(f"{counted(len(missing), 'id')} of {path} named no image of this source:{listing(missing, most=5)}")
    if others := sorted({entry.set for entry in unused} - own_sets):
        notice(f"{path} also has rows for {', '.join(others)}. They apply only to a split of that name.")


def _sets_of(image: Photo, settings: BuildSettings) -> tuple[str, ...]:
    """What the findings may call the image's set. An earlier build may have held it out."""
    split = image.split or settings.split
    may_be_held_out = settings.validation_split_size and split == settings.split
    return ("", WHOLE_SOURCE, split, *([VALIDATION] if may_be_held_out else []))


def _names_of(image: Photo) -> set[str]:
    """Its id, also as a table holds it, and the path of its file."""
    paths = [os.path.abspath(image.origin)] if isinstance(image.origin, str) else []
    return set(map(_spelling, (image.name, as_text(image.name), *paths)))


def _spelling(name: str) -> str:
    escaped = unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()
    return os.path.normpath(trimmed(escaped).replace("\\", "/"))


def _read_entries(path: str, is_id: Callable[[str], bool]) -> list[_Entry]:
    try:
        table = Table(path)
        for separator in SEPARATORS[:-1]:
            for row in itertools.islice(table.rows(separator), _HEADER_WITHIN):
                if "id" in (headings := list(map(plain_name, row.cells))):
                    return list(_rows_below(table, separator, row.line, headings, is_id))
        lines = enumerate(map(trimmed, table.lines()), start=1)
        return [_Entry(number, _unquoted(line)) for number, line in lines if line]
    except OSError as error:
        raise UserError(f"Cannot read --exclude={path}: {reason(error)}. Check the path.") from None


def _rows_below(
    table: Table, separator: str, header_line: int, headings: list[str], is_id: Callable[[str], bool]
) -> Iterator[_Entry]:
    for row in table.rows(separator):
        table.refuse_open_quote(Row(row.line, [cell for cell in row.cells if not is_id(cell)]), separator)
        cells = dict(zip(headings, row.cells, strict=False))
        if row.line > header_line:
            yield _Entry(row.line, cells.get("id", ""), cells.get("set", ""), cells.get("kind", ""))


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a cell that holds a comma."""
    return line[1:-1].replace('""', '"') if len(line) > 1 and line[0] == line[-1] == '"' else line
