"""Works out a table's separator, where its data begins, and what its columns are."""

import dataclasses
import itertools

from ...base.console import notice
from ...base.files.tables import SEPARATORS, Row, Table, plain_name
from ...settings.build import BuildSettings
from .columns import LABEL_HEADING
from .image_paths import ID_HEADING, PATH_HEADING, ImagePaths
from .listing import SAMPLE_ROWS, Column, NoLabels
from .source import is_number


@dataclasses.dataclass(frozen=True)
class Layout:
    separator: str
    header: Row | None
    first_line: int
    columns: list[Column]
    path_column: Column
    paths: ImagePaths


def find_layout(table: Table, settings: BuildSettings) -> Layout:
    samples = {separator: list(itertools.islice(table.rows(separator), SAMPLE_ROWS)) for separator in SEPARATORS}
    cells = {cell for rows in samples.values() for row in rows for cell in row.cells}
    paths = ImagePaths.fitting(table.path, cells, settings)
    guesses = [_Guess(table, separator, rows, paths, settings) for separator, rows in samples.items()]
    best = max(guesses, key=lambda guess: guess.evidence)
    best.refuse_open_quotes()
    if not any(best.evidence):
        raise NoLabels(
            f"{table.path} has no rows of an image's path and its label. --source takes such a table, a folder with "
            "one folder of images per class, or a Parquet, tar, IDX or record file. If the table holds ids, name the "
            "folder of the images with --image_directory."
        )
    return best.layout()


class _Guess:
    """The start of the table, as one separator makes it look."""

    def __init__(self, table: Table, separator: str, rows: list[Row], paths: ImagePaths, flags: BuildSettings) -> None:
        self._table, self._separator, self._rows, self._paths, self._flags = table, separator, rows, paths, flags
        rows = [row for row in rows if sum(map(bool, row.cells)) > 1]
        data = [row for row in rows if any(map(paths.is_path, row.cells))]
        above = [row for row in rows if (not data or row.line < data[0].line) and plain_name("".join(row.cells))]
        # Take the last row that looks like a header, since a title above it may hold the same words.
        self._header = next((row for row in reversed(above) if self._is_header(row)), None)
        if not self._header and data and above and len(above[-1].cells) >= len(data[0].cells):
            self._header = above[-1]
        self._data = data or [row for row in rows if self._header and row.line > self._header.line]
        existing = sum(any(map(paths.find, row.cells)) for row in data)
        self.evidence = (existing, bool(self._header and self._is_header(self._header)), len(data))

    def refuse_open_quotes(self) -> None:
        for row in self._rows:
            self._table.refuse_open_quote(row, self._separator, self._paths.is_path)

    def layout(self) -> Layout:
        path = self._table.path
        if not self._data:
            raise NoLabels(f"{path} has a header but no rows with labels. List one image and its label a row.")
        width = len(self._header.cells) if self._header else min(len(row.cells) for row in self._data)
        columns = [self._column(n) for n in range(max(width, *(len(row.cells) for row in self._data)))]
        path_column = self._paths.column_among(path, columns, self._flags.path_column)
        asked = (self._flags.label_column, self._flags.split_column, self._flags.group_column)
        columns = columns[: max(width, path_column.number + 1, *map(int, filter(is_number, asked)))]
        if not self._header:
            # Only a title may be passed over; a row with a path has lost its label.
            first_line = next(row.line for row in self._rows if any(map(self._paths.is_path, row.cells)))
        else:
            first_line = self._header.line + 1
            if not self._is_header(self._header) and not PATH_HEADING.fullmatch(path_column.plain_heading or "?"):
                notice(f"{path}, line {self._header.line}, is taken for the header: {', '.join(map(str, columns))}.")
        return Layout(self._separator, self._header, first_line, columns, path_column, self._paths)

    def _is_header(self, row: Row) -> bool:
        names = set(map(plain_name, row.cells)) - {""}
        asked = {plain_name(self._flags.path_column), plain_name(self._flags.label_column)}
        has_images = any(PATH_HEADING.fullmatch(name) or ID_HEADING.fullmatch(name) for name in names)
        is_known = has_images and any(map(LABEL_HEADING.fullmatch, names))
        return is_known or any(not is_number(name) for name in names & asked)

    def _column(self, number: int) -> Column:
        heading = self._header.cells[number] if self._header and number < len(self._header.cells) else ""
        return Column(number, heading, [row.cells[number] if number < len(row.cells) else "" for row in self._data])
