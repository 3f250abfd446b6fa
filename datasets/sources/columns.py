"""Decides which columns hold the labels, the split and the group."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ...base.errors import UserError, listing
from ...base.files.tables import plain_name
from ...settings.build import BuildSettings
from ..photos.splits import split_called
from .listing import Column, Listing, NoLabels
from .source import is_number

NO_SPLITS = "none"
LABEL_HEADING = re.compile(r"(image|img)?(label|class|category|target|species|landmark|tag)(e?s|name|id|index|idx)?")
_SHARD_LABEL_HEADING = re.compile(r"cls|imageclasslabels?")
_SPLIT_HEADING = re.compile(r"(data|eval)?(split|partition|subset|set|phase|stage|usage)(name)?|evaluationstatus")
_CERTAIN_SPLIT_HEADING = re.compile(r"(data|eval)?(split|partition)(name)?")
YES_OR_NO_HEADING = re.compile(r"is(train|val|test)(ing|id|idation)?(image|img|set)?")
_OUR_GROUP_HEADING = "image/group"
TRUTHS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no"), False),
}
# In a one-hot column, these mean unmentioned or uncertain.
MARKS = TRUTHS | dict.fromkeys(("", "na", "nan", "n/a", "-1", "-1.0", "-1,0"), False)


class Choice(NamedTuple):
    labels: Sequence[Column]  # Several are one-hot.
    split: Column | None
    group: Column | None
    is_guess: bool  # Neither a flag nor its heading says that the column holds labels.


def choose_columns(file: Listing, settings: BuildSettings, earlier: Choice | None) -> Choice:
    """`earlier` is the choice in the source's first file."""
    free = [column for column in file.columns if column != file.image_column]
    group = next((column for column in free if column.heading == _OUR_GROUP_HEADING), None)
    if settings.group_column:
        group = named_column(file.path, file.columns, "group_column", settings.group_column)
    labels = _named_labels(file, settings.label_column, earlier) if settings.label_column else []
    split = _split_column(file, [column for column in free if column not in (*labels, group)], settings.split_column)
    if labels:
        return Choice(labels, split, group, is_guess=False)
    candidates = [each for each in free if each not in (split, group) and (each.heading or any(each.sample))]
    labels = _guessed_labels(file, candidates, earlier)
    return Choice(labels, split, group, is_guess=len(labels) == 1 and not _headed_as_labels(labels))


def describe(file: Listing, choice: Choice) -> str:
    labels = f"column {choice.labels[0]}" if len(choice.labels) == 1 else f"the one-hot columns {_some(choice.labels)}"
    text = f"{file.images_from}, and labels from {labels}."
    marks = {str(cell).casefold() for column in choice.labels for cell in column.sample}
    if len(choice.labels) > 1 and marks & (MARKS.keys() - TRUTHS.keys()):
        text += " Only 1 counts as present; a blank and -1 count as absent."
    text += f" Splits come from column {choice.split}." if choice.split else ""
    text += f" Groups come from column {choice.group}." if choice.group else ""
    used = {each.number for each in (file.image_column, choice.split, choice.group, *choice.labels) if each}
    if others := [column for column in file.columns if column.number not in used]:
        text += f" Not used: {_some(others)}. Choose otherwise with --path_column or --label_column."
        if not choice.group:
            text += " If one tells which images belong together, name it with --group_column."
    return text


def named_column(path: str, columns: Sequence[Column], flag: str, asked: str) -> Column:
    if not (column := _find(columns, asked)):
        present = f"whose columns are {_some(columns, 50)}" if columns else "which has only images"
        raise UserError(f"--{flag}={asked} is no column of {path}, {present}.")
    return column


def unclear(path: str, columns: Sequence[Column], what: str, flag: str) -> UserError:
    return UserError(
        f"{path}: it is not clear which column holds the {what}. The columns are {_some(columns, 50)}. "
        f"Choose with --{flag}, by name{' or number' * any(column.is_numbered for column in columns)}."
    )


def _find(columns: Sequence[Column], asked: str) -> Column | None:
    matches = [column for column in columns if column.heading == asked]
    matches += [column for column in columns if column.plain_heading == plain_name(asked) != ""]
    matches += [each for each in columns if each.is_numbered and is_number(asked) and each.number + 1 == int(asked)]
    return matches[0] if matches else None


def _named_labels(file: Listing, asked: str, earlier: Choice | None) -> list[Column]:
    names = [asked] if _find(file.columns, asked) else [name.strip() for name in asked.split(",")]
    if earlier and not any(_find(file.columns, name) for name in names):
        raise NoLabels(f"{file.path} has no column {asked}. Add it, or leave the file out of --source.")
    columns = [named_column(file.path, file.columns, "label_column", name) for name in names]
    if len(columns) > 1 and not all(column.heading for column in columns):
        raise UserError(f"{file.path} has no header to name the classes of --label_column={asked}. Add one.")
    return columns


def _guessed_labels(file: Listing, candidates: list[Column], earlier: Choice | None) -> list[Column]:
    if earlier and len(earlier.labels) == 1 and (heading := earlier.labels[0].heading):
        if same := [column for column in candidates if column.plain_heading == plain_name(heading)]:
            return same[:1]
        if not _headed_as_labels(candidates) and all(column.heading for column in candidates):
            raise NoLabels(f"{file.path} has no column {heading!r}. Add it, or leave the file out of --source.")
    if not candidates:
        raise NoLabels(f"{file.path} has no column of labels. Give --source a file that has one, or class folders.")
    headed = _headed_as_labels(candidates)
    if len(candidates) == 1 or len(headed) == 1:
        return headed or candidates
    binary = [column for column in candidates if column.heading and _is_binary(column)]
    if binary == candidates:
        return candidates
    error = unclear(file.path, file.columns, "label", "label_column")
    flag = f"--label_column={shlex.quote(','.join(column.heading for column in binary))}"
    raise UserError(f"{error} For one-hot columns:{listing([flag])}") if len(binary) > 1 else error


def _headed_as_labels(columns: Sequence[Column]) -> list[Column]:
    return (
        [column for column in columns if LABEL_HEADING.fullmatch(column.plain_heading)]
        or [column for column in columns if _SHARD_LABEL_HEADING.fullmatch(column.plain_heading)]
        or [column for column in columns if column.class_names]
    )


def _is_binary(column: Column) -> bool:
    return any(column.sample) and all(str(cell).casefold() in MARKS for cell in column.sample)


def _split_column(file: Listing, free: Sequence[Column], asked: str) -> Column | None:
    if asked:
        return None if asked == NO_SPLITS else named_column(file.path, file.columns, "split_column", asked)
    found = [column for column in free if _holds_splits(column, is_alone=len(free) == 1)]
    if len(found) > 1:
        raise unclear(file.path, file.columns, "split", "split_column")
    for column in () if found else free:
        heading = column.plain_heading
        if any(column.sample) and (_CERTAIN_SPLIT_HEADING.fullmatch(heading) or YES_OR_NO_HEADING.fullmatch(heading)):
            values = ", ".join(sorted(set(map(repr, column.sample)))[:5])
            raise UserError(
                f"{file.path}: column {column} may say which images are held out, with values such as {values}. "
                f"Add --split_column={column.as_flag} if it does, and --split_column={NO_SPLITS} if not."
            )
    return found[0] if found else None


def _holds_splits(column: Column, is_alone: bool) -> bool:
    """A column of labels may well begin with 200 rows of the class train."""
    are_splits = [bool(split_called(str(cell))) for cell in column.sample if cell]
    if _SPLIT_HEADING.fullmatch(column.plain_heading):
        return any(are_splits) or not any(column.sample)  # Later rows may fill it in.
    return any(are_splits) and all(are_splits) and not is_alone and not _headed_as_labels([column])


def _some(columns: Sequence[Column], most: int = 10) -> str:
    return ", ".join(map(str, columns[:most])) + f" and {len(columns) - most:,} more" * (len(columns) > most)
