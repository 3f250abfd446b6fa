"""Finds the images that are copies of each other. Descriptors propose pairs, and their thumbnails decide."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..base.console import notice, progress_bar
from ..base.parallel import in_threads
from ..datasets.photos.groups import connected_groups
from ..lookalikes.similar import Neighbours
from .alignment import agreement

_COPY = 0.95
_WATERMARK, _HARDLY_ANY = 0.5, 0.02  # The share of a copy that may differ.
_MISSES = 2  # An image's search ends when this many of its neighbours were no copies.
_UNRELATED = 0.2
_TRIED_PAIRS, _SHARED_SCENE = 100, 0.2
_FEWEST_FOR_A_SCENE = 30  # Among fewer images, real copies could be as common.
_Compare = Callable[[int, int], float]


class Copies(NamedTuple):
    originals: np.ndarray  # For each image, the first one with the same pixels.
    near: dict[int, dict[int, float]]  # Between originals, in both directions: how well they agree.
    families: np.ndarray  # A number that copies share, also through other copies.


def find_copies(originals: np.ndarray, neighbours: Neighbours, thumbnails: np.ndarray) -> Copies:
    """`neighbours` are originals."""
    distinct = np.unique(originals).tolist()
    may_differ = _HARDLY_ANY if _share_a_scene(thumbnails, distinct) else _WATERMARK

    @functools.lru_cache(2**16)
    def compare(first: int, second: int) -> float:
        return agreement(np.array(thumbnails[first]), np.array(thumbnails[second]), may_differ)

    near: dict[int, dict[int, float]] = {}
    with progress_bar("Comparing images", len(distinct), unit=" images") as bar:
        searches = in_threads(lambda number: _copies_of(number, neighbours, compare), distinct)
        for number, found in zip(distinct, searches, strict=True):
            for other, score in found.items():
                near.setdefault(number, {})[other] = near.setdefault(other, {})[number] = score
            bar.update()
    pairs = [*enumerate(originals.tolist()), *((one, other) for one, others in near.items() for other in others)]
    return Copies(originals, near, connected_groups(len(originals), pairs))


def _copies_of(number: int, neighbours: Neighbours, compare: _Compare) -> dict[int, float]:
    found, misses = {}, 0
    for other, similarity in zip(neighbours.numbers[number].tolist(), neighbours.similarities[number], strict=True):
        if misses == _MISSES or (misses and similarity < _UNRELATED):
            break
        if (score := compare(min(number, other), max(number, other))) >= _COPY:
            found[other] = score
        else:
            misses += 1
    return found


def _share_a_scene(thumbnails: np.ndarray, distinct: list[int]) -> bool:
    """Before a fixed camera, whatever differs between two photos would pass for a watermark."""
    if len(distinct) < _FEWEST_FOR_A_SCENE:
        return False
    random = np.random.default_rng(0)
    pairs = [random.choice(len(distinct), 2, replace=False) for _ in range(_TRIED_PAIRS)]
    share = np.mean(
        [agreement(thumbnails[distinct[a]], thumbnails[distinct[b]], _WATERMARK) >= _COPY for a, b in pairs]
    )
    if share >= _SHARED_SCENE:
        notice("many photos have one background, so only those that agree everywhere count as near copies.")
    return bool(share >= _SHARED_SCENE)
