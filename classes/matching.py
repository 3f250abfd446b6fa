"""Matches the classes of some data with those of a model, by name wherever both have names."""

import collections
import functools
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

UNKNOWN = -1


def match_classes(names: Sequence[str], known: Sequence[str]) -> list[int] | None:
    """For each of `names`, its number among `known` or UNKNOWN. None if one side has numbers but no names."""
    if list(names) == list(known[: len(names)]) or without_numbers(names) == without_numbers(known):
        return list(range(len(names)))
    aliases, names = _aliases(known), [_plain_spaces(name) for name in names]
    names = [name if name in aliases else by_value(name) for name in names]
    if not any(name in aliases for name in names) and (is_unnamed(names) or is_unnamed(known)):
        return None
    return [aliases.get(name, UNKNOWN) for name in names]


def without_numbers(lines: Sequence[str]) -> list[str]:
    """The names in lines such as `0:daisy`, in the order of their numbers. Any other list stays as it is."""
    matches = [re.fullmatch(r"([0-9]{1,9}):\s*(.*\D.*)", line) for line in lines]
    names = {int(match[1]): match[2] for match in matches if match}
    first = 0 if 0 in names else 1
    numbers = range(first, first + len(lines))
    return [names[number] for number in numbers] if names.keys() == set(numbers) else list(lines)


def by_value(name: str) -> str:
    """002 and 2 name one class."""
    return re.sub(r"^0+(?=[0-9]+$)", "", name)


def is_unnamed(names: Sequence[str]) -> bool:
    """Transformers calls the classes of a head without names LABEL_0, LABEL_1 and so on."""
    return all(name.removeprefix("LABEL_") == str(number) for number, name in enumerate(names))


@functools.cache
def wordnet_ids() -> list[str]:
    """The WordNet ids of ImageNet's thousand classes, in their usual order."""
    package = importlib.util.find_spec("tensorflow_datasets")  # Importing it would take seconds.
    assert package and package.origin
    return (Path(package.origin).parent / "datasets/imagenet2012/labels.txt").read_text().split()


def _aliases(known: Sequence[str]) -> dict[str, int]:
    """The class number for each accepted name. Ambiguous names, such as ImageNet's `crane`, are left out."""
    pairs = list(enumerate(map(_plain_spaces, known)))
    exact = {name for _, name in pairs}
    pairs += [(number, by_value(name)) for number, name in pairs if by_value(name) not in exact]
    if len(known) == 1000 and (is_unnamed(known) or (known[0].startswith("tench") and "tissue" in known[-1])):
        pairs += enumerate(wordnet_ids())
        synonyms = {(number, each) for number, name in enumerate(known) for each in re.split(", *", name)}
        pairs += [(number, each) for number, each in synonyms if each not in known]
    uses = collections.Counter(name for _, name in pairs)
    return {name: number for number, name in pairs if uses[name] == 1}


def _plain_spaces(name: str) -> str:
    return name.replace("\xa0", " ")
