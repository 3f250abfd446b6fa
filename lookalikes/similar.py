"""Each image's most similar others. Its memory grows with the number of images, and its time with their square."""

from typing import NamedTuple

import numpy as np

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
