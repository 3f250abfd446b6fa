"""Holds out validation images, and shuffles every split."""

import collections
import fractions
import hashlib
import os
from collections.abc import Callable, Hashable, Iterable, Sequence

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ..photos.groups import inseparable
from ..photos.learnt import NOTHING, Learnt
from ..photos.splits import VALIDATION
from ..sources.naming import TOP_FOLDERS
from .encoding import ValidImage

Group = list[ValidImage]
_FEWEST_UNSEEN_CLASSES = 5  # Among fewer, a search says little about new ones.


def split_and_shuffle(
    images: Sequence[ValidImage],
    divided: str,
    share: float,
    seed: int,
    learnt: Learnt = NOTHING,
    by_class: bool = False,
) -> dict[str, Group]:
    """The images of each split, after `share` of the split `divided` has been held out for validation."""
    _note_copies([group for group in _grouped(images, lambda image: image.source.identities[0]) if len(group) > 1])
    splits = {group[0].source.split: group for group in _grouped(images, lambda image: image.source.split)}
    if share and divided in splits:
        shuffled = _shuffled(splits[divided], f"split/{seed}")
        splits[divided], splits[VALIDATION] = (
            _hold_out_classes(shuffled, share, learnt, seed) if by_class else _hold_out(shuffled, share, learnt)
        )
    return {
        name: sorted(part, key=lambda each: each.source.name)
        if part[0].source.class_name is None
        else _shuffled(part, f"order/{seed}")
        for name, part in sorted(splits.items(), key=lambda each: (each[0] != divided, each[0] != VALIDATION, each[0]))
    }


def _hold_out(images: Group, share: float, learnt: Learnt) -> tuple[Group, Group]:
    """The images to keep and those held out: of each class its share, but at least one and never all.

    A group with a photo that the starting weights or the teacher have learnt is always kept.
    """
    sizes, exact = _classes(images), fractions.Fraction(str(share))  # In floats, 0.29 * 100 falls short of 29.
    wanted = {name: max(1, int(exact * size)) for name, size in sizes.items()}
    groups = _inseparable(images)
    is_plain = not any(image.source.group or image.source.other_classes for image in images)
    new = [n for n, group in enumerate(groups) if not any(learnt.has(image.source.identities) for image in group)]
    choose = _until_enough if is_plain else _nearest_to_share
    chosen = {new[number] for number in choose([_classes(groups[n]) for n in new], sizes, wanted)}
    if not chosen and len(new) < len(groups):
        raise UserError(
            "Nothing can be held out for validation, because the run behind --init_from or --teacher has learnt these "
            "photos. Add new photos to the source, or do without: add --validation_split=none."
        )
    if not chosen:
        raise UserError(
            "Nothing can be held out for validation, because no class has two different images or groups of images. "
            f"If look-alikes joined the groups, set --split_by=random; if inner folders did, add {TOP_FOLDERS}. "
            "Otherwise add images, or do without: drop any "
            "--validation_split_size, and in `train` add --validation_split=none."
        )
    kept = [image for number, group in enumerate(groups) if number not in chosen for image in group]
    held_out = [image for number in chosen for image in groups[number]]
    if not is_plain and (absent := sorted(sizes.keys() - _classes(held_out).keys() - {""})):
        what = counted(len(absent), "class", "classes")
        notice(f"{what} cannot be divided without parting a group, and will not be validated:{listing(absent, 5)}")
    return kept, held_out


def _hold_out_classes(images: Group, share: float, learnt: Learnt, seed: int) -> tuple[Group, Group]:
    """That share of the classes, from those that are new to the model and in which a query has something to find."""
    if several := next((image.source for image in images if len(image.source.classes) != 1), None):
        raise UserError(f"--split_by=class needs one label an image, unlike {several.name}. Leave the flag out.")
    classes = {each[0].source.class_name: each for each in _grouped(images, lambda image: image.source.class_name)}
    fit = [
        name
        for name, members in classes.items()
        if len(_inseparable(members)) > 1 and not any(learnt.has(image.source.identities) for image in members)
    ]
    if min(len(fit), len(classes) // 2) < _FEWEST_UNSEEN_CLASSES:
        raise UserError(
            f"--split_by=class needs {2 * _FEWEST_UNSEEN_CLASSES} classes, and {_FEWEST_UNSEEN_CLASSES} of them with "
            "two or more different photos or groups that the model has not learnt. The source has "
            f"{len(classes):,} and {len(fit):,}. Hold out photos of every class instead, with --split_by=lookalike."
        )
    count = min(max(round(share * len(classes)), _FEWEST_UNSEEN_CLASSES), len(classes) - 2)
    unseen = set(sorted(fit, key=lambda name: _hash(f"classes/{seed}/{name}"))[:count])
    kept = [image for image in images if image.source.class_name not in unseen]
    return kept, [image for image in images if image.source.class_name in unseen]


def _until_enough(groups: Sequence[collections.Counter], sizes: collections.Counter, wanted: dict) -> set[int]:
    """For single images. A few copies may take a class a little past its share."""
    chosen, taken = set(), collections.Counter[str]()
    for number, classes in enumerate(groups):
        if all(taken[name] < wanted[name] and taken[name] + count < sizes[name] for name, count in classes.items()):
            chosen.add(number)
            taken.update(classes)
    return chosen


def _nearest_to_share(groups: Sequence[collections.Counter], sizes: collections.Counter, wanted: dict) -> set[int]:
    """For groups, which may be large or span classes. One is taken if it brings its classes nearer to their shares."""
    chosen, taken = set(), collections.Counter[str]()

    def comes_nearer(classes: collections.Counter) -> bool:
        lacks = {name: wanted[name] - taken[name] for name in classes}
        return sum((abs(lacks[name]) - abs(lacks[name] - count)) / wanted[name] for name, count in classes.items()) > 0

    def take(numbers: Iterable[int], is_useful: Callable[[collections.Counter], bool]) -> None:
        for number in numbers:
            classes = groups[number]
            if number not in chosen and all(taken[n] + classes[n] < sizes[n] for n in classes) and is_useful(classes):
                chosen.add(number)
                taken.update(classes)

    def adds_a_class(classes: collections.Counter) -> bool:
        return not all(taken[name] for name in classes) and all(
            2 * (taken[n] + classes[n]) <= sizes[n] for n in classes
        )

    take(range(len(groups)), comes_nearer)
    take(sorted(range(len(groups)), key=lambda number: groups[number].total()), adds_a_class)
    return chosen


def _inseparable(images: Group) -> list[Group]:
    numbers = iter(inseparable([image.source for image in images]).tolist())
    return _grouped(images, lambda _: next(numbers))


def _classes(images: Group) -> collections.Counter[str]:
    return collections.Counter(name for image in images for name in image.source.classes or [""])


def _grouped(images: Iterable[ValidImage], key: Callable[[ValidImage], Hashable]) -> list[Group]:
    groups = collections.defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    return list(groups.values())


def _shuffled(images: Sequence[ValidImage], salt: str) -> Group:
    """Sorts by a hash of the name. Unlike a library's shuffle, that order never changes, so builds are reproducible."""
    return sorted(images, key=lambda image: _hash(f"{salt}/{image.source.name}"))


def _hash(text: str) -> bytes:
    return hashlib.sha256(os.fsencode(text)).digest()


def _spans_splits(group: Group) -> bool:
    return len({image.source.split for image in group}) > 1


def _note_copies(groups: Sequence[Group]) -> None:
    def lines(some: Sequence[Group]) -> str:
        return listing(sorted(" = ".join(sorted(image.source.name for image in group)[:4]) for group in some), most=5)

    if within := [group for group in groups if not _spans_splits(group)]:
        notice(f"found copies of {counted(len(within), 'image')}; all are kept, and in one split:{lines(within)}")
    if leaks := list(filter(_spans_splits, groups)):
        notice(
            f"the source has copies of {counted(len(leaks), 'image')} in different splits. No score counts those "
            f"that a model has learnt. `audit` finds near copies too, and --exclude drops them:{lines(leaks)}"
        )
    if conflicts := [group for group in groups if len({frozenset(image.source.classes) for image in group}) > 1]:
        notice(f"the copies of {counted(len(conflicts), 'image')} are in different classes:{lines(conflicts)}")
