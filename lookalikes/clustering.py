"""Groups the photos of a class that show one scene, such as a burst, so that a split can keep them together."""

import heapq

import numpy as np
from PIL import Image

from .descriptors import neighbours_within

_SHADES = 8  # Of each channel.
_NEIGHBOURS = 10
_SAMPLE = 500
_RIVAL_PERCENTILE = 25
# Larger groups are kinds of things rather than scenes, and holding one out would ask about a kind never seen.
_LARGEST_GROUP = 16
_SAME_SCENE = 0.85  # Groups this similar, such as frames of a video, may be larger.


def colours_of(pixels: np.ndarray) -> np.ndarray:
    """The square roots of an image's colour histogram."""
    small = np.asarray(Image.fromarray(pixels).resize((32, 32)), np.int32)
    red, green, blue = np.moveaxis(small * _SHADES // 256, -1, 0)
    counts = np.bincount(((red * _SHADES + green) * _SHADES + blue).ravel(), minlength=_SHADES**3)
    return np.sqrt(counts / red.size).astype(np.float32)


def scene_descriptors(content: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Both count alike. A network is trained to ignore light and background, which are what a scene's photos share."""
    centred = colours - colours.mean(axis=0)
    return np.hstack([content, centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12)]) * 0.5**0.5


def lookalike_groups(descriptors: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each image, the number of one image of its group. `classes` holds a number for each image."""
    threshold, groups = _threshold(descriptors, classes), np.arange(len(classes))
    order = np.argsort(classes, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        groups[members] = members[_average_linkage(descriptors[members], threshold)]
    return groups


def _threshold(descriptors: np.ndarray, classes: np.ndarray) -> float:
    """How similar unrelated scenes get in this data: what three photos in four reach with one of another class."""
    sample = np.linspace(0, len(classes) - 1, min(_SAMPLE, len(classes))).astype(int)
    rivals = [
        np.where(classes[part, np.newaxis] == classes, -np.inf, descriptors[part] @ descriptors.T).max(axis=1)
        for part in np.array_split(sample, -(-len(sample) // 32))
    ]
    return float(np.percentile(np.concatenate(rivals), _RIVAL_PERCENTILE)) if np.ptp(classes) else _SAME_SCENE


def _average_linkage(descriptors: np.ndarray, threshold: float) -> np.ndarray:
    """Joins the most similar groups first. None grows past half of the class, so that the class can be divided.

    The mean similarity of two groups is the product of their mean descriptors, so no matrix of all pairs is needed.
    """
    count, found = len(descriptors), neighbours_within(descriptors, _NEIGHBOURS)
    rows, ranks = np.nonzero(found.similarities >= threshold)
    distances, others = -found.similarities[rows, ranks], found.numbers[rows, ranks]
    pairs = list(zip(distances.tolist(), rows.tolist(), others.tolist(), strict=True))
    heapq.heapify(pairs)
    groups, sums, members = np.arange(count), descriptors.copy(), [[number] for number in range(count)]
    while pairs:
        expected, first, second = heapq.heappop(pairs)
        one, other = groups[first], groups[second]
        sizes = len(members[one]), len(members[other])
        similarity = float(sums[one] @ sums[other]) / (sizes[0] * sizes[1])
        most = count // 2 if similarity >= _SAME_SCENE else min(count // 2, _LARGEST_GROUP)
        if one == other or similarity < threshold or sum(sizes) > most:
            continue
        if similarity < -expected - 1e-5:  # The groups have grown since, so other pairs may now come first.
            heapq.heappush(pairs, (-similarity, first, second))
        else:
            groups[members[other]] = one
            sums[one] += sums[other]
            members[one] += members[other]
    return groups
