"""Asks of each image what the other images would call it, by a ridge classifier and by its neighbours' vote."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..lookalikes.descriptors import Neighbours

SUSPECT = 0.9
_RIDGE = 1.0
_RIDGE_TEMPERATURE, _VOTE_TEMPERATURE = 0.05, 0.1
_FLOOR = 1e-3  # Keeps an image that resembles no class from looking certainly wrong.
_FEWEST = 3  # The examples that a class needs before its labels can be doubted.
_SCORES_PER_BLOCK = 2**21


class Doubts(NamedTuple):
    scores: np.ndarray  # From 0 to 1: the likeliest other class against the image's own.
    suggested: np.ndarray


def doubt_labels(descriptors: np.ndarray, labels: np.ndarray, neighbours: Neighbours, families: np.ndarray) -> Doubts:
    """A label of -1 is none. Copies, which share a number in `families`, never vouch for each other."""
    doubts, count = Doubts(np.zeros(len(labels)), np.full(len(labels), -1)), int(labels.max()) + 1
    witnesses = _witnesses(labels, families)
    known = np.where(witnesses == np.arange(len(labels)), labels, -1)
    sizes = np.bincount(known[known >= 0], minlength=count)
    if np.count_nonzero(sizes) < 2:
        return doubts
    ridge, judged = _Ridge(descriptors, known, count), np.flatnonzero(labels >= 0)
    for block in np.array_split(judged, -(-len(judged) * max(count, descriptors.shape[1]) // _SCORES_PER_BLOCK)):
        # The ridge classifier can leave out only the image that it was fitted on, so that one answers for its copies.
        by_ridge = ridge.probabilities(np.where(witnesses[block] >= 0, witnesses[block], block))
        chances = (by_ridge + _votes(block, labels, neighbours, families, count)) / 2 + _FLOOR
        rows = np.arange(len(block))
        own, chances[rows, labels[block]] = chances[rows, labels[block]], 0
        doubts.suggested[block], rival = chances.argmax(axis=1), chances.max(axis=1)
        doubts.scores[block] = np.where(sizes[labels[block]] >= _FEWEST, rival / (rival + own), 0)
    return doubts


def _witnesses(labels: np.ndarray, families: np.ndarray) -> np.ndarray:
    """For each image, the first labelled one of its family; -1 if the family's labels disagree."""
    firsts, labelled = np.full(families.max() + 1, -1), np.flatnonzero(labels >= 0)
    present, places = np.unique(families[labelled], return_index=True)
    firsts[present] = labelled[places]
    firsts[families[labelled[labels[labelled] != labels[firsts[families[labelled]]]]]] = -1
    return firsts[families]


class _Ridge:
    def __init__(self, descriptors: np.ndarray, labels: np.ndarray, count: int) -> None:
        width, fitted = descriptors.shape[1], np.flatnonzero(labels >= 0)
        gram, sums = _RIDGE * np.eye(width), np.zeros((count, width), np.float32)
        for block in np.array_split(fitted, -(-len(fitted) * width // _SCORES_PER_BLOCK)):
            rows = descriptors[block]
            gram += rows.T @ rows
            np.add.at(sums, labels[block], rows)
        self._descriptors, self._labels = descriptors, labels
        self._inverse = np.linalg.inv(gram).astype(np.float32)
        self._weights = self._inverse @ sums.T

    def probabilities(self, numbers: np.ndarray) -> np.ndarray:
        """As if each image had been left out of the fit, which has a closed form."""
        rows, labels = self._descriptors[numbers], self._labels[numbers]
        scores, leverage = rows @ self._weights, np.einsum("ij,ij->i", rows @ self._inverse, rows) * (labels >= 0)
        scores[np.arange(len(rows)), labels] -= leverage
        return softmax(scores / (1 - leverage[:, np.newaxis]) / _RIDGE_TEMPERATURE, axis=1)


def _votes(
    block: np.ndarray, labels: np.ndarray, neighbours: Neighbours, families: np.ndarray, count: int
) -> np.ndarray:
    others, votes = neighbours.numbers[block], np.zeros((len(block), count), np.float32)
    may_vote = (labels[others] >= 0) & (families[others] != families[block, np.newaxis])
    weights = np.exp(neighbours.similarities[block] / _VOTE_TEMPERATURE) * may_vote
    np.add.at(votes, (np.arange(len(block))[:, np.newaxis], labels[others]), weights)
    return votes / (votes.sum(axis=1, keepdims=True) + 1e-12)
