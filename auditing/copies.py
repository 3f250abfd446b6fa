"""Finds the images that are copies of each other. Descriptors propose pairs, and their thumbnails decide."""

import functools
from typing import NamedTuple

import numpy as np

from ..base.console import notice, progress_bar
from ..base.parallel import in_threads
from ..datasets.photos.groups import connected_groups
from ..lookalikes.descriptors import Neighbours
from .alignment import agreement

_COPY = 0.95
_WATERMARK, _HARDLY_ANY = 0.5, 0.02  # The share of a copy that may differ.
_MISSES = 2  # An image's search ends when this many of its neighbours were no copies.
_UNRELATED = 0.2
_TRIED_PAIRS, _SHARED_SCENE = 100, 0.2
_FEWEST_FOR_A_SCENE = 30  # Among fewer images, real copies could be as common.


class Copies(NamedTuple):
    originals: np.ndarray  # For each image, the first one with the same pixels.
    near: dict[int, dict[int, float]]  # Between originals, in both directions: how well they agree.
    families: np.ndarray  # A number that copies share, also through other copies.


def find_copies(originals: np.ndarray, neighbours: Neighbours, thumbnails: np.ndarray) -> Copies:
    """`neighbours` are originals."""
    distinct = np.unique(originals).tolist()
    may_differ = _HARDLY_ANY if _share_a_scene(thumbnails, distinct) else _WATERMARK
    if may_differ == _HARDLY_ANY:
        notice("many photos have one background, so only those that agree everywhere count as near copies.")

    @functools.lru_cache(2**16)
    def compare(first: int, second: int) -> float:
        return agreement(np.array(thumbnails[first]), np.array(thumbnails[second]), may_differ)

    def copies_of(number: int) -> dict[int, float]:
        found, misses = {}, 0
        for other, similarity in zip(neighbours.numbers[number].tolist(), neighbours.similarities[number], strict=True):
            if misses == _MISSES or (misses and similarity < _UNRELATED):
                break
            if (score := compare(min(number, other), max(number, other))) >= _COPY:
                found[other] = score
            else:
                misses += 1
        return found

    near: dict[int, dict[int, float]] = {}
    with progress_bar("Comparing images", len(distinct), unit=" images") as bar:
        for number, found in zip(distinct, in_threads(copies_of, distinct), strict=True):
            for other, score in found.items():
                near.setdefault(number, {})[other] = near.setdefault(other, {})[number] = score
            bar.update()
    pairs = [*enumerate(originals.tolist()), *((one, other) for one, others in near.items() for other in others)]
    return Copies(originals, near, connected_groups(len(originals), pairs))


def _share_a_scene(thumbnails: np.ndarray, distinct: list[int]) -> bool:
    """Before a fixed camera, whatever differs between two photos would pass for a watermark."""
    if len(distinct) < _FEWEST_FOR_A_SCENE:
        return False
    random = np.random.default_rng(0)
    pairs = [thumbnails[random.choice(distinct, 2, replace=False)] for _ in range(_TRIED_PAIRS)]
    return sum(agreement(one, other, _WATERMARK) >= _COPY for one, other in pairs) >= _SHARED_SCENE * _TRIED_PAIRS
