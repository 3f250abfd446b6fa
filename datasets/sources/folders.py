"""Works out what a folder holds: class folders, split folders, a table beside its images, or shards."""

import collections
import glob
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ...settings.build import BuildSettings, TableFlags
from ...settings.options import options_of
from ..photos.splits import GALLERY, QUERY, TEST, TRAIN, split_called, split_within, splits_of_files
from ..records.shard_names import require_whole_sets
from .class_folders import has_images, is_sidecar, read_class_folders, visible
from .collector import Collector
from .columns import NO_SPLITS
from .image_paths import IMAGE_NAME, IMAGES_FOLDER
from .listing import NoLabels
from .naming import pattern_advice
from .webdataset import read_unpacked

_TABLE = re.compile(r".*\.(csv|tsv|jsonl|ndjson)|metadata\.parquet", re.IGNORECASE)
_SHARD = re.compile(r".*\.(parquet|tar|tar\.(?:[gx]z|bz2)|tgz|tfrec|(tf)?records?(\.gz|-\d+-of-\d+)?)", re.IGNORECASE)
_SHARD_DEPTH = 2  # As in CONFIG/SPLIT/0000.parquet.


def table_flags(settings: BuildSettings) -> list[str]:
    """The flags given that only a table can follow."""
    given = [name for name in options_of(TableFlags) if getattr(settings, name)]
    return [name for name in given if (name, getattr(settings, name)) != ("split_column", NO_SPLITS)]


def holds_only_photos(folder: Path) -> bool:
    """Whether it has images, but neither class folders nor a table to label them."""
    names = [each.name for each in visible(folder) if not is_sidecar(each)]
    return bool(names) and all(map(IMAGE_NAME.fullmatch, names)) and not _tables_in(folder)


def read_folder(root: Path, collector: Collector) -> None:
    folders = _image_folders(root)
    if not (splits := _split_folders(root, folders, collector.settings)):
        _read_part(root, folders, "", root, collector)
        return
    notice(f"{root} has split folders, which are kept: {', '.join(f'{each.name}/' for each in splits)}.")
    if others := [str(each) for each in folders if each not in splits]:
        notice(f"left out folders that are no split. Build each with --source and --split:{listing(others, most=5)}")
    for folder, split in splits.items():
        try:
            _read_part(folder, _image_folders(folder), split, root, collector)
        except NoLabels as error:
            if split == TRAIN:
                raise
            notice(f"left out the split {folder.name}, for lack of labels. {error}")


def read_files(paths: Sequence[str], root: str, collector: Collector) -> None:
    """Shards or tables, whose names may tell their splits. Training files go first, as they surely have labels."""
    if os.path.isdir(source := collector.settings.source) or glob.has_magic(source):
        require_whole_sets(paths, "source")
    splits = splits_of_files(paths, root)
    if any(splits.values()) and collector.settings.split_column != NO_SPLITS:
        if unplaced := [path for path in paths if not splits[path]]:
            raise UserError(
                f"Some files of {collector.settings.source} are named for a split, but these are not. Give a pattern "
                f"that leaves them out, or add --split_column={NO_SPLITS} to join all:{listing(unplaced, most=5)}"
            )
        if (counts := collections.Counter(splits.values())).keys() != {TRAIN}:
            found = ", ".join(f"{split} ({counted(count, 'file')})" for split, count in counts.items())
            notice(f"the files' names give the splits {found}. With --split_column={NO_SPLITS} they are ignored.")
    for path in sorted(paths, key=lambda path: (splits[path] != TRAIN, path)):
        try:
            collector.add_file(path, splits[path], root)
        except NoLabels as error:
            if splits[path] in ("", TRAIN) or len(paths) == 1:
                raise
            notice(f"left out a file of the split {splits[path]}, for lack of labels. {error}")


def _split_folders(root: Path, folders: Sequence[Path], settings: BuildSettings) -> dict[Path, str]:
    """With training first. None if the folders are classes, of which one may well be called train."""
    splits = {folder: split for folder in folders if (split := split_called(folder.name))}
    labelled = [each for each in splits if settings.label_pattern or _image_folders(each) or _tables_in(each)]
    if splits and len(splits) == len(folders) and not labelled:
        raise UserError(
            f"{root} has the split folders {_names(folders)}, but no labels in them. {_advice(root, folders)}"
        )
    if TRAIN not in splits.values() and (alike := _named_like_splits(root, folders, settings)):
        splits = alike
    elif len(labelled) < 2 and not (labelled and (len(splits) > 1 or len(splits) == len(folders))):
        return {}
    if settings.label_pattern and QUERY in splits.values() and GALLERY not in splits.values():
        splits = {folder: GALLERY if split == TEST else split for folder, split in splits.items()}
    return dict(sorted(splits.items(), key=lambda each: each[1] != TRAIN))


def _named_like_splits(root: Path, folders: Sequence[Path], settings: BuildSettings) -> dict[Path, str]:
    """Such as seg_train and seg_test, which differ only in that word. A train_station beside a test_tube is a class."""
    alike = {folder: split for folder in folders if (split := split_within(folder.name))}
    rests = {folder: re.sub(r"(?i)train(ing)?|test(ing)?|e?val[a-z]*|\d", "", folder.name) for folder in alike}
    training = [folder for folder in alike if alike[folder] == TRAIN]
    if len(training) != 1 or [*rests.values()].count(rests[training[0]]) < 2 or "/" in settings.label_pattern:
        return {}
    if not settings.label_pattern and (_tables_in(root) or not _image_folders(training[0])):
        raise UserError(f"The folders {_names([*alike])} of {root} seem to be splits. {_advice(root, [*alike])}")
    return {} if settings.as_in_0_3 else alike


def _read_part(folder: Path, inner: Sequence[Path], split: str, root: Path, collector: Collector) -> None:
    """Reads the whole source, or one of its split folders. `inner` are the folders in it that hold images."""
    settings, tables = collector.settings, _tables_in(folder)
    prefix = "" if folder == root else folder.name
    is_flat = not inner or bool(split and [each.name for each in inner] == [IMAGES_FOLDER])
    if settings.label_pattern:
        collector.add_images(read_class_folders(str(folder), settings), split, prefix)
    elif inner and all(each.with_name(f"{each.name}_stats.json").exists() for each in inner):  # As img2dataset writes.
        for shard in inner:
            collector.add_listing(read_unpacked(str(shard), settings), split, prefix)
    elif shards := _shards_to_read(folder, inner, tables):
        read_files(shards, str(root), collector)
    elif tables and (is_flat or table_flags(settings)):
        if len(tables) > 1:
            commands = [f"--source={shlex.quote(str(table))}" for table in tables]
            raise UserError(f"{folder} holds several tables. Choose the one with the labels:{listing(commands, 5)}")
        collector.add_file(str(tables[0]), split, str(root))
    elif is_flat and split:
        raise NoLabels(f"{folder} holds neither class folders nor a table. {_advice(root, [folder])}")
    elif tables and len(inner) == 1 and (split or settings.split) == TRAIN:
        raise UserError(
            f"{folder} has all its images in {inner[0].name}, which would be the only class. {_advice(folder, inner)}"
        )
    else:
        collector.add_images(read_class_folders(str(folder), settings), split, prefix)
        if tables:
            notice(
                f"the folders in {folder} are taken for the classes. To take the labels from {tables[0].name}, "
                "give that file as --source, or add --label_column."
            )


def _image_folders(folder: Path) -> list[Path]:
    return [each for each in visible(folder) if each.is_dir() and has_images(each, folder)]


def _tables_in(folder: Path) -> list[Path]:
    files = [each for each in visible(folder) if _TABLE.fullmatch(each.name) or _lists_images(each)]
    return [each for each in files if each.is_file()]


def _lists_images(path: Path) -> bool:
    """Most text files are notes, or belong to one image."""
    if path.suffix.lower() != ".txt" or path.name.lower().startswith("readme") or not path.is_file():
        return False
    with open(path, "rb") as file:
        words = re.split(r"[\s,;|\"]+", file.read(4096).replace(b"\0", b"").decode("latin-1"))
    return sum(bool(IMAGE_NAME.fullmatch(word)) for word in words) > 1


def _shards_to_read(root: Path, inner: Sequence[Path], tables: Sequence[Path]) -> list[str]:
    """None if the images lie beside them. They must be one data set, though a repository may hold several."""
    if len(inner) > 1 or (tables and has_images(root, root)):
        return []
    shards, level = [], [root]
    for _ in range(_SHARD_DEPTH + 1):
        entries = [each for folder in level for each in visible(folder)]
        shards += [each for each in entries if _SHARD.fullmatch(each.name) and each.is_file()]
        level = [each for each in entries if each.is_dir() and each not in inner]
    # img2dataset lists each tar's samples in a Parquet file too.
    shards = [each for each in shards if each.suffix != ".parquet" or not each.with_suffix(".tar").exists()]
    if inner:  # Beside Parquet, that folder holds a README's pictures. Beside an archive, it was unpacked from it.
        shards = [each for each in shards if each.suffix == ".parquet"]
    sets = sorted({_pattern_of(shard) for shard in shards})
    if len(sets) > 1:
        commands = [f"--source={shlex.quote(pattern)}" for pattern in sets]
        raise UserError(f"{root} holds several sets of shards. Choose one:{listing(commands)}")
    return list(map(str, shards))


def _pattern_of(shard: Path) -> str:
    folder = shard.parent.with_name("*") if split_within(shard.parent.name) else shard.parent
    return str(folder / re.sub(r"-[0-9].*", "-*", _SHARD.sub(r"*.\1", shard.name)))


def _advice(root: Path, folders: Sequence[Path]) -> str:
    folder = next((each for each in folders if split_within(each.name) == TRAIN), folders[0])
    if not (tables := _tables_in(root)):
        names = [each.name for each in visible(folder) if IMAGE_NAME.fullmatch(each.name)]
        return f"Lay the images out as {folder / 'CLASS/photo.jpg'}, or list them in a table. {pattern_advice(names)}"
    split = split_within(folder.name) or TRAIN
    table = next((each for each in tables if split_within(each.name) == split), tables[0])
    flags = f"--source={shlex.quote(str(table))} --image_directory={shlex.quote(str(folder))}"
    return f"If {table.name} has the labels, use:{listing([flags + f' --split={split}' * (split != TRAIN)])}"


def _names(folders: Sequence[Path]) -> str:
    return ", ".join(folder.name for folder in folders[:5])
