"""Reads whatever --source names. It needs TensorFlow only for records, so other faults are reported at once."""

import contextlib
import dataclasses
import io
import os
from pathlib import Path

from braceexpand import braceexpand

from ...base.console import notice
from ...base.errors import UserError, listing
from ...base.files.paths import matching
from ...settings.build import BuildSettings, SourceFlags
from ..photos.splits import TRAIN, VALIDATION
from .collector import Collector
from .columns import NO_SPLITS
from .folders import read_files, read_folder, table_flags
from .formats import IDX, TEXT, format_of
from .idx import read_idx
from .landmarks import read_landmarks
from .naming import with_copies_grouped, with_subjects_grouped
from .source import Source

_NOTES = (".txt", ".json", ".md")  # A pattern such as data/* matches labels.txt too.


def read_source(settings: BuildSettings) -> Source:
    try:
        source = read_landmarks(settings) if settings.train_directory else _read_path(settings)
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions."
        ) from None
    return _with_learnable_classes_first(source)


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
        collector.add_file(path, "", os.path.dirname(path))
    else:
        files = sorted({file for each in _without_braces(path) for file in _files_matching(each)})
        read_files(files, os.path.commonpath([os.path.dirname(os.path.abspath(each)) for each in files]), collector)
    source = collector.source()
    if not collector.first_choice:
        _refuse_table_flags(settings)
    elif settings.label_pattern:
        raise UserError(f"--label_pattern is for a folder of images, but {path} has a table. Leave the flag out.")
    is_table = collector.first_choice and not settings.as_in_0_3
    images = with_copies_grouped(with_subjects_grouped(source.images) if is_table else source.images)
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


def _without_braces(pattern: str) -> list[str]:
    """As in WebDataset's shard-{000..009}.tar. Each that it stands for must exist."""
    if matching(pattern, recursive=True) or pattern.count("{") != pattern.count("}"):
        return [pattern]
    return list(braceexpand(pattern, escape=False))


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
