"""Joins photos into groups."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from ...base.console import counted, notice
from ...base.errors import UserError
from .photo import Photo
from .splits import QUERY, TRAIN, splits_of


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


def without_learnt_groups(photos: Sequence[Photo]) -> list[Photo]:
    """A score on a patient whom training has seen would flatter. In a source with queries, groups are cameras."""
    if any(each.split == QUERY for each in photos):
        return list(photos)
    learnt = {each.group for each in photos if each.split == TRAIN} - {""}
    kept = [each for each in photos if each.split == TRAIN or each.group not in learnt]
    if lost := splits_of(photos) - splits_of(kept):
        raise UserError(
            f"Every image of the {min(lost)} split has a group that is in training too, such as {min(learnt)}. If that "
            "is one patient or recording, add --split_column=none to divide them anew. If not, name a --group_column "
            "that tells them apart or, for folders, add the --label_pattern that is offered above."
        )
    if count := len(photos) - len(kept):
        notice(f"left out {counted(count, 'held-out image')} whose group is in training too.")
    return kept
