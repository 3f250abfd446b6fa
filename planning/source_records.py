"""--source outside `build`: a run keeps its records in its logdir, and other commands make temporary ones."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from ..base.console import notice, say
from ..base.errors import UsageError, UserError
from ..base.files import storage
from ..base.files.paths import matching
from ..commands.build import build_from, open_source
from ..datasets.building import output_folder
from ..datasets.building.exclusion import without_excluded
from ..datasets.images.finding import find_photos
from ..datasets.records.indexer import Indexer
from ..datasets.records.temporary import temporary_folder_for
from ..datasets.sets.opening import open_run_data
from ..datasets.sources.folders import holds_only_photos
from ..datasets.sources.source import Source, SourceImage, with_white_level
from ..datasets.sources.split_names import TRAIN, VALIDATION
from ..models.tasks.registry import task_class
from ..models.tasks.task import DESCRIPTORS
from ..settings.build import DEFAULT_VALIDATION_SHARE, LOOKALIKE, RANDOM, SOURCE_OPTIONS, BuildSettings
from ..settings.data_refs import source_folder, validates_on_source, without_scored_sets
from ..settings.forms import extra_sets
from ..settings.layers import TrainRequest
from ..settings.options import Values
from ..settings.train import TrainFlags
from ..trainer.logdir.config import RunConfig
from ..trainer.logdir.resume_rules import START_ANEW
from .run_split import note_seen_images

RETRIEVAL_SPLITS = {"query_file_pattern": "query", "index_file_pattern": "gallery"}
_NO_CLASS = "unlabelled"
_MOST_HELD_OUT = 10_000  # Enough to know a score to within a point.


def provide_records(flags: TrainFlags, earlier: RunConfig | None) -> None:
    """Builds them for a new run. A resumed run reads its source only if they were deleted."""
    folder = source_folder(flags)
    if earlier:
        _refuse_other_source(flags, earlier.settings.source)
        if TRAIN in output_folder.shards_in(folder).values():
            notice(f"the run keeps the images that {flags.source} had at its start. New images need a new --logdir.")
            return
    if os.path.realpath(flags.source).startswith(os.path.join(os.path.realpath(folder), "")):
        raise UsageError(f"--source lies in {folder}, where this run keeps its records. Choose another --logdir.")
    settings = _build_settings(flags, folder)
    source = _unlabelled(settings) if is_unlabelled(flags) else _open_for_training(flags, settings)
    _require_training_split(source, flags)
    if validates_on_source(flags) and not splits_of(source) & {VALIDATION}:
        share = flags.validation_split_size or _default_share(source)
        # Look-alikes would chain the user's own groups together, until none is left to hold out.
        split_by = flags.split_by or (RANDOM if flags.group_column else LOOKALIKE)
        settings = dataclasses.replace(settings, validation_split_size=share, split_by=split_by)
    say(f"Building records in {folder}.")
    _clear(folder)  # Of a start that failed, perhaps with another source.
    built = build_from(source, settings)
    say(f"Built {', '.join(f'{count:,} for {split}' for split, count in built.examples.items())}.")
    if earlier and earlier.training_digest:
        _refuse_other_records(flags, earlier.training_digest)
    note_seen_images(flags)


@contextlib.contextmanager
def with_temporary_records(request: TrainRequest, earlier: RunConfig | None) -> Iterator[TrainRequest]:
    """For a command that looks at a run without starting it. It holds out images only if told how many."""
    flags = request.flags
    if earlier and flags.source:
        _refuse_other_source(flags, earlier.settings.source)
        notice(f"reading the run's records. For {flags.source} as it is now, leave out --logdir.")
    if earlier or not flags.source:
        yield request
        return
    with temporary_folder_for(flags.source) as folder:
        settings = _build_settings(flags, folder)
        source = _open_for_training(flags, settings)
        if len(splits := splits_of(source)) == 1 and TRAIN not in splits:
            notice(f"the source has only a {min(splits)} split, which stands for the training data here.")
            source = only_split(source, min(splits))
        _require_training_split(source, flags)
        patterns = build_from(source, settings).patterns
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
    return dataclasses.replace(flags, **unused)


def is_unlabelled(flags: TrainFlags) -> bool:
    """Whether a student of descriptors, which needs no labels, is given a plain folder of photos."""
    is_student = flags.teacher and task_class(flags.task).IMITATES == DESCRIPTORS
    return bool(is_student) and os.path.isdir(flags.source) and holds_only_photos(Path(flags.source))


def _build_settings(flags: TrainFlags, folder: str) -> BuildSettings:
    share = flags.validation_split_size if validates_on_source(flags) else 0.0
    if share != flags.validation_split_size:
        notice("--validation_split_size has no effect, as this run does not validate on its source.")
    return BuildSettings.sharing(flags, output_directory=folder, overwrite=True, validation_split_size=share)


def _open_for_training(flags: TrainFlags, settings: BuildSettings) -> Source:
    """An audit of an earlier run calls some images validation, so --exclude must know that some will be held out."""
    share = DEFAULT_VALIDATION_SHARE if validates_on_source(flags) else 0.0
    return open_source(dataclasses.replace(settings, validation_split_size=share))


def _require_training_split(source: Source, flags: TrainFlags) -> None:
    if TRAIN not in (splits := splits_of(source)):
        raise UsageError(
            f"--source={flags.source} has no training split, only {', '.join(sorted(splits))}. Name one that has."
        )


def only_split(source: Source, split: str) -> Source:
    """That split alone, under the name of the training split."""
    images = [dataclasses.replace(each, split=TRAIN) for each in source.images if (each.split or TRAIN) == split]
    return dataclasses.replace(source, images=images, test_images=())


def _flags_for_unused(folder: str, flags: TrainFlags) -> dict[str, tuple[str, ...]]:
    patterns, named = unused_splits(folder), dict[str, tuple[str, ...]]()
    if patterns.keys() >= set(RETRIEVAL_SPLITS.values()) and not flags.query_file_pattern:
        named = {flag: (patterns.pop(split),) for flag, split in RETRIEVAL_SPLITS.items()}
    if patterns:
        taken = extra_sets(flags.extra_validation)
        sets = [f"{'source_' * (split in taken)}{split}={pattern}" for split, pattern in patterns.items()]
        named["extra_validation"] = (*flags.extra_validation, *sets)
    return named


def _unlabelled(settings: BuildSettings) -> Source:
    notice(f"{settings.source} has no labels, so its photos form one class, and none is held out.")
    images = [SourceImage(os.path.basename(path), _NO_CLASS, path) for path in find_photos([settings.source])]
    return without_excluded(with_white_level(Source(images, [_NO_CLASS]), settings.white_level), settings)


def splits_of(source: Source) -> set[str]:
    """Those with labels."""
    return {image.split or TRAIN for image in source.images if image.class_name is not None}


def _default_share(source: Source) -> float:
    count = sum(image.split in ("", TRAIN) for image in source.images)
    return min(DEFAULT_VALIDATION_SHARE, float(f"{_MOST_HELD_OUT / count:.2g}"))


def _clear(folder: str) -> None:
    with storage.failing_as(f"Cannot write to {folder}", "Choose a --logdir that you may write to."):
        output_folder.clear(folder)


def _refuse_other_source(flags: TrainFlags, recorded: str) -> None:
    """A source whose old path is gone has only moved."""
    is_there = recorded and matching(recorded, recursive=True)
    if not recorded or (is_there and os.path.realpath(recorded) != os.path.realpath(flags.source)):
        raise UsageError(
            f"The run in {flags.logdir} began with {f'--source={recorded}' if recorded else 'records'}, "
            f"so it cannot go on with --source={flags.source}. {START_ANEW} Without --source, it keeps its own data."
        )


def _refuse_other_records(flags: TrainFlags, digest: str) -> None:
    """Removes them, or they would stand in the way once the source has been put right."""
    if open_run_data(without_scored_sets(flags), Indexer()).train.digest != digest:
        _clear(source_folder(flags))
        raise UserError(
            f"The run's records are gone, and --source={flags.source} no longer gives the same ones. Restore "
            f"{source_folder(flags)}, or the source{' and its --exclude' * bool(flags.exclude)}, or train anew. "
            + START_ANEW
        )
