"""Each image's most similar others. Its memory grows with the number of images, and its time with their square."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..retrieval.neighbours import nearest


class Neighbours(NamedTuple):
    numbers: np.ndarray  # [images, k], the most similar first.
    similarities: np.ndarray


def neighbours_within(descriptors: np.ndarray, k: int) -> Neighbours:
    numbers, similarities = nearest(descriptors, [descriptors], k + 1)
    is_other = numbers != np.arange(len(numbers))[:, np.newaxis]
    is_other[is_other.all(axis=1), -1] = False  # Among many equal images, one may not find itself.
    shape = (len(numbers), numbers.shape[1] - 1)
    return Neighbours(numbers[is_other].reshape(shape), similarities[is_other].reshape(shape))


def connected_groups(count: int, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """For each image, a number that it shares with all that the pairs join it to, directly or through others."""
    ends = np.array(list(pairs)).T
    return connected_components(coo_array((np.ones(ends.shape[1]), tuple(ends)), (count, count)), directed=False)[1]
