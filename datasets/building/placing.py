"""Decides which split each image of a source goes to, before any is read."""

import collections
import dataclasses
from collections.abc import Sequence

from ...base.console import notice
from ...base.errors import UsageError, UserError
from ...settings.build import BuildSettings
from ..photos.groups import without_learnt_groups
from ..photos.photo import Photo
from ..photos.splits import TEST, TRAIN, VALIDATION
from ..sources.source import Source


def placed_in_splits(source: Source, settings: BuildSettings) -> tuple[list[Photo], float]:
    """Each image with its split, and the share that is still to be held out of `settings.split`."""
    own = list(dict.fromkeys(image.split for image in source.images if image.split and image.class_name is not None))
    if len(own) > 1 and settings.split != TRAIN:
        raise UsageError(f"{settings.source} has the splits {', '.join(own)}, which are kept. Leave out --split.")
    renamed = ["", *own] if settings.split != TRAIN else [""]
    images = [
        dataclasses.replace(each, split=settings.split) if each.split in renamed else each for each in source.images
    ]
    images += [dataclasses.replace(each, split=TEST) for each in source.test_images]
    images = without_learnt_groups(images) if not settings.as_in_0_3 else images
    splits = {image.split for image in images}
    if not settings.validation_split_size:
        return images, 0.0
    if settings.split not in splits:
        raise UsageError(
            f"{settings.source} has no training split to hold images out of, only {', '.join(sorted(splits))}. "
            "Name a source that has one."
        )
    if VALIDATION in splits:
        notice(f"{settings.source} has a validation split of its own, so no further images are held out.")
        return images, 0.0
    return images, settings.validation_split_size


def check_shared_classes(images: Sequence[Photo], built_before: Sequence[str], by_class: bool) -> None:
    """A flat folder of validation images looks like one new class. Test sets for retrieval rightly have new ones."""
    classes: dict[str, set[str]] = collections.defaultdict(set)
    for image in images:
        classes[image.split].update(image.classes)
    trained = classes[TRAIN] or set(built_before)
    for split in () if by_class else (VALIDATION, TEST):
        # Numbers may be the class numbers of the names that training has.
        if not trained or not classes[split] or classes[split] & trained or all(map(str.isdigit, classes[split])):
            continue
        problem = f"The {split} split shares no class with training: it has {_some(classes[split])}, "
        problem += f"and training has {_some(trained)}."
        if split == VALIDATION:
            raise UserError(
                f"{problem} If its images lie in one folder with their labels in a table, give that table as --source. "
                "For retrieval among new classes, add --split_by=class."
            )
        notice(f"t{problem[1:]} It can score retrieval, but no classifier.")


def _some(names: set[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:3])) + f" and {len(names) - 3:,} more" * (len(names) > 3)
