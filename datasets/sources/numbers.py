"""Labels that are numbers: their spellings, the -1 that stands for none, and measurements, which are no classes."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from ...base.console import counted, notice
from ...base.errors import UserError
from ..photos.photo import Photo
from ..photos.splits import GALLERY, QUERY
from .listing import Column
from .source import is_number

_WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]00?")  # Not three zeros: 1,000 may mean a thousand.
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?")
_QUANTITY = re.compile(r".*(age|price|weight|height|length|score|count|angle|temperature|depth|year)s?")
_MOST_GRADES = 12  # Up to so many values, such as half stars, may well be classes.


def with_plain_numbers(images: list[Photo]) -> list[Photo]:
    """A column of whole numbers often comes back from pandas or a spreadsheet as 1.0, 2.0."""
    labels = _labels_of(images)
    plain = {label: match[1] for label in labels if (match := _WHOLE_FLOAT.fullmatch(label))}
    return _renamed(images, plain) if all(x in plain or is_number(x.lstrip("-")) for x in labels) else images


def with_one_spelling(images: list[Photo]) -> list[Photo]:
    """002 and 2 are one class, which keeps the longer name."""
    numbers = sorted(filter(is_number, _labels_of(images)), key=len)
    spellings = {int(label): label for label in numbers}
    return _renamed(images, {x: spellings[int(x)] for x in numbers if x != spellings[int(x)]})


def without_unlabelled(images: list[Photo], is_typed: bool) -> list[Photo]:
    """Beside class numbers, -1 means that there is no label. In a gallery it means junk, and stays.

    It is a class beside 1 alone and, in a table that someone has typed, beside 0 and 1.
    """
    others = (labels := _labels_of(images)) - {"-1"}
    if labels == others or not all(map(is_number, others)) or others == {"1"} or (is_typed and others == {"0", "1"}):
        return images
    kept = [each for each in images if each.classes != ("-1",) or each.split in (GALLERY, QUERY)]
    if count := len(images) - len(kept):
        notice(
            f"left out {counted(count, 'image')} with the label -1, which stands for none."
            + " If it is a class, name its column with --label_column." * is_typed
        )
    return kept


def refuse_measurements(images: Sequence[Photo], column: Column, source: str, is_named: bool) -> None:
    labels = _labels_of(images)
    if len(labels) <= _MOST_GRADES or not all(map(_NUMBER.fullmatch, labels)):
        return
    has_fractions = not all(is_number(label.lstrip("-")) for label in labels)
    is_certain = has_fractions and len(labels) > len(images) / 2
    if is_certain or (not is_named and (has_fractions or _QUANTITY.fullmatch(column.plain_heading))):
        raise UserError(
            f"Column {column} of {source} has {len(labels):,} different numbers, such as {min(labels)}. These look "
            "like measurements, and evenstep does no regression. Round them to a few ranges, or choose another column."
            + f" If each is a class, add --label_column={column.as_flag}."
            * (not is_certain)
        )


def _labels_of(images: Sequence[Photo]) -> set[str]:
    return {label for image in images for label in image.classes}


def _renamed(images: list[Photo], names: Mapping[str, str]) -> list[Photo]:
    def renamed(image: Photo) -> Photo:
        first, *others = dict.fromkeys(names.get(name, name) for name in image.classes or [""])
        return dataclasses.replace(image, class_name=first, other_classes=tuple(others))

    return list(map(renamed, images)) if names else images
