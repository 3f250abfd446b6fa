"""Joins photos into groups."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from .photo import Photo


def connected_groups(count: int, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """For each photo, a number that it shares with all that the pairs join it to, directly or through others."""
    from scipy.sparse import coo_array, csgraph  # Slow to import, and a run on records needs neither.

    ends = np.array(list(pairs)).T
    return csgraph.connected_components(coo_array((np.ones(ends.shape[1]), tuple(ends)), (count, count)), False)[1]


def firsts_of(keys: Iterable[Hashable]) -> list[int]:
    """For each key, the position of the first that equals it. An empty key equals no other."""
    firsts: dict[Hashable, int] = {}
    return [firsts.setdefault(key, number) if key else number for number, key in enumerate(keys)]


def inseparable(photos: Sequence[Photo]) -> np.ndarray:
    """A number that photos share if a group or equal pixels connect them. They are held out and counted together."""
    copies, peers = firsts_of(each.identities[0] for each in photos), firsts_of(each.group for each in photos)
    return connected_groups(len(photos), [*enumerate(copies), *enumerate(peers)])
