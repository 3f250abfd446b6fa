"""Reads whatever --source names. It needs TensorFlow only for records, so other faults are reported at once."""

import collections
import contextlib
import dataclasses
import io
import os
import re
from pathlib import Path

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ...base.files.paths import matching
from ...settings.build import BuildSettings, SourceFlags
from ..photos.photo import Photo
from ..photos.splits import TRAIN, VALIDATION
from .collector import Collector
from .columns import NO_SPLITS
from .folders import read_files, read_folder, table_flags
from .formats import IDX, TEXT, format_of, read_listing
from .idx import read_idx
from .landmarks import read_landmarks
from .source import Source, with_white_level

_AUGMENTED_COPY = re.compile(r"(?:.*/)?([^/]+)\.rf\.[0-9A-Za-z]+\.\w+")  # As Roboflow names the variants of a photo.
_NOTES = (".txt", ".json", ".md")  # A pattern such as data/* matches labels.txt too.


def read_source(settings: BuildSettings) -> Source:
    try:
        source = read_landmarks(settings) if settings.train_directory else _read_path(settings)
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions."
        ) from None
    return with_white_level(_with_learnable_classes_first(source), settings.white_level)


def refuse_bad_table(flags: SourceFlags) -> None:
    """For the commands that load TensorFlow and a model before they read their source. Its notices come then."""
    with contextlib.suppress(OSError), contextlib.redirect_stderr(io.StringIO()):
        if os.path.isfile(flags.source) and format_of(flags.source) == TEXT:
            read_source(BuildSettings.sharing(flags, output_directory=os.devnull))


def _read_path(settings: BuildSettings) -> Source:
    path, collector = settings.source, Collector(settings)
    kind = format_of(path) if os.path.isfile(path) else ""
    if kind == IDX:
        _refuse_table_flags(settings)
        return read_idx(path)
    if os.path.isdir(path):
        read_folder(Path(path), collector)
    elif kind == TEXT:  # Its name tells no split: test.csv may be anyone's first try.
        collector.add_listing(read_listing(path, settings, collector.spool))
    else:
        files = _files_matching(path)
        read_files(files, os.path.commonpath([os.path.dirname(os.path.abspath(each)) for each in files]), collector)
    source = collector.source()
    if not collector.first_choice:
        _refuse_table_flags(settings)
    images = _with_copies_grouped(source.images)
    if settings.split_column == NO_SPLITS:
        images = [dataclasses.replace(image, split="") for image in images]
    return dataclasses.replace(source, images=images)


def _with_learnable_classes_first(source: Source) -> Source:
    """Those that only a test split or a gallery has come last, so that a model can do without them."""
    learnable = {name for each in source.images if each.split in ("", TRAIN, VALIDATION) for name in each.classes}
    others = {name for each in source.images for name in each.classes} - learnable
    if source.numbered or not learnable:
        return source
    return dataclasses.replace(source, class_names=sorted(source.class_names, key=others.__contains__))


def _files_matching(pattern: str) -> list[str]:
    if "://" in pattern or not (files := list(filter(os.path.isfile, matching(pattern, recursive=True)))):
        raise UserError(
            f"--source={pattern} does not exist, or is no file. Give a local folder, a table, a Parquet, tar, IDX or "
            "record file, or a pattern that matches such files."
        )
    notes = [file for file in files if file.lower().endswith(_NOTES)]
    if notes and (others := sorted(set(files).difference(notes))) and format_of(others[0]) != TEXT:
        notice(f"left out files that are no shards ({len(notes):,}):{listing(notes, most=5)}")
        return others
    return files


def _refuse_table_flags(settings: BuildSettings) -> None:
    if misplaced := table_flags(settings):
        raise UserError(
            f"--{misplaced[0]} is for a table, but --source={settings.source} has none. Leave the flag out."
        )


def _with_copies_grouped(images: list[Photo]) -> list[Photo]:
    def original_of(image: Photo) -> str:
        """With its class, since each class's photos may have been numbered from 1."""
        match = not image.group and ".rf." in image.name and _AUGMENTED_COPY.fullmatch(image.name)
        return f"{image.class_name}/{match[1]}" if match else ""

    counts = collections.Counter(filter(None, map(original_of, images)))
    if not (shared := {original for original, count in counts.items() if count > 1}):
        return images
    notice(
        f"names that agree before .rf. are taken for variants of one photo, and are never parted when images are held "
        f"out ({counted(len(shared), 'photo')})."
    )
    return [dataclasses.replace(each, group=key) if (key := original_of(each)) in shared else each for each in images]
