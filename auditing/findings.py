"""From the comparisons to a list of findings. Each names first the image to leave out."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..datasets.photos.groups import firsts_of
from ..datasets.photos.splits import VALIDATION
from ..lookalikes.descriptors import Neighbours, neighbours_within
from .copies import Copies, find_copies
from .survey import Survey
from .wrong_labels import SUSPECT, Doubts, doubt_labels

LEAK, DUPLICATE, NEAR_DUPLICATE, LABEL = KINDS = ("leak", "duplicate", "near_duplicate", "label")
_NEIGHBOURS = 20


class Finding(NamedTuple):
    kind: str
    score: float
    image: int
    other: int  # The copy that stays, or an example of the suggested label.
    suggested_label: str = ""


def find_all(survey: Survey, training_set: str) -> list[Finding]:
    """By kind, and each kind's most certain first."""
    originals = np.array(firsts_of(survey.identities))
    neighbours = _distinct_neighbours(survey.descriptors, originals)
    copies = find_copies(originals, neighbours, survey.thumbnails)
    names, labels = _numbered_labels(survey)
    doubts = doubt_labels(survey.descriptors, labels, neighbours, copies.families)
    found = []
    for family in _families(survey, copies, doubts, training_set):
        found += [*_spare_copies(family, survey, copies), *_conflicts(family, survey, doubts)]
    in_conflict = {each.image for each in found if each.kind == LABEL}
    for number in set(np.flatnonzero(doubts.scores >= SUSPECT).tolist()) - in_conflict:
        members = np.flatnonzero((labels == doubts.suggested[number]) & (copies.families != copies.families[number]))
        likeness = survey.descriptors[members] @ survey.descriptors[number]
        example = int(members[likeness.argmax()]) if len(members) else number
        found.append(Finding(LABEL, float(doubts.scores[number]), number, example, names[doubts.suggested[number]]))
    return sorted(found, key=lambda each: (KINDS.index(each.kind), -each.score, survey.photos[each.image].name))


def _distinct_neighbours(descriptors: np.ndarray, originals: np.ndarray) -> Neighbours:
    """Exact copies would otherwise take all the places."""
    distinct, places = np.unique(originals, return_inverse=True)
    found = neighbours_within(descriptors[distinct] if len(distinct) < len(originals) else descriptors, _NEIGHBOURS)
    return Neighbours(distinct[found.numbers[places]], found.similarities[places])


def _numbered_labels(survey: Survey) -> tuple[list[str], np.ndarray]:
    """Labels are judged only where each image has one."""
    is_single = all(len(photo.classes) <= 1 for photo in survey.photos)
    names = sorted({name for photo in survey.photos for name in photo.classes}) if is_single else []
    numbers = {name: number for number, name in enumerate(names)}
    return names, np.array([numbers.get(photo.label, -1) for photo in survey.photos])


def _families(survey: Survey, copies: Copies, doubts: Doubts, training_set: str) -> Iterator[list[int]]:
    """Those of several images, with the most worth keeping first. Validation gives way to a test set."""

    def in_order(family: list[int]) -> list[int]:
        labels = _labels_by_support(family, survey, doubts)

        def rank(number: int) -> tuple:
            photo = survey.photos[number]
            by_set = photo.split != training_set, photo.split == VALIDATION, photo.split
            return *by_set, labels.index(photo.label), -survey.areas[number], len(photo.name), photo.name

        return sorted(family, key=rank)

    members = collections.defaultdict(list)
    for number in np.flatnonzero(np.bincount(copies.families)[copies.families] > 1).tolist():
        members[copies.families[number]].append(number)
    return map(in_order, members.values())


def _labels_by_support(family: Sequence[int], survey: Survey, doubts: Doubts) -> list[str]:
    """The least doubted first, then the most common. Having no label comes last."""
    scores = collections.defaultdict(list)
    for number in family:
        scores[survey.photos[number].label].append(doubts.scores[number])
    return sorted(scores, key=lambda label: (not label, min(scores[label]), -len(scores[label]), label))


def _spare_copies(family: list[int], survey: Survey, copies: Copies) -> Iterator[Finding]:
    """A family stays in one set. There, an image goes only for a direct copy, so a slow video keeps some frames."""
    home, kept = survey.photos[family[0]].split, dict[int, int]()  # By original.
    at_home: dict[int, int] = {}
    for number in family:
        original = int(copies.originals[number])
        if survey.photos[number].split != home:
            yield Finding(LEAK, *_closest(number, original, at_home, copies, family[0]))
            continue
        if original in at_home:
            yield Finding(DUPLICATE, 1.0, number, at_home[original])
        elif kept.keys() & copies.near.get(original, {}).keys():
            yield Finding(NEAR_DUPLICATE, *_closest(number, original, kept, copies, family[0]))
        else:
            kept[original] = number
        at_home.setdefault(original, number)


def _closest(number: int, original: int, among: dict[int, int], copies: Copies, default: int) -> tuple[float, int, int]:
    """The score, the image and its closest copy. A copy of a copy has the lowest score of its own."""
    if original in among:
        return 1.0, number, among[original]
    near = copies.near[original]
    direct = [(score, among[other]) for other, score in near.items() if other in among]
    score, twin = max(direct, default=(min(near.values()), default))
    return min(score, 0.999), number, twin


def _conflicts(family: Sequence[int], survey: Survey, doubts: Doubts) -> Iterator[Finding]:
    """Copies whose label is not the best supported one of their family."""
    label = _labels_by_support(family, survey, doubts)[0]
    best = next(number for number in family if survey.photos[number].label == label)
    return (Finding(LABEL, 1.0, each, best, label) for each in family if survey.photos[each].label not in ("", label))
