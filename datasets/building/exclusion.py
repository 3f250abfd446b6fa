"""--exclude: leaves out of a source the images that a list of ids or the findings of `audit` name."""

import collections
import dataclasses
import os
import unicodedata
from collections.abc import Container, Iterator
from typing import NamedTuple

from ...base.console import counted, notice
from ...base.errors import UserError, listing, reason
from ...base.files.tables import Row, Table, as_text
from ...base.files.text import trimmed
from ...settings.build import BuildSettings
from ..photos.photo import Photo
from ..photos.splits import TRAIN, VALIDATION
from ..sources.registry import read_source
from ..sources.source import Source
from ..sources.tables import header_with

WHOLE_SOURCE = "all"  # The name of the set in the findings for a source without splits.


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
    try:
        entries = list(_entries_in(Table(path), exact))
    except OSError as error:
        raise UserError(f"Cannot read --exclude={path}: {reason(error)}. Check the path.") from None
    for entry in entries:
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
    unused = [entry for entry in entries if entry not in used]
    missing = [f"line {entry.line}: {entry.id}" for entry in unused if entry.set in own_sets]
    if missing and not used:
        raise UserError(
            f"--exclude={path} names no image of this source, whose ids look like {source.images[0].name}. Give one "
            f"such id a line, or the findings.csv of an audit of this source. Not found:{listing(missing, most=5)}"
        )
    if not kept:
        raise UserError(f"--exclude={path} names every image of the source. List only those to leave out.")
    _note_outcome(path, dropped, missing, {entry.set for entry in unused} - own_sets)
    return dataclasses.replace(source, images=kept)


def _note_outcome(path: str, dropped: list[_Entry], missing: list[str], other_sets: set[str]) -> None:
    kinds = collections.Counter(entry.kind for entry in dropped if entry.kind)
    why = ", ".join(f"{count:,} for {kind}" for kind, count in kinds.items())
    notice(f"{path} leaves out {counted(len(dropped), 'image')}{f': {why}' if why else ''}.")
    if missing:
        notice(f"{counted(len(missing), 'id')} of {path} named no image of this source:{listing(missing, most=5)}")
    if other_sets:
        notice(f"{path} also has rows for {', '.join(sorted(other_sets))}. They apply only to a split of that name.")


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


def _entries_in(table: Table, ids: Container[str]) -> Iterator[_Entry]:
    if not (found := header_with(table, "id")):
        lines = enumerate(map(trimmed, table.lines()), start=1)
        yield from (_Entry(number, _unquoted(line)) for number, line in lines if line)
        return
    separator, header = found
    for row in table.rows(separator):
        table.refuse_open_quote(Row(row.line, [cell for cell in row.cells if cell not in ids]), separator)
        cells = dict(zip(header.cells, row.cells, strict=False))
        if row.line > header.line:
            yield _Entry(row.line, cells.get("id", ""), cells.get("set", ""), cells.get("kind", ""))


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a cell that holds a comma."""
    return line[1:-1].replace('""', '"') if len(line) > 1 and line[0] == line[-1] == '"' else line
