"""A seeded sample of the training photos that has several of each of its classes."""

import hashlib

import numpy as np

from ..datasets.records.record_set import RecordSet


def sample_of(records: RecordSet, most: int, per_class: int, seed: int) -> np.ndarray:
    """The numbers of at most `most` records. Classes take equal shares, and drop out before one gets fewer than
    `per_class`. Those of one photo drop out first.
    """
    numbers = records.labelled()
    numbers = numbers[np.argsort(_shuffling_keys(len(numbers), f"photos/{seed}"), kind="stable")]
    _, classes, sizes = np.unique(records.labels[numbers, 0], return_inverse=True, return_counts=True)
    ranking = np.lexsort((_shuffling_keys(len(sizes), f"classes/{seed}"), sizes == 1))
    taken = ranking[np.cumsum(np.minimum(sizes[ranking], per_class)) <= most]
    turns = np.empty(len(numbers), np.int64)  # Each photo's place within its class.
    turns[np.argsort(classes, kind="stable")] = np.arange(len(numbers)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    is_taken = np.isin(classes, taken)
    return np.sort(numbers[is_taken][np.argsort(turns[is_taken], kind="stable")[:most]])


def _shuffling_keys(count: int, salt: str) -> np.ndarray:
    """Unlike a library's shuffle, a hash stays the same in every release."""
    return np.frombuffer(hashlib.shake_128(salt.encode()).digest(4 * count), "<u4")
