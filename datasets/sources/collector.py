"""Gathers the images of all the files and folders that make up a source."""

import dataclasses
import os
import shlex
from collections.abc import Iterable, Sequence

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ...base.files.tables import Row, note_rows
from ...settings.build import BuildSettings
from ..images.origins import Spool
from ..photos.photo import Photo
from ..photos.splits import TRAIN, held_out_first
from . import numbers
from .columns import Choice, choose_columns, describe
from .formats import read_listing
from .image_paths import no_image_exists
from .labelling import SPACE, RowReader, parts_of
from .listing import Entry, Listing
from .source import Source, in_class_order, note_similar

_LIKELY_SEPARATORS = (",", ";", "|", SPACE)
_MOST_SPLITS = 20


class Collector:
    def __init__(self, settings: BuildSettings) -> None:
        self.settings, self._spool = settings, Spool()
        self.first_choice: Choice | None = None
        self._images: dict[str, Photo] = {}
        self._declared: dict[str, None] = {}
        self._keeps_order = False
        self._descriptions: set[str] = set()

    def add_images(self, images: Iterable[Photo], split: str, prefix: str) -> None:
        for each in images:
            name = os.path.join(prefix, each.name)
            self._images[name] = dataclasses.replace(each, name=name, split=held_out_first(split, each.split))

    def add_file(self, path: str, split: str, root: str) -> None:
        folder = os.path.relpath(os.path.dirname(path) or ".", root or ".")
        prefix = "" if self.settings.image_directory or folder == "." else folder
        self.add_listing(read_listing(path, self.settings, self._spool), split, prefix)

    def add_listing(self, file: Listing, split: str, prefix: str) -> None:
        """`prefix` is the file's folder within the source."""
        choice = choose_columns(file, self.settings, self.first_choice)
        if (description := describe(file, choice)) not in self._descriptions:
            self._descriptions.add(description)
            notice(f"{file.path}: {description}")
        reader = RowReader(choice, self.settings)
        images = self._images_in(file, reader, split, prefix)
        self.first_choice = self.first_choice or choice
        self._declared |= dict.fromkeys(reader.class_names)
        self._keeps_order |= bool(choice.labels[0].class_names)
        if file.image_column and images and not any(os.path.isfile(str(image.origin)) for image in images):
            name = images[0].name.removeprefix(f"{prefix}/") if prefix else images[0].name
            raise no_image_exists(file.path, name, f"{file.unit} {images[0].line}", self.settings)
        _check_for_ids(file, choice, images)
        self._images |= {x.name: x if file.unit == "line" else dataclasses.replace(x, line=0) for x in images}

    def source(self) -> Source:
        images, settings, choice = list(self._images.values()), self.settings, self.first_choice
        if choice and not self._declared:
            images = numbers.with_plain_numbers(images)
            _note_several_labels(images, settings)
        if choice and not settings.as_in_0_3:
            images = _with_relative_names(images, settings.source)
        if not (self._declared or settings.as_in_0_3):
            images = numbers.with_one_spelling(images)
            if choice:
                is_typed = choice.labels[0].is_numbered
                images = images if is_typed and settings.label_column else numbers.without_unlabelled(images, is_typed)
                numbers.refuse_measurements(images, choice.labels[0], settings.source, bool(settings.label_column))
        if not images:
            raise UserError(f"{settings.source} has no image with a label. To label images, use `predict`.")
        if len(splits := {image.split for image in images}) > _MOST_SPLITS:
            raise UserError(
                f"--split_column={self.settings.split_column} would make {len(splits):,} splits. For images that "
                "must stay together, use --group_column."
            )
        names = in_class_order([*self._declared, *(name for image in images for name in image.classes)])
        if not names:
            raise UserError(f"No image of {self.settings.source} has any class. Check --label_column.")
        note_similar(names)
        _note_multi_label(images)
        return Source(images, [*self._declared | dict.fromkeys(names)] if self._keeps_order else names)

    def _images_in(self, file: Listing, reader: RowReader, split: str, prefix: str) -> list[Photo]:
        images: dict[str, Photo] = {}
        problems: list[tuple[int, str]] = []
        repeats = []
        for entry in file.entries:
            try:
                image = _image_of(entry, reader, split, prefix)
                if other := self._images.get(image.name):
                    raise ValueError(f"lists {image.name}, which another file has put in {other.split or 'the source'}")
                if (first := images.setdefault(image.name, image)) is not image:
                    images[image.name] = _merged(first, image, file.unit, bool(self.settings.label_separator))
                    if images[image.name] is first:
                        repeats.append(Row(entry.number, list(map(str, entry.cells))))
            except ValueError as error:
                problems.append((entry.number, str(error)))
        # A test set often comes without its labels.
        hidden = {image.split for image in images.values()} - {"", TRAIN}
        hidden -= {image.split for image in images.values() if image.classes}
        kept = [image for image in images.values() if image.split not in hidden]
        problems += [(image.line, f"has no label for {image.name}") for image in kept if image.class_name is None]
        if problems:
            lines = [f"{file.unit} {number} {text}" for number, text in sorted(problems)]
            raise UserError(f"{file.path} cannot be used as it is. Mend or remove these rows:{listing(lines)}")
        note_rows(file.path, "left out repeats of earlier rows", repeats)
        if hidden:
            count = counted(len(images) - len(kept), "image")
            notice(f"{file.path}: left out {', '.join(sorted(hidden))}, which has no labels ({count}).")
        return kept


def _image_of(entry: Entry, reader: RowReader, split: str, prefix: str) -> Photo:
    if entry.fault:
        raise ValueError(entry.fault)
    labels = reader.labels(entry.cells)
    return Photo(
        os.path.normpath(os.path.join(prefix, entry.name)) if prefix else entry.name,
        None if labels is None else labels[0] if labels else "",
        entry.origin,
        entry.number,
        held_out_first(reader.split(entry.cells), split),
        reader.group(entry.cells),
        labels[1:] if labels else (),
    )


def _merged(first: Photo, again: Photo, unit: str, takes_several: bool) -> Photo:
    """Of two rows for one image. `first` itself if the second adds nothing."""
    for what, one, other in (("split", again.split, first.split), ("group", again.group, first.group)):
        if one != other:
            raise ValueError(f"puts {again.name} in the {what} '{one}', {unit} {first.line} in '{other}'")
    if set(first.classes) == set(again.classes):
        return first
    if not takes_several:
        raise ValueError(
            f"gives {again.name} the label '{', '.join(again.classes)}', {unit} {first.line} "
            f"'{', '.join(first.classes)}'. If it has both, add --label_separator=';'"
        )
    name, *others = dict.fromkeys(first.classes + again.classes)
    return dataclasses.replace(first, class_name=name, other_classes=tuple(others))


def _with_relative_names(images: list[Photo], table: str) -> list[Photo]:
    """An absolute path would tell of its user and machine, in records and pages."""
    if not (folders := {os.path.dirname(each.name) for each in images if os.path.isabs(each.name)}):
        return images
    beside = os.path.dirname(os.path.abspath(table))
    root = beside if os.path.commonpath([beside, *folders]) == beside else os.path.commonpath([*folders])
    return [dataclasses.replace(x, name=os.path.relpath(x.name, root)) if os.path.isabs(x.name) else x for x in images]


def _check_for_ids(file: Listing, choice: Choice, images: Sequence[Photo]) -> None:
    """A list of numbered paths has two columns too."""
    if len(choice.labels) > 1 or not len({image.classes for image in images}) == len(images) > 5:
        return
    problem = f"every image has a label of its own, such as '{images[0].class_name}'."
    folders = {os.path.dirname(os.path.abspath(str(image.origin))) for image in images}
    if choice.is_guess and file.image_column and 1 < len(folders) < len(images):
        common = shlex.quote(os.path.relpath(os.path.commonpath([*folders])))
        raise UserError(
            f"In {file.path}, {problem} Column {choice.labels[0]} seems to hold ids. If the {len(folders):,} folders "
            f"of the images are class folders, use --source={common} with no flags for a table. Otherwise name the "
            "labels with --label_column, even if that is this column."
        )
    if choice.is_guess or file.image_column:
        notice(f"{problem} If those are ids, use --label_column.")


def _note_several_labels(images: Sequence[Photo], settings: BuildSettings) -> None:
    """Labels are likely combinations if they have fewer parts than there are labels, or parts that are labels too."""
    labels = {label for image in images for label in image.classes}
    for separator in () if settings.label_separator else _LIKELY_SEPARATORS:
        parts = {label: parts_of(label, separator) for label in labels}
        joined = sorted(label for label in labels if len(parts[label]) > 1)
        distinct = {part for each in parts.values() for part in each}
        if joined and (len(distinct) < len(labels) or any(labels.issuperset(parts[label]) for label in joined)):
            notice(
                f"labels such as {joined[0]!r} count as one class each, which gives {len(labels):,} classes. If an "
                f"image can have several, add --label_separator={shlex.quote(separator)} to get {len(distinct):,}."
            )
            return


def _note_multi_label(images: Sequence[Photo]) -> None:
    if names := [image.name for image in images if len(image.classes) != 1]:
        count = counted(len(names), "image")
        notice(f"the records will be multi-label, for {count} with several classes or none, such as {names[0]}.")
