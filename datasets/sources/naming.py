"""What the paths of images say: their labels, the groups that must stay together, and which of them are masks."""

import collections
import dataclasses
import os
import re
import shlex
from collections.abc import Sequence

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ...base.files.text import normalized
from ...settings.build import parse_label_pattern
from ..photos.photo import Photo
from ..photos.splits import split_called
from .listing import NoLabels

TOP_FOLDERS, ALL_FOLDERS = (f"--label_pattern={shlex.quote(each)}" for each in ("^([^/]+)/", "^(.+)/"))
# Those of Market-1501 and its kin, whose group is the camera; of Oxford Pets or Dogs vs. Cats; and a first word.
_USUAL_PATTERNS = (r"^(-?\d+)_(?P<group>c\d+)", r"^(.*?[^\W\d_])[_. -]*\(?\d+\)?\.\w+$", r"^([^_. -]+)[_. -]")
_MASK = re.compile(r"(.+?)[_. -](mask|seg|segmentation|gt|labels?|anno)([_ -]?\d+)?", re.IGNORECASE)
_FOLDER_OF_MASKS = re.compile(r"(^|/)(masks?|segmentations?|annotations|ground_?truth)/(?=[^/]*$)", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")
_SUBJECT = re.compile(r"(?:^|/)((?:patient|subject|case|video|clip|recording)[_ -]?\d+)/", re.IGNORECASE)
_AUGMENTED_COPY = re.compile(r"(?:.*/)?([^/]+)\.rf\.[0-9A-Za-z]+\.\w+")  # As Roboflow names the variants of a photo.


def labelled_by_pattern(images: Sequence[Photo], text: str, folder: str) -> list[Photo]:
    """A pattern with a slash is looked for in the path below the folder, and any other in the file's name."""
    pattern, number = parse_label_pattern(text)
    names = [os.fsencode(each.name).decode(errors="backslashreplace") for each in images]
    matches = [pattern.search(name if "/" in text else os.path.basename(name)) for name in names]
    labels = [" ".join(normalized(match[number] or "").splitlines()) if match else "" for match in matches]
    if lacking := [name for name, label in zip(names, labels, strict=True) if not label]:
        problem = f"--label_pattern finds no label for {counted(len(lacking), 'image')} in {folder}."
        message = f"{problem} Mend the pattern, or move these:{listing(lacking, most=5)}"
        raise UserError(message) if any(labels) else NoLabels(message)
    groups = [(match.groupdict().get("group") or "") if match else "" for match in matches]
    return [dataclasses.replace(x, class_name=a, group=b) for x, a, b in zip(images, labels, groups, strict=True)]


def pattern_advice(names: Sequence[str]) -> str:
    """Empty unless a usual pattern gives these file names a few classes of several images each."""
    for pattern in _USUAL_PATTERNS:
        labels = [match[1] for name in names if (match := re.search(pattern, name))]
        if len(labels) == len(names) and 2 <= len(classes := sorted(set(labels))) <= len(names) / 2:
            flag = listing([f"--label_pattern={shlex.quote(pattern)}"])
            return f"If the files' names hold the labels, such as {classes[0]!r} and {classes[-1]!r}, add:{flag}"
    return ""


def with_inner_folders(images: Sequence[Photo], root: str) -> list[Photo]:
    """Folders below the class folders are splits, or classes below their first letters, or else groups."""
    folders = [normalized(os.fsencode(x.name).decode(errors="backslashreplace")).split("/")[:-1] for x in images]
    while any(inner := [each[1] if len(each) > 1 else "" for each in folders]):
        if len(set(inner)) > 1 and not all(map(_YEAR.fullmatch, filter(None, inner))):
            break
        folders = [[each[0], *each[2:]] for each in folders]  # Such as cat/images/ or cat/2024/.
    else:
        return list(images)
    if all(map(split_called, inner)):
        field, values, meaning = "split", [*map(split_called, inner)], "splits"
    elif all(
        len(x[0]) == 1 and x[0].isalpha() and re.match(f"{x[0]}[a-z]{{2}}", y, re.IGNORECASE)
        for x, y in zip(folders, inner, strict=True)
    ):
        field, values, meaning = "class_name", ["/".join(each[1:]) for each in folders], "the classes"
    else:
        field, values = "group", _telling(inner, images)
        meaning = f"groups, which no split divides. If they are the classes, add {ALL_FOLDERS}"
    if not any(values):
        return list(images)
    example = next("/".join(each[:2]) for each in folders if len(each) > 1)
    notice(f"inner folders of {root}, such as {example}, are taken for {meaning}. To ignore them, add {TOP_FOLDERS}.")
    return [dataclasses.replace(each, **{field: value}) for each, value in zip(images, values, strict=True)]  # type: ignore[arg-type]


def without_masks(images: Sequence[Photo]) -> list[Photo]:
    """A mask is named for an image beside it, or for one in the folder `images` beside its own."""
    stems = {os.path.splitext(each.name)[0] for each in images}

    def is_mask(photo: Photo) -> bool:
        stem = os.path.splitext(photo.name)[0]
        plain = match[1] if (match := _MASK.fullmatch(stem)) else stem
        if photo.name.lower().endswith((".jpg", ".jpeg")) and "mask" not in photo.name.lower():  # As mustang_gt.jpg.
            return False
        return bool({plain, _FOLDER_OF_MASKS.sub(r"\1images/", plain)} & stems - {stem})

    if masks := {each.name for each in images if is_mask(each)}:
        notice(f"left out the masks of other images ({len(masks):,}):{listing(sorted(masks), most=5)}")
    return [each for each in images if each.name not in masks]


def with_subjects_grouped(images: list[Photo]) -> list[Photo]:
    """For a table whose paths have a folder such as patient00012."""
    found = [_SUBJECT.search(each.name) for each in images]
    groups = _telling([match[1] if match else "" for match in found], images)
    if any(each.group for each in images) or not (first := next(filter(None, groups), "")):
        return images
    notice(f"folders such as {first} are taken for groups, which no split divides.")
    return [dataclasses.replace(each, group=group) for each, group in zip(images, groups, strict=True)]


def _telling(groups: list[str], images: Sequence[Photo]) -> list[str]:
    """None if they only repeat the classes, as cat/cat/ does."""
    pairs = {(group, each.classes) for group, each in zip(groups, images, strict=True)}
    by_group, by_class = (collections.Counter(column) for column in zip(*pairs, strict=True))
    are_classes = all(by_group[group] == by_class[classes] == 1 for group, classes in pairs if group)
    return [""] * len(groups) if are_classes else groups


def with_copies_grouped(images: list[Photo]) -> list[Photo]:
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
