"""Gives the classes of a source their numbers."""

from collections.abc import Sequence

from ...base.console import counted, notice
from ...base.errors import UserError, listing
from ...classes.matching import by_value
from ..sources.source import Source, is_number


def number_classes(
    source: Source, known: Sequence[str], origin: str, may_add: bool
) -> tuple[list[str], dict[str, int]]:
    """All class names, and the number of each of the source's. `known` names, read from `origin`, keep theirs."""
    if source.numbered and (
        odd := [name for number, name in enumerate(known) if is_number(name) and int(name) != number]
    ):
        raise UserError(
            f"{origin} renumbers the class {odd[0]}, but this source keeps its numbers. Use another folder."
        )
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


def without_gone_classes(present: Sequence[str], now: Sequence[str], used: set[int] | None, origin: str) -> list[str]:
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
    first_line: dict[str, int] = {}
    for line, name in enumerate(names, start=1):
        if first_line.setdefault(name, line) != line:
            raise UserError(
                f"{origin} names '{name}' on lines {first_line[name]} and {line}. Give each class one line."
            )
