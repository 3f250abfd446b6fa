"""What `build` can read: a list of labelled images, each loaded only when its turn comes."""

import collections
import dataclasses
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from ...base.console import notice
from ...base.errors import listing
from ..photos.photo import Photo


@dataclasses.dataclass(frozen=True)
class Source:
    images: list[Photo]
    class_names: list[str]
    numbered: bool = False  # The data brings its own class numbers, and the names only spell them.
    test_images: Sequence[Photo] = ()  # Without labels.
    writes_relabeling: bool = False


def from_arrays(pixels: np.ndarray, labels: np.ndarray) -> Source:
    images = [
        Photo(str(number), sys.intern(str(label)), image)
        for number, (image, label) in enumerate(zip(pixels, labels, strict=True))
    ]
    return Source(images, [str(label) for label in range(int(labels.max()) + 1)], numbered=True)


def in_class_order(names: Iterable[str | None]) -> list[str]:
    """Alphabetical or, if all are numbers, by value, so that classes named 0 to 11 keep their numbers."""
    distinct = sorted(filter(None, set(names)))
    return sorted(distinct, key=int) if all(map(is_number, distinct)) else distinct


def note_similar(names: Sequence[str]) -> None:
    spellings = collections.defaultdict(list)
    for name in names:
        spellings[" ".join(name.casefold().split())].append(repr(name))
    if similar := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        notice(f"these labels are nearly the same, but become separate classes:{listing(similar, most=5)}")


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 20
