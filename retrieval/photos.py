"""The photos that --images or --source names, with their labels."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from ..base.console import counted, notice
from ..base.errors import UsageError
from ..base.files.text import normalized
from ..datasets.building.exclusion import without_excluded
from ..datasets.photos.photo import Photo
from ..datasets.photos.splits import photos_of, split_for
from ..datasets.sources.listing import as_cell
from ..datasets.sources.registry import read_source
from ..settings.build import BuildSettings, SourceFlags


def source_photos(flags: SourceFlags, splits: Sequence[str]) -> tuple[list[Photo], list[Photo]]:
    """Those to use, and those that --exclude names. Of a source with several splits, the first of `splits`."""
    settings = BuildSettings.sharing(flags, output_directory=os.devnull)
    source = read_source(settings)
    if several := next((image for image in source.images if image.other_classes), None):
        notice(
            f"the labels of {flags.source} are not used, since a vote needs one for each photo and {several.name} has "
            "several. --label_column can choose another column."
        )
        unlabelled = [dataclasses.replace(each, class_name="", other_classes=()) for each in source.images]
        source = dataclasses.replace(source, images=unlabelled)
    images = photos_of(split := split_for(splits, source.images, flags.source), source.images)
    if len(images) < len(source.images):
        notice(f"taking the {counted(len(images), 'image')} of the source's {split} split. --split_column=none is all.")
    kept = without_excluded(dataclasses.replace(source, images=images), settings).images
    names = {image.name for image in kept}
    left_out = [image for image in images if image.name not in names]
    return [_named(image, flags.source) for image in kept], [_named(image, flags.source) for image in left_out]


def named_photos(images: Sequence[Photo], labels: Any, names: Any) -> list[Photo]:
    """For `Index.add`."""
    texts, called = _for_each(images, labels, "labels"), _for_each(images, names, "names")
    for number, (image, name) in enumerate(zip(images, called, strict=True)):
        if bool(image.name) == bool(name):
            raise UsageError(
                f"Image {number} is known by its path, so its entry in `names` must be None."
                if name
                else f"Image {number} is no file, so it needs a name to be found and removed by. Give it in `names`."
            )
    if repeated := [name for name, count in collections.Counter(called).items() if name and count > 1]:
        raise UsageError(f"Several images have the name '{repeated[0]}'. Give each its own.")
    return [
        Photo(name or image.name, normalized(text or "") or None, image.origin)
        for image, text, name in zip(images, texts, called, strict=True)
    ]


def _for_each(images: Sequence[Photo], given: Any, what: str) -> list[str | None]:
    values = list(given) if _is_several(given) else [given] * len(images)
    if isinstance(given, Mapping | Set) or any(map(_is_several, values)):
        raise UsageError(f"`{what}` must be one text, or a list with one for each image, in the order of the images.")
    if len(values) != len(images):
        raise UsageError(f"There are {len(values):,} {what} for {counted(len(images), 'image')}. Give one for each.")
    return [str(as_cell(each)) or None for each in values]


def _is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _named(image: Photo, source: str) -> Photo:
    """An image within an archive or a table is named as if the source were a folder."""
    path = image.origin if isinstance(image.origin, str) else f"{os.path.abspath(source)}/{image.name}"
    return Photo(path, image.class_name or None, image.origin, split=image.split)
