"""Divides images into shuffled splits."""

import collections
import fractions
import hashlib
import os
from collections.abc import Sequence

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from .encoding import ValidImage


def split_and_shuffle(
    images: Sequence[ValidImage], validation_share: float, seed: int
) -> tuple[list[ValidImage], list[ValidImage]]:
    """The images to keep and those held out: of each class its share, but at least one and never all.

    Copies of one picture go together, even if that takes a class a little past its share.
    """
    copies = collections.defaultdict(list)
    for image in _shuffled(images, f"split/{seed}"):
        copies[image.fingerprint].append(image)
    _note_copies([group for group in copies.values() if len(group) > 1])
    share = fractions.Fraction(str(validation_share))  # In floats, 0.29 * 100 falls short of 29.
    left = collections.Counter(image.source.class_name for image in images)
    to_keep = {name: size - max(1, int(share * size)) if share else size for name, size in left.items()}
    kept, held_out = [], []
    for group in copies.values():
        classes = collections.Counter(image.source.class_name for image in group)
        if all(left[name] > max(to_keep[name], count) for name, count in classes.items()):
            held_out += group
            left.subtract(classes)
        else:
            kept += group
    if share and not held_out:
        raise UserError("No class has two different images, so none can be held out. Drop --validation_split_size.")
    return _shuffled(kept, f"order/{seed}"), _shuffled(held_out, f"order/{seed}")


def _shuffled(images: Sequence[ValidImage], salt: str) -> list[ValidImage]:
    """Sorts by a hash of the name. Unlike a library's shuffle, that order never changes, so builds are reproducible."""
    return sorted(images, key=lambda image: hashlib.sha256(os.fsencode(f"{salt}/{image.source.name}")).digest())


def _note_copies(groups: Sequence[Sequence[ValidImage]]) -> None:
    def lines(some: Sequence[Sequence[ValidImage]]) -> str:
        return listing(sorted(" = ".join(sorted(image.source.name for image in group)[:4]) for group in some), most=5)

    if groups:
        notice(f"found copies of {counted(len(groups), 'image')}; all are kept, and in one split:{lines(groups)}")
    if conflicts := [group for group in groups if len({image.source.class_name for image in group}) > 1]:
        notice(f"the copies of {counted(len(conflicts), 'image')} are in different classes:{lines(conflicts)}")
