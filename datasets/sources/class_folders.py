"""Reads a folder that holds one folder of images per class."""

import functools
import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ...base.files.text import normalized
from ...settings.build import BuildSettings
from ..images.reading import has_image_header
from ..photos.photo import Photo
from .naming import TOP_FOLDERS, labelled_by_pattern, pattern_advice, with_inner_folders, without_masks

_SYSTEM_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "$recycle.bin")
# Python's built-in MIME table, with additions. The machine's own table would make builds differ between machines.
_OTHER_SUFFIXES = {
    *(suffix for suffix, kind in mimetypes.MimeTypes().types_map[True].items() if not kind.startswith("image/")),
    *(".md", ".rst", ".log", ".rtf", ".docx", ".xlsx", ".pptx", ".odt", ".ods", ".yaml", ".yml", ".toml", ".ipynb"),
    *(".jsonl", ".npy", ".npz", ".mat", ".pkl", ".pt", ".pth", ".parquet", ".tfrecord", ".tfrecords", ".db", ".cache"),
    *(".mkv", ".m4v", ".wmv", ".flv", ".mts", ".lrv", ".m4a", ".ogg", ".flac", ".gz", ".tgz", ".bz2", ".xz", ".7z"),
    *(".rar", ".md5", ".sha256", ".xmp", ".aae", ".pp3", ".dop", ".ini", ".lnk", ".url", ".webloc"),
    *(".ndjson", ".tfrec", ".record", ".records", ".arrow"),
}
# Notes without a suffix, shards, and the streams of a download that appear as files outside Windows.
_OTHER_NAMES = re.compile(r"readme|licen[cs]e|.*-\d{5,}-of-\d{5,}|.*zone\.identifier(.\$data)?|.*[:\uf03a]com\..*")
# What shows a folder to be a logdir or an index. They may lie within a source.
_OUR_FOLDERS = (("config.json", "train_logs"), ("source_records",), ("index.json", "model"))


def read_class_folders(root: str, settings: BuildSettings) -> list[Photo]:
    entries = visible(Path(root))
    folders = [entry for entry in entries if entry.is_dir()]
    walk = _Walk(Path(root), folders)
    files = {folder: list(walk.images_at(folder)) for folder in folders}
    loose = [path for entry in entries if entry not in files for path in walk.images_at(entry)]
    images = [
        Photo(path.relative_to(root).as_posix(), _class_name(folder), str(path))
        for folder, paths in files.items()
        for path in paths
    ]
    walk.note_left_out()
    if settings.label_pattern:
        images += [Photo(path.name, None, str(path)) for path in loose if "/" not in settings.label_pattern]
        return labelled_by_pattern(without_masks(images), settings.label_pattern, root)
    if not images:
        raise UserError(
            f"{root} has no class folders with images. Lay them out as {os.path.join(root, 'CLASS/photo.jpg')}. "
            + pattern_advice([path.name for path in loose])
        )
    names = {image.class_name for image in images}
    if len(names) == 1 and (advice := pattern_advice([os.path.basename(image.name) for image in images])):
        raise UserError(
            f"{root} has only the class {images[0].class_name!r}. If that is meant, add {TOP_FOLDERS}. {advice}"
        )
    _note("left out files outside any class folder", loose)
    if empty := sorted(set(map(_class_name, files)).difference(names)):
        notice(f"left out {counted(len(empty), 'class folder')} without images:{listing(empty, most=5)}")
    return images if settings.as_in_0_3 else with_inner_folders(without_masks(images), root)


def has_images(folder: Path, root: Path) -> bool:
    """Whether a folder within a source, or the source itself, holds any at some depth."""
    return any(_Walk(root).images_at(folder))


def image_files_below(folder: Path) -> Iterator[Path]:
    walk = _Walk(folder)
    yield from walk.images_at(folder)
    walk.note_left_out()


def is_sidecar(path: Path) -> bool:
    """Whether a file is plainly no image, by both its name and its bytes. So a damaged or misnamed image is kept."""
    is_other = path.suffix.lower() in _OTHER_SUFFIXES or _OTHER_NAMES.fullmatch(path.name.lower())
    return bool(is_other) and not has_image_header(path)


class _Walk:
    """Follows links, except those that would give images a second time, or a second label."""

    def __init__(self, root: Path, classes: Sequence[Path] = ()) -> None:
        self._root, self._real_root = root, root.resolve()
        # Of two names for one folder, the one that is no link owns it, or else the first.
        ranked = sorted(classes, key=Path.is_symlink)[::-1]
        self._owners = {real: x for x in ranked if not self._real_root.is_relative_to(real := x.resolve())}
        self._links: list[Path] = []
        self._sidecars: list[Path] = []

    def images_at(self, top: Path) -> Iterator[Path]:
        """`top` is the root, or a file or folder in it."""
        return self._at(top, top, () if top == self._root else (self._real_root,))

    def note_left_out(self) -> None:
        _note("left out files that are not images", self._sidecars)
        _note("left out links that lead back up, or into another class", self._links)

    def _at(self, path: Path, top: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if not path.is_dir():
            if is_sidecar(path):
                self._sidecars.append(path)
            else:
                yield path
            return
        real = path.resolve()
        owner = next((self._owners[each] for each in (real, *real.parents) if each in self._owners), top)
        if owner != top or any(each.is_relative_to(real) for each in above):
            self._links.append(path)
            return
        entries = visible(path)
        for entry in () if above and any(map({each.name for each in entries}.issuperset, _OUR_FOLDERS)) else entries:
            yield from self._at(entry, top, (*above, real))


def visible(folder: Path) -> list[Path]:
    """Sorted, so that the records do not depend on the file system's order."""
    paths = [path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _SYSTEM_NAMES]
    return sorted(paths, key=lambda path: (normalized(path.name), path.name))


@functools.cache
def _class_name(folder: Path) -> str:
    name = normalized(os.fsencode(folder.name).decode(errors="backslashreplace"))
    if not name or "\n" in name or "\r" in name:
        raise UserError(f"The name of the folder {str(folder)!r} cannot be a line of labels.txt. Rename it.")
    return name


def _note(what: str, paths: Sequence[Path]) -> None:
    if paths:
        notice(f"{what} ({len(paths):,}):{listing([str(path) for path in paths], most=5)}")
