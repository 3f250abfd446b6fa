"""The photos that --images or --source names, with their labels."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from ..base.console import counted, notice
from ..base.errors import UsageError
from ..base.files.text import normalized
from ..datasets.building.exclusion import without_excluded
from ..datasets.images.reading import ImageInput
from ..datasets.sources.listing import as_cell
from ..datasets.sources.registry import read_source
from ..datasets.sources.source import SourceImage
from ..datasets.sources.split_names import TEST, TRAIN, VALIDATION
from ..settings.build import BuildSettings, SourceFlags
from .describing import Photo

INDEXED_SPLITS, QUERY_SPLITS = ("gallery", TRAIN), ("query", TEST, VALIDATION)


class Named(NamedTuple):
    path: str | None  # Of its file, or the name of an image that is no file of its own.
    image: Photo
    label: str | None = None


def source_photos(flags: SourceFlags, splits: Sequence[str]) -> tuple[list[Named], list[Named]]:
    """Those to use, and those that --exclude names. Of a source with several splits, the first of `splits`."""
    settings = BuildSettings.sharing(flags, output_directory=os.devnull, white_level=0.0)  # The describer applies it.
    source = read_source(settings)
    if several := next((image for image in source.images if image.other_classes), None):
        notice(
            f"the labels of {flags.source} are not used, since a vote needs one for each photo and {several.name} has "
            "several. --label_column can choose another column."
        )
        unlabelled = [dataclasses.replace(each, class_name="", other_classes=()) for each in source.images]
        source = dataclasses.replace(source, images=unlabelled)
    split = _split_to_use({image.split or TRAIN for image in source.images}, splits, flags.source)
    images = [image for image in source.images if (image.split or TRAIN) == split]
    if len(images) < len(source.images):
        notice(f"taking the {counted(len(images), 'image')} of the source's {split} split. --split_column=none is all.")
    kept = without_excluded(dataclasses.replace(source, images=images), settings).images
    names = {image.name for image in kept}
    left_out = [image for image in images if image.name not in names]
    return [_named(image, flags.source) for image in kept], [_named(image, flags.source) for image in left_out]


def named_photos(images: Sequence[ImageInput], labels: Any, names: Any) -> list[Named]:
    """For `Index.add`."""
    texts, called = _for_each(images, labels, "labels"), _for_each(images, names, "names")
    for number, (image, name) in enumerate(zip(images, called, strict=True)):
        if isinstance(image, str) == bool(name):
            raise UsageError(
                f"Image {number} is known by its path, so its entry in `names` must be None."
                if name
                else f"Image {number} is no file, so it needs a name to be found and removed by. Give it in `names`."
            )
    if repeated := [name for name, count in collections.Counter(called).items() if name and count > 1]:
        raise UsageError(f"Several images have the name '{repeated[0]}'. Give each its own.")
    return [
        Named(name or str(image), image, normalized(text or "") or None)
        for image, text, name in zip(images, texts, called, strict=True)
    ]


def _for_each(images: Sequence[ImageInput], given: Any, what: str) -> list[str | None]:
    values = list(given) if _is_several(given) else [given] * len(images)
    if isinstance(given, Mapping | Set) or any(map(_is_several, values)):
        raise UsageError(f"`{what}` must be one text, or a list with one for each image, in the order of the images.")
    if len(values) != len(images):
        raise UsageError(f"There are {len(values):,} {what} for {counted(len(images), 'image')}. Give one for each.")
    return [str(as_cell(each)) or None for each in values]


def _is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _split_to_use(present: set[str], wanted: Sequence[str], source: str) -> str:
    if len(present) > 1 and present.isdisjoint(wanted):
        raise UsageError(
            f"--source={source} has the splits {', '.join(sorted(present))}, but none called {' or '.join(wanted)}. "
            "Name one split's folder or files, or take all with --split_column=none."
        )
    return next((split for split in wanted if split in present), min(present))


def _named(image: SourceImage, source: str) -> Named:
    """An image within an archive or a table is named as if the source were a folder."""
    path = image.origin if isinstance(image.origin, str) else f"{os.path.abspath(source)}/{image.name}"
    return Named(path, image.origin, image.class_name or None)
