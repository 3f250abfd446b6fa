"""Finds the image files that the cells of a table name."""

import collections
import functools
import glob
import itertools
import os
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from ...base.errors import UserError, listing
from ...settings.build import BuildSettings
from .columns import named_column, unclear
from .listing import Cell, Column, Entry, Fields, Listing, cells_of

PATH_HEADING = re.compile(r"(relative|rel|full)?(image|img|photo|picture)?(file)?(path|name)?s?")
ID_HEADING = re.compile(r"(image|img|photo|picture|file)?id(code)?")
IMAGE_NAME = re.compile(r".*\.(jpe?g|jfif|png|webp|bmp|gif|tiff?|avif|hei[cf]|p[bgp]m)", re.IGNORECASE)
IMAGES_FOLDER = "images"


class ImagePaths:
    def __init__(self, folder: str, subfolder: str = "", adds_suffix: bool = False, elsewhere: str = "") -> None:
        """`elsewhere` is the folder that stood for `folder` where the table was written."""
        self._elsewhere = elsewhere
        self.folder, self._subfolder, self._adds_suffix = folder, subfolder, adds_suffix
        self._stems: dict[str, dict[str, list[str]]] = {}
        self._matches = functools.lru_cache(4096)(self._look_up)

    @classmethod
    def fitting(cls, table: str, cells: Collection[str], settings: BuildSettings) -> "ImagePaths":
        """The plainest reading under which any of the cells names a file."""
        folder = settings.image_directory or os.path.dirname(table)
        # Beside names whose files are missing, the label 1 must not be taken for 1.jpg.
        may_be_ids = settings.path_column or not any(IMAGE_NAME.fullmatch(each) and "://" not in each for each in cells)
        readings = [
            cls(folder, subfolder, adds_suffix)
            for adds_suffix in ((False, True) if may_be_ids else (False,))
            for subfolder in (("",) if settings.image_directory else ("", IMAGES_FOLDER))
        ]
        if settings.image_directory:
            first = min(filter(IMAGE_NAME.fullmatch, cells), default="").replace("\\", "/")
            readings += [cls(folder, elsewhere=first[: slash.end()]) for slash in re.finditer("/", first)]
        return next((each for each in readings if any(map(each.find, cells))), readings[0])

    def find(self, cell: str) -> str | None:
        return next(iter(self._matches(cell)), None)

    def is_path(self, cell: str) -> bool:
        return bool(IMAGE_NAME.fullmatch(cell) or self.find(cell))

    def column_among(self, table: str, columns: Sequence[Column], asked: str) -> Column:
        if asked:
            return named_column(table, columns, "path_column", asked)
        texts = [[cell for cell in column.sample if isinstance(cell, str)] for column in columns]
        existing = [sum(bool(self.find(cell)) for cell in cells) for cells in texts]
        looks = existing if any(existing) else [sum(map(self.is_path, cells)) for cells in texts]
        candidates = [each for each, count in zip(columns, looks, strict=True) if count * 2 > max(looks)] or columns
        headed = [
            [each for each in candidates if each.plain_heading and heading.fullmatch(each.plain_heading)]
            for heading in (PATH_HEADING, ID_HEADING)
        ]
        if len(best := candidates if len(candidates) == 1 else headed[0] or headed[1]) != 1:
            raise unclear(table, columns, "path", "path_column")
        return best[0]

    def entry(self, number: int, cells: Sequence[Cell], column: Column) -> Entry:
        path = cells[column.number]
        if not path or not isinstance(path, str):
            return Entry(number, cells, fault=f"has no path: {', '.join(map(str, cells))[:100]!r}")
        if "\n" in path or "\r" in path:
            return Entry(number, cells, fault="has a line break in its path. Is a quotation mark left open?")
        if len(matches := self._matches(path)) > 1:
            return Entry(number, cells, fault=f"may mean {' or '.join(matches)}. Add the suffix")
        name = os.path.normpath(matches[0] if matches else os.path.join(self._subfolder, path))
        return Entry(number, cells, name, os.path.join(self.folder, name))

    def _look_up(self, cell: str) -> Sequence[str]:
        """The names that a cell stands for on this system. It may have been written on Windows or macOS."""
        cell = cell.replace("\\", "/").removeprefix(self._elsewhere) if self._elsewhere else cell
        spellings = [cell, *(unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD"))]
        for spelling in dict.fromkeys(spellings) if cell and "\0" not in cell else ():
            name = os.path.join(self._subfolder, os.path.expanduser(spelling))
            if os.path.isfile(os.path.join(self.folder, name)):
                return [name]
            if self._adds_suffix and (names := self._with_suffixes(*os.path.split(name))):
                return names
        return ()

    def _with_suffixes(self, parent: str, stem: str) -> list[str]:
        if parent not in self._stems:
            self._stems[parent] = collections.defaultdict(list)
            if os.path.isdir(folder := os.path.join(self.folder or ".", parent)):
                for name in filter(IMAGE_NAME.fullmatch, os.listdir(folder)):
                    self._stems[parent][name.rpartition(".")[0]].append(name)
        return [os.path.join(parent, name) for name in sorted(self._stems[parent].get(stem, ()))]


def list_paths(
    table: str, columns: Sequence[Column], rows: Iterable[tuple[int, Fields]], unit: str, settings: BuildSettings
) -> Listing:
    """For numbered rows of named fields, one of which names a file."""
    if not columns:
        raise UserError(f"{table} has no rows. List one image and its label a row.")
    texts = {cell for column in columns for cell in column.sample if isinstance(cell, str)}
    paths = ImagePaths.fitting(table, texts, settings)
    column = paths.column_among(table, columns, settings.path_column)
    entries = (paths.entry(number, cells_of(fields, columns), column) for number, fields in rows)
    return Listing(table, columns, entries, f"paths come from column {column}", column, unit)


def no_image_exists(table: str, first: str, line: str, settings: BuildSettings) -> UserError:
    """`first` is the name of the first image. The folders beside the table are searched for it."""
    folder = settings.image_directory or os.path.dirname(table)
    beside = os.path.dirname(table) or "."
    with os.scandir(beside) as entries:
        nearby = [beside, os.path.join(beside, ".."), *sorted(each.path for each in entries if each.is_dir())[:50]]
    found = [each for each in nearby if os.access(each, os.R_OK) and ImagePaths(each, adds_suffix=True).find(first)]
    below = (glob.iglob("*/" * depth + glob.escape(os.path.basename(first)), root_dir=beside) for depth in (1, 2, 3))
    found = found or [os.path.join(beside, os.path.dirname(x)) for x in itertools.islice(itertools.chain(*below), 1)]
    flags = [f"--image_directory={shlex.quote(os.path.normpath(each))}" for each in found[:3]]
    return UserError(
        f"No image of {table} exists; {line} names {os.path.join(folder, first)}. Paths must start from "
        f"{folder or 'the current folder'}{'' if settings.image_directory else ', or from --image_directory'}."
        + (f" It is found with:{listing(flags)}" if flags else "")
    )
