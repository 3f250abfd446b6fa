"""--source outside `build`: a run keeps its records in its logdir, and other commands make temporary ones."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ..base.console import notice, say
from ..base.errors import UsageError, UserError
from ..base.files import storage
from ..base.files.paths import matching
from ..base.parallel import in_threads
from ..datasets.building import output_folder
from ..datasets.building.builder import build_records
from ..datasets.building.exclusion import without_excluded
from ..datasets.images.reading import rgb_or_none
from ..datasets.photos.finding import find_photos
from ..datasets.photos.learnt import Learnt
from ..datasets.photos.photo import Photo, identity_of
from ..datasets.photos.splits import GALLERY, QUERY, TRAIN, VALIDATION, splits_of
from ..datasets.photos.white_level import levelled
from ..datasets.records.identities import of_built_shard, white_level_in
from ..datasets.records.indexer import Indexer
from ..datasets.records.temporary import temporary_folder_for
from ..datasets.sets.opening import open_run_data
from ..datasets.sources.folders import holds_only_photos
from ..datasets.sources.registry import read_source
from ..datasets.sources.source import Source
from ..inference import lineage
from ..lookalikes.grouping import with_lookalike_groups
from ..models.tasks.registry import task_class
from ..models.tasks.task import DESCRIPTORS
from ..settings.build import DEFAULT_VALIDATION_SHARE, SOURCE_OPTIONS, BuildSettings, held_out_share
from ..settings.data_refs import source_folder, validates_on_source, without_scored_sets
from ..settings.forms import NONE, extra_sets
from ..settings.layers import TrainRequest
from ..settings.options import Values
from ..settings.train import TrainFlags
from ..trainer.logdir.config import RunConfig
from ..trainer.logdir.resume_rules import START_ANEW

_NO_CLASS = "unlabelled"
_OWN_SPLITS = ".splits_of_run"


def provide_records(
    flags: TrainFlags,
    earlier: RunConfig | None,
    inherited: Learnt,
    searches: bool,
    divide: Callable[[Source], TrainFlags] | None = None,
) -> None:
    """Builds them for a new run. A resumed run reads its source only if they were deleted.

    A run that `searches` holds nothing out of a source with queries of its own, unless it is told to. `divide`
    gives the flags with the share and the kind of split that suit the source.
    """
    folder = source_folder(flags)
    if earlier:
        _refuse_other_source(flags, earlier.settings.source)
        present = set(output_folder.shards_in(folder).values())
        if TRAIN in present and (present & {VALIDATION, QUERY} or not validates_on_source(flags)):
            notice(f"the run keeps the images that {flags.source} had at its start. New images need a new --logdir.")
            return
    if os.path.realpath(flags.source).startswith(os.path.join(os.path.realpath(folder), "")):
        raise UsageError(f"--source lies in {folder}, where this run keeps its records. Choose another --logdir.")
    as_in_0_3 = earlier is not None and not earlier.rules.reads_layouts
    settings = dataclasses.replace(_build_settings(flags, folder), as_in_0_3=as_in_0_3)
    whole = _unlabelled(settings) if is_unlabelled(flags) else read_source(settings)
    source = _without_excluded(whole, flags, settings)
    _require_training_split(source, flags)
    has_own = splits_of(source.images) & (
        {VALIDATION, QUERY} if searches and not flags.validation_split_size else {VALIDATION}
    )
    if validates_on_source(flags) and not has_own:
        flags = divide(source) if divide else flags
        share = flags.validation_split_size or held_out_share(sum(x.split in ("", TRAIN) for x in source.images))
        settings = dataclasses.replace(settings, validation_split_size=share, split_by=flags.split_by)
    if earlier and not source.numbered:  # Its release may have numbered the classes otherwise.
        source = dataclasses.replace(
            source, class_names=list(dict.fromkeys([*earlier.class_names, *source.class_names]))
        )
    if earlier and earlier.rules.holds_out_unlearnt:
        inherited = lineage.read(flags.logdir, lineage.INHERITED) or inherited
    say(f"Building records in {folder}.")
    if not earlier:
        _claim(folder, {*splits_of(source.images), VALIDATION})
    built = build_records(
        source, settings, with_lookalike_groups, inherited, functools.partial(_refuse_other_records, flags, earlier)
    )
    say(f"Built {', '.join(f'{count:,} for {split}' for split, count in built.examples.items())}.")
    lineage.write(flags.logdir, lineage.EXCLUDED, _excluded(whole, source, folder) if flags.exclude else None)


def has_only_queries(flags: TrainFlags) -> bool:
    """Whether the records of its source have a query split in place of one for validation."""
    present = set(output_folder.shards_in(source_folder(flags)).values()) if validates_on_source(flags) else set()
    return QUERY in present and VALIDATION not in present


def _excluded(whole: Source, kept: Source, folder: str) -> Learnt:
    """Without those whose copies were kept."""
    kept_ids = set(map(id, kept.images))
    shards = [os.path.join(folder, name) for name in output_folder.shards_in(folder)]
    dropped = levelled([each for each in whole.images if id(each) not in kept_ids], white_level_in(shards))
    pictures, built = in_threads(rgb_or_none, (each.origin for each in dropped)), [*map(of_built_shard, shards)]
    return Learnt.of(
        np.setdiff1d(np.array([identity_of(each) for each in pictures if each], np.uint64), np.concatenate(built))
    )


@contextlib.contextmanager
def with_temporary_records(request: TrainRequest, earlier: RunConfig | None) -> Iterator[TrainRequest]:
    """For a command that looks at a run without starting it. It holds out images only if told how many."""
    flags = request.flags
    if earlier and flags.source:
        _refuse_other_source(flags, earlier.settings.source)
        notice(f"reading the run's records. For {flags.source} as it is now, leave out --logdir.")
    if flags.adapt != NONE and not earlier:
        notice("training may choose other weights, crops and flips. To look at a run's own, give its --logdir.")
    if earlier or not flags.source:
        yield request
        return
    with temporary_folder_for(flags.source) as folder:
        settings = _build_settings(flags, folder)
        source = _without_excluded(read_source(settings), flags, settings)
        if len(splits := splits_of(source.images)) == 1 and TRAIN not in splits:
            notice(f"the source has only a {min(splits)} split, which stands for the training data here.")
            source = dataclasses.replace(source, images=[dataclasses.replace(x, split=TRAIN) for x in source.images])
        _require_training_split(source, flags)
        patterns = build_records(source, settings, with_lookalike_groups).patterns
        named = {"train_file_pattern": (patterns[TRAIN],), **_flags_for_unused(folder, flags)}
        if VALIDATION in patterns and validates_on_source(flags):
            named["validation_file_pattern"] = (patterns[VALIDATION],)
        typed = {name: value for name, value in request.typed.items() if name not in SOURCE_OPTIONS}
        yield TrainRequest(typed | named, request.from_recipe)


def unused_splits(folder: str) -> dict[str, str]:
    """The pattern of each split of a source's records that training does not read."""
    splits = sorted(set(output_folder.shards_in(folder).values()) - {TRAIN, VALIDATION})
    return {split: os.path.join(folder, f"{split}-*") for split in splits}


def with_unused_splits(flags: TrainFlags) -> TrainFlags:
    """For the commands that look at all the data of a run, so that they see leaks into its test split."""
    unused: Values = _flags_for_unused(source_folder(flags), flags) if flags.source else {}
    return dataclasses.replace(flags, **unused, num_classes=0) if unused else flags  # They may have more classes.


def is_unlabelled(flags: TrainFlags) -> bool:
    """Whether a student of descriptors, which needs no labels, is given a plain folder of photos."""
    is_student = flags.teacher and task_class(flags.task).IMITATES == DESCRIPTORS
    return bool(is_student) and os.path.isdir(flags.source) and holds_only_photos(Path(flags.source))


def _build_settings(flags: TrainFlags, folder: str) -> BuildSettings:
    share = flags.validation_split_size if validates_on_source(flags) else 0.0
    if share != flags.validation_split_size:
        notice("--validation_split_size has no effect, as this run does not validate on its source.")
    return BuildSettings.sharing(flags, output_directory=folder, overwrite=True, validation_split_size=share)


def _without_excluded(source: Source, flags: TrainFlags, settings: BuildSettings) -> Source:
    """An audit of an earlier run calls some images validation, so --exclude must know that some will be held out."""
    share = DEFAULT_VALIDATION_SHARE if validates_on_source(flags) else 0.0
    return without_excluded(source, dataclasses.replace(settings, validation_split_size=share))


def _require_training_split(source: Source, flags: TrainFlags) -> None:
    if TRAIN not in (splits := splits_of(source.images)):
        raise UsageError(
            f"--source={flags.source} has no training split, only {', '.join(sorted(splits))}. Name one that has."
        )


def _flags_for_unused(folder: str, flags: TrainFlags) -> dict[str, tuple[str, ...]]:
    patterns, named = unused_splits(folder), dict[str, tuple[str, ...]]()
    if patterns.keys() >= {QUERY, GALLERY} and not flags.query_file_pattern:
        named = {"query_file_pattern": (patterns.pop(QUERY),), "index_file_pattern": (patterns.pop(GALLERY),)}
    if patterns:
        taken = extra_sets(flags.extra_validation)
        sets = [f"{'source_' * (split in taken)}{split}={pattern}" for split, pattern in patterns.items()]
        named["extra_validation"] = (*flags.extra_validation, *sets)
    return named


def _unlabelled(settings: BuildSettings) -> Source:
    notice(f"{settings.source} has no labels, so its photos form one class, and none is held out.")
    images = [Photo(os.path.basename(each.name), _NO_CLASS, each.origin) for each in find_photos([settings.source])]
    return Source(images, [_NO_CLASS])


def _claim(folder: str, splits: set[str]) -> None:
    """Removes the records of a start that failed, perhaps with another source. Those that a user has built stay."""
    note = os.path.join(folder, _OWN_SPLITS)
    with storage.failing_as(f"Cannot write to {folder}", "Choose a --logdir that you may write to."):
        own = storage.read_bytes(note).decode().split() if storage.exists(note) else []
        if others := set(output_folder.shards_in(folder).values()).difference(own):
            raise UserError(
                f"{folder} holds {min(others)}-* shards that no run has built. Move them, or choose another --logdir."
            )
        output_folder.clear(folder)
        storage.make_folder(folder)
        storage.write_atomically(note, " ".join(sorted(splits)).encode())


def _refuse_other_source(flags: TrainFlags, recorded: str) -> None:
    """A source whose old path is gone has only moved."""
    is_there = recorded and matching(recorded, recursive=True)
    if not recorded or (is_there and os.path.realpath(recorded) != os.path.realpath(flags.source)):
        raise UsageError(
            f"The run in {flags.logdir} began with {f'--source={recorded}' if recorded else 'records'}, "
            f"so it cannot go on with --source={flags.source}. {START_ANEW} Without --source, it keeps its own data."
        )


def _refuse_other_records(flags: TrainFlags, earlier: RunConfig | None, staging: str) -> None:
    def digest_of(split: str) -> str:
        pattern = (os.path.join(staging, f"{split}-*"),)
        of_split = dataclasses.replace(without_scored_sets(flags), source="", train_file_pattern=pattern)
        return open_run_data(of_split, Indexer()).train.digest

    digests = {TRAIN: earlier.training_digest, VALIDATION: earlier.held_out_digest} if earlier else {}
    built = output_folder.shards_in(staging).values()
    if any(digest and split in built and digest != digest_of(split) for split, digest in digests.items()):
        raise UserError(
            f"The run's records are gone, and --source={flags.source} no longer gives the same ones. Restore "
            f"{source_folder(flags)}, or the source{' and its --exclude' * bool(flags.exclude)}, or train anew. "
            + START_ANEW
        )
