"""Reads Google Landmarks from its own files, as DELF's builder does."""

import os
import sys
from collections.abc import Iterator

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ...base.files.paths import matching
from ...base.files.tables import NAME_THE_ENCODING, SEPARATORS, Row, Table, note_rows, plain_name
from ...settings.build import BuildSettings
from ..photos.photo import Photo
from .source import Source, in_class_order, is_number

_LARGEST_LANDMARK_ID = 1_000_000


def read_landmarks(settings: BuildSettings) -> Source:
    """With the clean list, its landmarks are renumbered from 0. Otherwise a landmark's id is its label."""
    is_clean = bool(settings.train_clean_csv_path)
    table = Table(settings.train_clean_csv_path or settings.train_csv_path, settings.csv_encoding, NAME_THE_ENCODING)
    paths = _images_by_id(settings.train_directory, "train_directory")
    images: dict[str, Photo] = {}
    landmarks, repeats, absent, first_absent = set(), [], 0, []
    for line, image_id, landmark in _labelled_ids(table, is_clean):
        landmarks.add(landmark)
        if path := paths.pop(image_id, None):
            images[image_id] = Photo(image_id, landmark, path, line)
        elif image_id in images:
            repeats.append(Row(line, [image_id, landmark]))
        elif (absent := absent + 1) <= 5:  # A partial download lacks millions.
            first_absent.append(f"line {line}: {image_id}")
    if not images:
        raise UserError(
            f"No image that {table.path} lists is in --train_directory={settings.train_directory}. Check both."
        )
    note_rows(table.path, "left out repeats of earlier ids", repeats)
    if absent:
        lines = listing(first_absent, total=absent)
        notice(f"{table.path} lists {counted(absent, 'more image')} than --train_directory holds:{lines}")
    if paths and not is_clean:
        notice(f"left out images that {table.path} does not list ({len(paths):,}):{listing([*paths.values()], most=5)}")
    names = in_class_order(landmarks)
    if not is_clean and int(names[-1]) > _LARGEST_LANDMARK_ID:
        raise UserError(f"{table.path} has the landmark {names[-1]}, too large for a label. Use --source to renumber.")
    tests = _test_images(settings)
    return Source([*images.values()], names, numbered=not is_clean, test_images=tests, writes_relabeling=is_clean)


def _labelled_ids(table: Table, is_clean: bool) -> Iterator[tuple[int, str, str]]:
    """Yields the line, id and landmark of each image, and then prints a notice about the rows that give none."""
    separator, header, columns = _find_header(table, ["images" if is_clean else "id", "landmark_id"])
    names = [f"{number} {cell!r}" for number, cell in enumerate(header.cells, start=1)]
    others = ", ".join(name for column, name in enumerate(names) if column not in columns)
    used = f"ids come from column {names[columns[0]]}, and labels from column {names[columns[1]]}."
    notice(f"{table.path}: {used}{f' Not used: {others}.' if others else ''}")
    passed_over = []
    for row in table.rows(separator):
        table.refuse_open_quote(row, separator)
        ids, landmark = (row.cells[column] if column < len(row.cells) else "" for column in columns)
        if row.line < header.line or landmark == "None":  # Version 1 marks withdrawn images so.
            passed_over.append(row)
        elif row.line > header.line:
            if not ids or not is_number(landmark):
                raise UserError(
                    f"{table.path}, line {row.line}, lacks an image id or a whole landmark_id. Download it again."
                )
            yield from ((row.line, image_id, sys.intern(str(int(landmark)))) for image_id in ids.split())
    note_rows(table.path, "left out rows above the header, or with the landmark None", passed_over)


def _find_header(table: Table, wanted: list[str]) -> tuple[str, Row, list[int]]:
    for separator in SEPARATORS:
        for row, _ in zip(table.rows(separator), range(20), strict=False):
            names = [plain_name(cell) for cell in row.cells]
            if all(plain_name(name) in names for name in wanted):
                return separator, row, [names.index(plain_name(name)) for name in wanted]
    raise UserError(
        f"{table.path} has no header with {' and '.join(wanted)}. "
        "train.csv goes in --train_csv_path, and train_clean.csv in --train_clean_csv_path."
    )


def _test_images(settings: BuildSettings) -> list[Photo]:
    paths = _images_by_id(settings.test_directory, "test_directory") if settings.test_directory else {}
    return [Photo(image_id, None, path) for image_id, path in paths.items()]


def _images_by_id(pattern: str, flag: str) -> dict[str, str]:
    """The folder, or any that the pattern matches, is searched to any depth."""
    paths: dict[str, str] = {}
    seen: set[str] = set()
    for top in filter(os.path.isdir, matching(pattern)):
        for folder, subfolders, names in os.walk(top, onerror=_raise, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:  # A link that leads back up.
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            paths |= {
                name[:-4]: os.path.join(folder, name)
                for name in names
                if name[0] != "." and name.lower().endswith(".jpg")
            }
    if not paths:
        raise UserError(f"--{flag}={pattern} holds no .jpg files. Name the folder that the tar files were unpacked in.")
    return paths


def _raise(error: OSError) -> None:
    raise error
