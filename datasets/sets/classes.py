"""The classes of a run: how many there are, one numbering for all sets, and labels that are out of range."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ...base.console import counted, notice
from ...base.errors import UserError, listing, suggestion
from ...classes.matching import UNKNOWN, is_unnamed, match_classes
from ...settings.train import TrainFlags
from ..records.class_names import ClassNames
from ..records.record_set import RecordSet
from ..records.shard_index import NO_LABEL

_MOST_INFERRED_CLASSES = 1_000_000
_LARGE_HEAD = 1000


class Classes:
    """The count comes from the flags, else from the class names, else from the training labels."""

    def __init__(self, settings: TrainFlags, train: RecordSet | None, names: list[str], names_origin: str) -> None:
        version, self._has_teacher = settings.dataset_version, bool(settings.teacher)
        if settings.num_classes:
            self.count, self.origin = (
                settings.num_classes,
                f"--dataset_version={version}" if version else "--num_classes",
            )
        elif names:
            self.count, self.origin = len(names), names_origin
        else:
            assert train is not None
            self.count, self.origin = _infer_count(train), "the training data"
        self.others = names[self.count :]  # Those that only a test split has.
        # Classes without a name go by their number.
        self.names = [*names, *map(str, range(len(names), self.count))][: self.count]

    def keep_first(self, count: int) -> None:
        self.count, self.names, self.others = count, self.names[:count], self.names[count:]

    def outside(self, records: RecordSet) -> np.ndarray:
        """The numbers of the records that have a label out of range."""
        labels = records.labels
        return np.flatnonzero((((labels < 0) & (labels != NO_LABEL)) | (labels >= self.count)).any(axis=1))

    def describe_outside(self, records: RecordSet, number: int) -> str:
        label = next(each for each in records.labels[number] if each != NO_LABEL and not 0 <= each < self.count)
        stored = f" (stored as {label - records.label_offset})" if records.label_offset else ""
        return f"has the label {label}{stored}, out of range for the {self.count} classes of {self.origin}"

    def remedy(self, records: RecordSet) -> str:
        labels = records.labels[records.labels != NO_LABEL]
        lowest, highest, offset = int(labels.min()), int(labels.max()), records.label_offset
        span = f"Classes run from 0 to {self.count - 1}, and the labels of this set from {lowest} to {highest}."
        if lowest == highest == offset - 1:
            return f"{span} That marks a set without labels, such as a test split. Use another."
        if lowest >= 1 and highest == self.count:
            return f"{span} If they count from 1, set --label_offset={offset - 1}."
        if lowest < 0:
            return f"{span} Mend them" + (f", or set --label_offset={offset - lowest}." if offset < 0 else ".")
        return f"{span} Mend them, or set --num_classes={highest + 1}."

    def check(self, records: RecordSet) -> None:
        if len(outside := self.outside(records)):
            others = (
                f" So {'does' if len(outside) == 2 else 'do'} {len(outside) - 1:,} more." if len(outside) > 1 else ""
            )
            problem = self.describe_outside(records, outside[0])
            raise UserError(f"{records.describe(outside[0])} {problem}.{others} {self.remedy(records)}")

    def examples_in(self, records: RecordSet) -> np.ndarray:
        """A count per class."""
        labels = records.labels
        return np.bincount(labels[(labels >= 0) & (labels < self.count)], minlength=self.count)

    def note_oddities(self, train: RecordSet) -> None:
        empty = np.flatnonzero(self.examples_in(train) == 0)
        if self.count == 1 and not self._has_teacher and not train.has_label_sets:
            notice(
                "there is only one class, so there is nothing to learn. Did `build` get the folder of class folders?"
            )
        elif self.count >= _LARGE_HEAD and len(empty) > self.count / 2:
            notice(
                f"only {self.count - len(empty):,} of the {self.count:,} classes of {self.origin} have training "
                "examples, so most of the head is wasted. If the labels are ids, renumber them from 0, as `build` does."
            )
        elif empty.tolist() == [0] and self.names[0] == "0":
            notice(f"no training label is 0. If they count from 1, set --label_offset={train.label_offset - 1}.")
        elif len(empty):
            shown = ", ".join(self.names[number] for number in empty[:5]) + (", ..." if len(empty) > 5 else "")
            notice(f"no training examples for {counted(len(empty), 'class', 'classes')} of {self.count:,}: {shown}")


def _infer_count(train: RecordSet) -> int:
    count = max(1, int(train.labels.max(initial=0)) + 1)
    if count > _MOST_INFERRED_CLASSES:
        number = int(train.labels.argmax())
        raise UserError(
            f"{train.describe(number)} has the label {count - 1}, which looks like an id rather than a class number "
            f"and would make a huge head. Renumber the labels from 0, or confirm with --num_classes={count}."
        )
    return count


def joined_names(lists: Iterable[ClassNames]) -> ClassNames:
    """The longest list, followed by the names that only others have. It depends on their content alone."""
    first, *others = sorted(lists, key=lambda each: (-len(each.names), each.names)) or [ClassNames([], "")]
    matched = [(each.names, match_classes(each.names, first.names) or []) for each in others]
    new = {
        name for names, numbers in matched for name, number in zip(names, numbers, strict=False) if number == UNKNOWN
    }
    return ClassNames([*first.names, *sorted(new.difference(first.names))], first.origin)


def renumber_by_name(records: RecordSet, stored: Mapping[str, ClassNames], classes: ClassNames) -> None:
    """Changes the labels from the numbering of each shard to that of `classes`."""
    records.class_names, origins = classes.names, {path: each.origin for path, each in stored.items()}
    for own in {each.origin: each for each in stored.values()}.values():
        renumber(
            [labels for part, labels in records.label_views() if origins.get(part.path) == own.origin], own, classes
        )


def renumber(arrays: Sequence[np.ndarray], own: ClassNames, classes: ClassNames) -> None:
    """Changes labels in place from the numbering of `own` to that of `classes`. An unknown name is an error."""
    numbers, unknown = _numbers_among(own, classes), set[str]()
    for labels in arrays if numbers != list(range(len(own.names))) else ():
        is_named = (labels >= 0) & (labels < len(own.names))
        renumbered = np.array(numbers)[labels[is_named]]
        lost = {*labels[is_named][renumbered == UNKNOWN].tolist(), *labels[labels >= len(own.names)].tolist()}
        unknown.update(own.names[n] if n < len(own.names) else f"(label {n})" for n in lost)
        labels[is_named] = renumbered
    if unknown:
        lines = [f"'{name}'.{suggestion(name, classes.names)}" for name in sorted(unknown)[:10]]
        raise UserError(
            f"These classes of {own.origin} are not classes of {classes.origin}. Spell them as it does, or leave "
            f"their images out:{listing(lines, total=len(unknown))}"
        )


def _numbers_among(own: ClassNames, classes: ClassNames) -> list[int]:
    if (numbers := match_classes(own.names, classes.names)) is not None:
        return numbers
    if not is_unnamed(own.names) and len(own.names) != len(classes.names):
        raise UserError(
            f"{own.origin} names {len(own.names):,} classes, but the {len(classes.names):,} of {classes.origin} have "
            "no names to match them by. Build the set with --labels, from a list of all classes in that order."
        )
    notice(f"{own.origin} and {classes.origin} do not both name their classes, so they are matched by number.")
    return list(range(len(own.names)))
