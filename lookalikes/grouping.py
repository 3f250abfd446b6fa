"""--split_by=lookalike: gives the images of a build their groups."""

import collections
import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from ..base.console import counted, say
from ..base.errors import UserError
from ..base.parallel import in_threads
from ..datasets.building.builder import Grouping
from ..datasets.building.encoding import ValidImage
from ..datasets.images.reading import UnreadableImage, read_picture
from .clustering import colours_of, lookalike_groups, scene_descriptors
from .descriptors import DEFAULT_WEIGHTS, Embedder
from .similar import connected_groups


def lookalike_grouping() -> Grouping:
    """Always by the same weights, so that runs from different weights are compared on one split."""
    try:
        return functools.partial(_grouped, Embedder())
    except UserError as error:
        raise UserError(
            f"{error}\nLook-alikes are found with {DEFAULT_WEIGHTS}. --split_by=random needs none."
        ) from None


def _grouped(embedder: Embedder, images: list[ValidImage]) -> list[ValidImage]:
    by_split = collections.defaultdict(list)
    for image in images:
        by_split[image.source.split, image.source.class_name is not None].append(image)
    parts = (_with_groups(embedder, part) if is_labelled else part for (_, is_labelled), part in by_split.items())
    return [image for part in parts for image in part]


def _with_groups(embedder: Embedder, images: list[ValidImage]) -> list[ValidImage]:
    def prepare(image: ValidImage) -> np.ndarray:
        try:
            return embedder.prepare(read_picture(image.source.origin).rgb)
        except UnreadableImage as error:
            raise UserError(f"{image.source.name} changed during the build ({error}). Run it again.") from None

    def prepared() -> Iterator[np.ndarray]:
        for pixels in in_threads(prepare, images):
            colours.append(colours_of(pixels))
            yield pixels

    split = images[0].source.split
    say(f"Looking for look-alikes among {counted(len(images), 'image')} of {split}.")
    images = sorted(images, key=lambda image: image.source.name)
    classes = np.unique([min(image.source.classes, default="") for image in images], return_inverse=True)[1]
    colours: list[np.ndarray] = []
    content = embedder.embed(prepared(), len(images))
    alike = lookalike_groups(scene_descriptors(content, np.array(colours)), classes)
    groups = _joined(alike, [image.source.group for image in images])
    sizes = np.bincount(groups)
    say(f"They form {counted(len(sizes), 'group')}; the largest has {counted(sizes.max(), 'image')}.")
    # The source's own names stay where it has some, so that a group that its splits divide is still noticed.
    names = {group: image.source.group for group, image in zip(groups, images, strict=True) if image.source.group}
    return [
        dataclasses.replace(image, source=dataclasses.replace(image.source, group=names.get(group, f"{split}/{group}")))
        for group, image in zip(groups, images, strict=True)
    ]


def _joined(alike: np.ndarray, given: list[str]) -> np.ndarray:
    """Numbers for groups that hold both whole groups of look-alikes and whole groups of the source."""
    firsts: dict[str, int] = {}
    peers = [firsts.setdefault(name, number) if name else number for number, name in enumerate(given)]
    return connected_groups(len(alike), [*enumerate(alike.tolist()), *enumerate(peers)])
