"""Brings sets that number their classes differently to one numbering, by the names of the classes."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np

from base.class_matching import UNKNOWN, is_unnamed, match_classes
from base.console import notice
from base.faults import Fault, listing, suggestion
from datasets.class_names import ClassNames
from datasets.records import RecordSet


def joined_names(lists: Iterable[ClassNames]) -> ClassNames:
    """The longest list, followed by the names that only others have. It depends on their content alone."""
    first, *others = sorted(lists, key=lambda each: (-len(each.names), each.names)) or [ClassNames([], "")]
    matched = [(each.names, match_classes(each.names, first.names) or []) for each in others]
    new = {
        name for names, numbers in matched for name, number in zip(names, numbers, strict=False) if number == UNKNOWN
    }
    return ClassNames([*first.names, *sorted(new.difference(first.names))], first.origin)


def renumber_by_name(records: RecordSet, stored: Mapping[str, ClassNames], classes: ClassNames) -> None:
    """Changes the labels from the numbering of each shard to that of `classes`. An unknown name is a fault."""
    by_origin = {each.origin: each for each in stored.values()}
    numbers = {origin: _numbers_among(each, classes) for origin, each in by_origin.items()}
    unknown: dict[str, set[str]] = collections.defaultdict(set)
    for part, labels in records.label_views():
        if (own := stored.get(part.path)) and numbers[own.origin] != list(range(len(own.names))):
            is_named = (labels >= 0) & (labels < len(own.names))
            renumbered = np.array(numbers[own.origin])[labels[is_named]]
            lost = {*labels[is_named][renumbered == UNKNOWN].tolist(), *labels[labels >= len(own.names)].tolist()}
            unknown[own.origin].update(own.names[n] if n < len(own.names) else f"(label {n})" for n in lost)
            labels[is_named] = renumbered
    for origin, names in unknown.items():
        if names:
            lines = [f"'{name}'.{suggestion(name, classes.names)}" for name in sorted(names)[:10]]
            raise Fault(
                f"These classes of {origin} are not classes of {classes.origin}. Spell them as it does, or leave "
                f"their images out:{listing(lines, total=len(names))}"
            )


def _numbers_among(own: ClassNames, classes: ClassNames) -> list[int]:
    if (numbers := match_classes(own.names, classes.names)) is not None:
        return numbers
    if not is_unnamed(own.names) and len(own.names) != len(classes.names):
        raise Fault(
            f"{own.origin} names {len(own.names):,} classes, but the {len(classes.names):,} of {classes.origin} have "
            "no names to match them by. Build the set with --labels, from a list of all classes in that order."
        )
    notice(f"{own.origin} and {classes.origin} do not both name their classes, so they are matched by number.")
    return list(range(len(own.names)))
