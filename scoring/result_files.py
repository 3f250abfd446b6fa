"""Predictions and solutions in Google Landmarks' CSV files, and the JSON lines of `search`."""

import itertools
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ..base.errors import UserError
from ..base.files.tables import SEPARATORS, Table, as_text, csv_bytes, note_rows, plain_name
from ..base.files.text import normalized, trimmed

PUBLIC, PRIVATE, IGNORED = "Public", "Private", "Ignored"
RECOGNITION_HEADER = b'id,"landmarks"\r\n'  # The needless quotes tell our file from one that another program wrote.


class Entry(NamedTuple):
    line: int
    words: list[str]
    usage: str = ""
    is_searched: bool = False  # It is a line of `search`, which ends at --top_k and may hold the query itself.


def image_id(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/")).stem


def require_own_ids(paths: Iterable[str], place: str = "--output") -> None:
    first: dict[str, str] = {}
    for path in paths:
        if (other := first.setdefault(name := image_id(path), path)) != path:
            raise UserError(f"{other} and {path} share the id '{name}' in {place}. Give each its own name.")


def recognition_table(answers: Sequence[Mapping[str, Any]]) -> bytes:
    """Takes the lines that `search` prints."""
    require_own_ids(answer["query"] for answer in answers)
    rows = {image_id(answer["query"]): _as_said(answer) for answer in answers}  # Standard input may repeat a query.
    return RECOGNITION_HEADER + csv_bytes(rows.items())


def _as_said(answer: Mapping[str, Any]) -> str:
    """Spaces separate the words of a cell, so a label may have none."""
    return "" if answer.get("label") is None else f"{'_'.join(answer['label'].split())} {answer['score']}"


def read_solution(path: str) -> dict[str, Entry]:
    entries = _unique(path, _csv_entries(Table(path), ()))
    for entry in entries.values():
        if entry.usage not in (PUBLIC, PRIVATE, IGNORED):
            raise UserError(
                f"{path}, line {entry.line}, does not end in Public, Private or Ignored. Is it the solution file?"
            )
    return entries


def read_predictions(path: str, known: Collection[str], are_rankings: bool = True) -> dict[str, Entry]:
    table = Table(path)
    is_json = next(filter(None, map(trimmed, table.lines())), "").startswith("{")
    if is_json and not are_rankings:
        raise UserError(f"{path} holds the rankings of `search`. For its labels, name the table of `search --output`.")
    entries = _unique(path, _search_entries(table) if is_json else _csv_entries(table, known))
    for name, entry in entries.items():
        place = f"{path}, line {entry.line},"
        if name not in known:
            raise UserError(f"{place} answers '{name}', which is no query of --solution. Check both files.")
        if entry.usage:
            raise UserError(f"{place} has more than two cells. Separate the answers by spaces.")
    if not any(entry.words for entry in entries.values()):
        raise UserError(f"{path} answers no query. Its second column must hold the answers.")
    return entries


def landmark_key(word: str) -> str:
    """One spelling for each number or name."""
    return str(int(word)) if word.isdecimal() else normalized(word)


def landmark_answer(path: str, entry: Entry, is_number: bool) -> tuple[str, float]:
    try:
        landmark, score = entry.words
        if math.isfinite(float(score)):
            return str(int(landmark)) if is_number else landmark_key(landmark), float(score)
    except ValueError:
        pass
    raise UserError(
        f"{path}, line {entry.line}, is not of the form `ID,LANDMARK SCORE`, as in `000088da12d664db,8815 0.03`."
    )


def _unique(path: str, entries: Iterator[tuple[str, Entry]]) -> dict[str, Entry]:
    result: dict[str, Entry] = {}
    for name, entry in entries:
        if (first := result.setdefault(name, entry)) is not entry:
            raise UserError(f"{path} has '{name}' on lines {first.line} and {entry.line}. Keep one of them.")
    if not result:
        raise UserError(f"{path} has no rows below its header. Name the right file.")
    return result


def _csv_entries(table: Table, known: Collection[str]) -> Iterator[tuple[str, Entry]]:
    """Columns go by position. The header is dropped, unless it turns out to be a row of data."""
    separator = next((each for each in SEPARATORS[:-1] if _splits(table, each)), ",")
    is_past_header, passed_over = False, []
    for row in table.rows(separator):
        table.refuse_open_quote(row, separator)
        name, words, usage = (cell[1:] if as_text(cell[1:]) == cell else cell for cell in [*row.cells, "", ""][:3])
        usage = usage.capitalize()
        if is_past_header or name in known or usage in (PUBLIC, PRIVATE, IGNORED):
            is_past_header = True
            yield name, Entry(row.line, [word for word in words.split() if word != "None"], usage)
        else:
            is_past_header = len(row.cells) > 1
            if plain_name(name) != "id":  # It may be a mistyped query.
                passed_over.append(row)
    note_rows(table.path, "left out what is taken for a title or a header", passed_over)


def _splits(table: Table, separator: str) -> bool:
    return any(len(row.cells) > 1 for row in itertools.islice(table.rows(separator), 1000))


def _search_entries(table: Table) -> Iterator[tuple[str, Entry]]:
    photos: dict[str, None] = {}
    for number, line in enumerate(map(trimmed, table.lines()), start=1):
        try:
            if line:
                row = json.loads(line)
                paths = [each["path"] for each in row["results"]]
                photos |= dict.fromkeys(paths)
                yield image_id(row["query"]), Entry(number, [*map(image_id, paths)], is_searched=True)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{table.path}, line {number}, is not a line that `search` prints. Run it again.") from None
    require_own_ids(photos, table.path)
