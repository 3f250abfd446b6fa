"""Opens all the data that a run's settings name."""

import collections
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping

import numpy as np

from ...base.console import counted, notice
from ...base.errors import UserError, listing, raise_together
from ...base.files import storage
from ...settings.data_refs import DataRef, all_refs, retrieval_refs, scored_refs, training_ref, validation_refs
from ...settings.train import TrainFlags
from ..building import output_folder
from ..records.class_names import ClassNames
from ..records.foreign import NEEDS_BUILD, build_command
from ..records.indexer import Indexer, Shard
from ..records.record_set import RecordSet
from ..records.shard_index import NO_LABEL
from ..records.shard_names import SHARD_NAME
from .classes import Classes, joined_names, renumber_by_name
from .located import LocatedSet
from .locating import locate_all

_Sets = dict[str, RecordSet]
_MOST_LISTED = 20
_FEWEST_BESIDE_NO_EMPTY_SHARD = 5  # Records. A writer leaves some shards empty only if it has few to deal out.
_DAMAGE_HEADING = "Some shards cannot be used"


@dataclasses.dataclass(frozen=True)
class OpenedData:
    by_title: dict[str, RecordSet]  # Every set.
    validations: dict[str, RecordSet]  # By the name in their tags; the main one has none.
    retrieval: dict[str, RecordSet]  # `query` and `index`, or neither.
    classes: Classes
    damage: list[str]  # What is wrong with whole shards.

    @property
    def classified(self) -> dict[str, RecordSet]:
        """The sets whose labels are the model's classes."""
        return {title: records for title, records in self.by_title.items() if title not in self.retrieval}

    @functools.cached_property
    def bad_record_keys(self) -> set[str]:
        """The keys of the records that indexing found unusable."""
        return {records.key_of(number) for records in self.by_title.values() for number in records.bad_records}

    def describe_bad_records(self) -> dict[str, str]:
        sets = self.by_title.values()
        return {
            each.key_of(n): f"{each.describe(n)} {defect}"
            for each in sets
            for n, defect in sorted(each.bad_records.items())
        }

    @property
    def reads_local_files(self) -> bool:
        return any(any(records.reads_locally) for records in self.by_title.values())

    @property
    def label_keys(self) -> set[str]:
        return {part.keys.label for records in self.by_title.values() for part in records.parts if part.positions}

    def require_whole_shards(self) -> None:
        raise_together(self.damage, _DAMAGE_HEADING)

    def require_valid(self, max_bad_records: int) -> None:
        """The part of `check` that costs nothing, since the index has the answers."""
        for title, records in self.by_title.items():
            if (records.labels == NO_LABEL).all():
                raise UserError(
                    f"No record of the {title} data can be used:{_list_bad_records([records]) or ' none has a label.'}"
                )
        if (count := len(self.bad_record_keys)) > max_bad_records:
            raise UserError(
                f"{counted(count, 'record')} cannot be used. Mend the data, or set "
                f"--max_bad_records={count} or more to mask such records. `check` also decodes every image."
                + _list_bad_records(list(self.by_title.values()))
            )
        for records in self.classified.values():
            self.classes.check(records)
        if self.retrieval:
            asked, offered = (each.labels[each.labelled()] for each in self.retrieval.values())
            if not np.isin(asked, offered).any():
                raise UserError("No query has the class of an index image. Name the classes alike in both sets.")


@dataclasses.dataclass(frozen=True)
class RunData(OpenedData):
    train: RecordSet

    def require_valid(self, max_bad_records: int) -> None:
        super().require_valid(max_bad_records)
        self.classes.note_oddities(self.train)


def open_run_data(settings: TrainFlags, indexer: Indexer) -> RunData:
    """Fails only where there is nothing to look at. `require_valid` and `check` report other errors."""
    located, opened, damage = _open_all(all_refs(settings), settings, indexer)
    train = opened[training_ref(settings)]
    names = _training_names(located, training_ref(settings))
    _renumber(located, opened, names)
    classes = Classes(settings, train, *names)
    if not settings.num_classes and names.names:
        classes.keep_first(_count_without_test_classes(train, [opened[ref] for ref in located], classes.count))
    return RunData(*_grouped(opened, settings), classes, damage, train)


def open_scored_data(settings: TrainFlags, indexer: Indexer, class_names: list[str]) -> OpenedData:
    """Without the training data, for a model whose classes are known."""
    located, opened, damage = _open_all(scored_refs(settings), settings, indexer)
    if not opened:
        raise UserError("There is no data to score. Name some with --validation_split or --validation_file_pattern.")
    _renumber(located, opened, ClassNames(class_names, "the model"))
    classes = Classes(settings, next(iter(opened.values())), class_names, "the model")
    return OpenedData(*_grouped(opened, settings), classes, damage)


def _open_all(
    refs: list[DataRef], settings: TrainFlags, indexer: Indexer
) -> tuple[dict[DataRef, LocatedSet], dict[DataRef, RecordSet], list[str]]:
    """Returns the located training and validation sets, all sets opened, and what is wrong with whole shards."""
    located, for_retrieval = locate_all(refs, settings), retrieval_refs(settings).values()
    damage: list[str] = []
    opened = {ref: open_set(ref, each, indexer, damage) for ref, each in located.items()}
    if empty := [ref for ref, records in opened.items() if not len(records)]:
        raise_together(damage, _DAMAGE_HEADING)
        raise UserError(f"--{empty[0].flag}: its files hold no records. Copy or build them again.")
    _interpret_labels(opened, settings)
    searched = {ref: located[ref] for ref in for_retrieval}
    _renumber(
        searched, opened, joined_names(names for each in searched.values() for names in each.class_names.values())
    )
    return {ref: each for ref, each in located.items() if ref not in for_retrieval}, opened, damage


def _interpret_labels(opened: Mapping[DataRef, RecordSet], settings: TrainFlags) -> None:
    """A multi-label run takes any number of labels. Other runs need one, but accept any of several in validation."""
    train = opened.get(training_ref(settings))
    has_label_sets = settings.multi_label or (train is not None and train.was_built_with_label_sets)
    for ref, records in opened.items():
        if has_label_sets and ref not in retrieval_refs(settings).values():
            records.has_label_sets = True
        elif ref not in validation_refs(settings).values() or not records.is_multi_label:
            if records is train and records.is_multi_label:
                notice("some training images have several labels. To learn them all, set --multi_label.")
            records.require_one_label()
        elif unlabelled := len(records) - len(records.labelled()) - len(records.bad_records):
            notice(
                f"{ref.title} has several labels for some images, and none for {unlabelled:,}, which are not scored."
            )


def _grouped(opened: Mapping[DataRef, RecordSet], settings: TrainFlags) -> tuple[_Sets, _Sets, _Sets]:
    return (
        {ref.title: records for ref, records in opened.items()},
        {name: opened[ref] for name, ref in validation_refs(settings).items() if ref in opened},
        {name: opened[ref] for name, ref in retrieval_refs(settings).items()},
    )


def open_set(ref: DataRef, located: LocatedSet, indexer: Indexer, damage: list[str]) -> RecordSet:
    """Adds to `damage` what is wrong with whole shards."""
    with storage.failing_as(f"Cannot read the files of --{ref.flag}", "Check that they exist and you may read them."):
        shards = indexer.open(sorted({stretch.path for stretch in located.stretches}), located.keys)
    damage.extend(_describe_damage(shards, located, ref))
    return RecordSet([(shards[each.path], each.positions) for each in located.stretches], located.label_offset)


def _describe_damage(shards: Mapping[str, Shard], located: LocatedSet, ref: DataRef) -> Iterator[str]:
    """Shards with the same problem, such as unknown keys, share a line."""
    paths_by_problem = collections.defaultdict(list)
    for path, expected in {each.path: each.records_in_shard for each in located.stretches}.items():
        index = shards[path].index
        if index.damage:
            paths_by_problem[index.damage].append(path)
        elif expected not in (None, len(index.lengths)):
            paths_by_problem[f"holds {len(index.lengths):,} records, not {expected:,}. Prepare it again"].append(path)
    sizes = {path: len(shard.index.lengths) for path, shard in shards.items() if not shard.index.damage}
    if min(filter(None, sizes.values()), default=0) >= _FEWEST_BESIDE_NO_EMPTY_SHARD:
        for path in (path for path, size in sizes.items() if not size and SHARD_NAME.fullmatch(path)):
            paths_by_problem["is empty, unlike the other shards. Copy it again, or leave it out"].append(path)
    for problem, paths in paths_by_problem.items():
        if problem.endswith(NEEDS_BUILD):
            problem += f" `{build_command(paths, ref.patterns, shards[paths[0]].index.keys)}`"
        if "--" in problem and len(paths) > 1:  # One flag fixes them all.
            paths = [f"{paths[0]}, like {counted(len(paths) - 1, 'other shard')},"]
        yield from (f"{path} {problem}." for path in paths)


def _training_names(located: Mapping[DataRef, LocatedSet], train: DataRef) -> ClassNames:
    """The training data's class names. A validation set may continue that list, or supply one where there is none."""
    names = joined_names(located[train].class_names.values())
    of_files = [each for ref in located if not ref.is_tfds for each in located[ref].class_names.values()]
    longer = [each for each in of_files if each.names[: len(names.names)] == names.names]
    return names if train.is_tfds else max([names, *longer], key=lambda each: len(each.names))


def _count_without_test_classes(train: RecordSet, sets: list[RecordSet], count: int) -> int:
    """The last classes of a labels.txt get no row in the head if only the other splits in its folder have them."""
    used, folder = max(int(each.labels.max()) for each in sets) + 1, os.path.dirname(train.parts[0].path)
    if not 0 < used < count:
        return count
    in_folder = output_folder.labels_in(folder, output_folder.shards_in(folder))
    return used if in_folder and in_folder >= set(range(used, count)) else count


def _renumber(located: Mapping[DataRef, LocatedSet], opened: Mapping[DataRef, RecordSet], classes: ClassNames) -> None:
    for ref, each in located.items() if classes.names else ():
        renumber_by_name(opened[ref], each.class_names, classes)


def _list_bad_records(sets: list[RecordSet]) -> str:
    bad_records = [(records, number) for records in sets for number in sorted(records.bad_records)]
    lines = [
        f"{records.describe(number)} {records.bad_records[number]}" for records, number in bad_records[:_MOST_LISTED]
    ]
    return listing(lines, total=len(bad_records))
