"""Gives photos the groups of their look-alikes.

They are found with the same weights whatever is trained, so that models are compared on one split and by one score.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from ..base.console import counted, notice, say
from ..base.errors import UserError
from ..base.parallel import in_threads
from ..datasets.images.reading import UnreadableImage, read_picture
from ..datasets.photos.groups import connected_groups, firsts_of
from ..datasets.photos.photo import Photo
from .clustering import colours_of, lookalike_groups, scene_descriptors
from .descriptors import DEFAULT_WEIGHTS, Embedder, open_embedder


def with_lookalike_groups(photos: Sequence[Photo]) -> list[Photo]:
    """Each split by itself. The photos keep their order."""
    try:
        embedder = open_embedder()
    except UserError:
        notice(f"{DEFAULT_WEIGHTS} cannot be downloaded, so look-alikes are told by their colours alone.")
        embedder = None
    by_split, grouped = collections.defaultdict(list), list(photos)
    for number in sorted(range(len(photos)), key=lambda number: photos[number].name):
        if photos[number].class_name is not None:
            by_split[photos[number].split].append(number)
    for numbers in by_split.values():
        for number, group in zip(numbers, _groups_of([photos[n] for n in numbers], embedder), strict=True):
            grouped[number] = dataclasses.replace(photos[number], group=group)
    return grouped


def _groups_of(photos: list[Photo], embedder: Embedder | None) -> list[str]:
    def prepare(photo: Photo) -> np.ndarray:
        try:
            rgb = read_picture(photo.origin).rgb
        except UnreadableImage:  # Whatever reads it next will say so.
            rgb = Image.new("RGB", (1, 1))
        return embedder.prepare(rgb) if embedder else np.asarray(rgb.resize((32, 32)))

    def prepared() -> Iterator[np.ndarray]:
        for pixels in in_threads(prepare, photos):
            colours.append(colours_of(pixels))
            yield pixels

    split, colours = photos[0].split, list[np.ndarray]()
    say(f"Looking for look-alikes among {counted(len(photos), 'image')}{f' of {split}' if split else ''}.")
    content = embedder.embed(prepared(), len(photos)) if embedder else np.array([[0] for _ in prepared()])
    classes = np.unique([min(photo.classes, default="") for photo in photos], return_inverse=True)[1]
    alike = lookalike_groups(scene_descriptors(content, np.array(colours)), classes).tolist()
    groups = connected_groups(len(photos), [*enumerate(alike), *enumerate(firsts_of(each.group for each in photos))])
    sizes = np.bincount(groups)
    say(f"They form {counted(len(sizes), 'group')}; the largest has {counted(sizes.max(), 'image')}.")
    # The source's own names stay where it has some, so that a group that its splits divide is still noticed.
    names = {group: photo.group for group, photo in zip(groups, photos, strict=True) if photo.group}
    return [names.get(group, f"{split}/{group}") for group in groups]
