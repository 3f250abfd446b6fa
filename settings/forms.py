"""Parses the flags that have a syntax of their own. A ValueError's text completes "--flag=value ..."."""

import os
import re
from typing import NamedTuple

from ..base.errors import UsageError
from ..base.files.paths import absolute, split_list
from .options import Patterns

NONE = "none"
REQUIRED = "required"  # As a recipe's --teacher, it makes the user name one.
BUILTIN_PREFIX = "builtin:"
_DATASET = rf"(?:{BUILTIN_PREFIX})?[A-Za-z]\w*(?:/[\w.=-]+)?(?::[\d*]+\.[\d*]+\.[\d*]+)?"
_SLICE = r"[\w-]+(?:\[[^\]]*\])?"
_DATASET_AND_SPLIT = re.compile(rf"(?P<dataset>{_DATASET}):(?P<split>{_SLICE}(?: *\+ *{_SLICE})*)")
_SET_NAME = re.compile(r"\w[\w.-]*")


class ExtraSet(NamedTuple):
    patterns: Patterns = ()
    dataset: str = ""
    split: str = ""


def extra_sets(entries: tuple[str, ...]) -> dict[str, ExtraSet]:
    sets = {}
    for entry in (each for each in entries if each != NONE):
        name, _, target = (part.strip() for part in entry.partition("="))
        if not _SET_NAME.fullmatch(name) or not split_list(target):
            raise UsageError(f"--extra_validation={entry} is not of the form NAME=DATASET:SPLIT or NAME=PATTERN.")
        if name == "ema":
            raise UsageError("--extra_validation cannot use the name ema, which tags the averaged weights' scores.")
        if name in sets:
            raise UsageError(f"--extra_validation names two sets `{name}`. Give each a name of its own.")
        match = not os.path.lexists(target) and _DATASET_AND_SPLIT.fullmatch(target)
        sets[name] = ExtraSet((), match["dataset"], match["split"]) if match else ExtraSet(split_list(target))
    return sets


def check_dataset_name(name: str) -> None:
    if not re.fullmatch(_DATASET, name):
        raise ValueError(
            "is not of the form NAME, NAME/CONFIG or NAME:VERSION. "
            "A split goes in --train_split, a folder in --data_dir, and record files in --train_file_pattern"
        )


def check_regular_expression(text: str) -> None:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"is no regular expression: {error}") from None


def drop_shares(text: str) -> list[float]:
    drops = text.replace(" ", "").split(",")
    if not all(re.fullmatch(r"0?\.\d+", each) for each in drops) or drops != sorted(drops, key=float):
        raise ValueError("must be rising fractions of the run, such as 0.5,0.75")
    return list(map(float, drops))


def profiled_steps(text: str) -> range:
    if not text:
        return range(0)
    match = re.fullmatch(r" *(\d+)(?: *, *(\d+))? *", text)
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
        raise ValueError("must be the first and the last step, counted from 1, such as 10,20")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def parse_scales(text: str) -> list[float]:
    try:
        scales = [float(each) for each in text.split(",")]
        if all(0 < each <= 4 for each in scales):
            return scales
    except ValueError:
        pass
    raise ValueError("must be numbers above 0 and up to 4, such as 0.7071,1,1.4142")


def anchored_patterns(patterns: Patterns) -> Patterns:
    return tuple(map(absolute, patterns))


def anchored_extra_sets(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(
        f"{name}={','.join(anchored_patterns(each.patterns)) or f'{each.dataset}:{each.split}'}"
        for name, each in extra_sets(entries).items()
    )


def anchored_weights(source: str) -> str:
    return source if source.startswith("hf:") and not os.path.exists(source) else absolute(source)


def anchored_teacher(source: str) -> str:
    return {NONE: "", REQUIRED: REQUIRED}.get(source, anchored_weights(source))


def plugin_paths(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(absolute(os.path.expanduser(path)) for path in given if path not in ("", NONE))
