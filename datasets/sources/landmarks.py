"""Reads Google Landmarks from its own files, as DELF's builder does."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ...base.files.paths import matching
from ...base.files.tables import NAME_THE_ENCODING, Row, Table, note_rows
from ...settings.build import BuildSettings
from ..photos.photo import Photo
from .class_folders import image_files_below
from .source import Source, in_class_order, is_number
from .tables import header_with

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
    unlabelled = _images_by_id(settings.test_directory, "test_directory") if settings.test_directory else {}
    tests = [Photo(image_id, None, path) for image_id, path in unlabelled.items()]
    return Source([*images.values()], names, numbered=not is_clean, test_images=tests, writes_relabeling=is_clean)


def _labelled_ids(table: Table, is_clean: bool) -> Iterator[tuple[int, str, str]]:
    """Yields the line, id and landmark of each image, and then prints a notice about the rows that give none."""
    wanted = ("images" if is_clean else "id", "landmarkid")
    if not (found := header_with(table, *wanted)):
        raise UserError(
            f"{table.path} has no header with {wanted[0]} and landmark_id. "
            "train.csv goes in --train_csv_path, and train_clean.csv in --train_clean_csv_path."
        )
    separator, header = found
    columns, passed_over = list(map(header.cells.index, wanted)), []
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


def _images_by_id(pattern: str, flag: str) -> dict[str, str]:
    """The folder, or any that the pattern matches, is searched to any depth."""
    files = (path for top in filter(os.path.isdir, matching(pattern)) for path in image_files_below(Path(top)))
    if not (paths := {path.stem: str(path) for path in files if path.suffix.lower() == ".jpg"}):
        raise UserError(f"--{flag}={pattern} holds no .jpg files. Name the folder that the tar files were unpacked in.")
    return paths
