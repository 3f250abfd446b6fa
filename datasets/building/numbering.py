"""Gives the classes of a source their numbers."""

import os
from collections.abc import Collection, Sequence

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ...base.files import storage
from ...classes.matching import by_value
from ...settings.build import BuildSettings
from ..records.class_names import LABELS_FILE, read_class_names
from ..sources.source import Source, is_number
from . import output_folder


def number_classes(
    source: Source, settings: BuildSettings, staying: Collection[str], replaces: bool
) -> tuple[list[str], dict[str, int], list[str]]:
    """Returns all class names, the number of each class of the source, and the names now in labels.txt.

    The shards that stay keep their class numbers.
    """
    folder, own_file = settings.output_directory, os.path.join(settings.output_directory, LABELS_FILE)
    is_users = output_folder.has_users_labels(folder)
    is_binding = storage.exists(own_file) and (is_users or bool(staying) or not settings.overwrite)
    present = read_class_names(own_file) if is_binding else []
    if settings.labels:
        given = read_class_names(settings.labels)
        if given[: len(present)] != present or (is_users and given != present):
            raise UserError(
                f"--labels={settings.labels} numbers the classes differently from {own_file}. "
                "Drop --labels, or choose another --output_directory."
            )
        is_own_file = storage.is_local(own_file) and os.path.realpath(settings.labels) == os.path.realpath(own_file)
        return *_numbered(source, given, settings.labels, may_add=False), given if is_own_file else present
    known = present
    if replaces and present and not source.numbered and not is_users:
        known = _without_gone_classes(present, source.class_names, output_folder.labels_in(folder, staying), own_file)
    return *_numbered(source, known, own_file, may_add=not is_users), present


def _numbered(source: Source, known: Sequence[str], origin: str, may_add: bool) -> tuple[list[str], dict[str, int]]:
    """All class names, and the number of each of the source's. `known` names, read from `origin`, keep theirs."""
    odd = [name for number, name in enumerate(known) if is_number(name) and int(name) != number]
    if source.numbered and odd:
        raise UserError(f"{origin} renumbers the class {odd[0]}, whose number the source keeps. Use another folder.")
    if source.numbered or (not may_add and _are_numbers_of(source.class_names, known)):
        numbers = {name: int(name) for name in source.class_names}
        new = [str(number) for number in range(len(known), max(numbers.values()) + 1)]
    else:
        _refuse_repeats(known, origin)
        already = {by_value(name): number for number, name in enumerate(known)}
        new = [name for name in source.class_names if by_value(name) not in already]
        numbers = {name: already[by_value(name)] for name in source.class_names if by_value(name) in already}
        numbers |= {name: number for number, name in enumerate([*known, *new])}
    if new and known:
        if not may_add:
            raise UserError(f"{origin} lacks these classes of the source. Add them at its end:{listing(new)}")
        notice(f"adding {counted(len(new), 'new class', 'new classes')} to the end of {origin}:{listing(new, most=5)}")
    return [*known, *new], numbers


def _without_gone_classes(present: Sequence[str], now: Sequence[str], used: set[int] | None, origin: str) -> list[str]:
    """For a build that replaces some splits. A new class takes the number of one that no longer has images."""
    names, before, after = list(present), set(map(by_value, present)), set(map(by_value, now))
    new = [name for name in now if by_value(name) not in before]
    gone = [number for number, name in enumerate(names) if by_value(name) not in after]
    free = [number for number in gone if used is not None and number not in used]
    for number, name in zip(free, new, strict=False):
        names[number] = name
    while len(names) - 1 in free[len(new) :]:
        names.pop()
    if kept := [names[number] for number in gone if number < len(names) and names[number] == present[number]]:
        notice(
            f"these classes have no image in this source, but the shards that stay keep them in {origin}. If a class "
            f"was renamed, build all splits again in a new folder:{listing(kept, most=5)}"
        )
    return names


def _are_numbers_of(labels: Sequence[str], known: Sequence[str]) -> bool:
    """Whether the source's labels are class numbers, and --labels names those classes in words."""
    return not any(map(is_number, known)) and all(is_number(label) and int(label) < len(known) for label in labels)


def _refuse_repeats(names: Sequence[str], origin: str) -> None:
    firsts: dict[str, int] = {}
    for line, name in enumerate(names, start=1):
        if (first := firsts.setdefault(name, line)) != line:
            raise UserError(f"{origin} names '{name}' on lines {first} and {line}. Give each class one line.")
