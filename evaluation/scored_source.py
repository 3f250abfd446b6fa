"""The --source of `eval`: which of its images are scored, and which are searched in."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator

from ..base.console import counted, notice
from ..base.errors import UsageError, UserError
from ..commands.build import build_from
from ..datasets.building.exclusion import without_excluded
from ..datasets.records.temporary import temporary_folder_for
from ..datasets.sources.registry import read_source
from ..datasets.sources.source import SourceImage
from ..datasets.sources.split_names import TEST, TRAIN, VALIDATION
from ..planning.run_split import held_out_ids, was_trained_on
from ..planning.source_records import RETRIEVAL_SPLITS, only_split, splits_of
from ..settings.build import BuildSettings, SourceFlags, TableFlags
from ..settings.options import options_of


class ScoredSource:
    """Of a source with splits, the test split is scored, or else the validation split."""

    def __init__(self, flags: SourceFlags, trained: SourceFlags, logdir: str = "") -> None:
        is_same_path = bool(trained.source) and os.path.realpath(flags.source) == os.path.realpath(trained.source)
        flags = _with_columns_of(trained, flags) if is_same_path else flags
        if trained.group_column and not flags.group_column:
            notice(f"the run had --group_column={trained.group_column}. Without groups, an interval may be too narrow.")
        white_level = flags.white_level or trained.white_level
        # Findings for the training set may name its images by the ids that those of a test folder have too.
        self._settings = BuildSettings.sharing(flags, output_directory=os.devnull, white_level=white_level, split=TEST)
        whole = read_source(self._settings)
        self._logdir, self._is_runs_own = logdir, is_same_path or bool(logdir and was_trained_on(logdir, whole))
        self._splits = splits_of(whole)
        self._source = without_excluded(whole, self._settings)
        self.class_names = whole.class_names

    def split_as_run_did(self) -> None:
        """Training photos score too high, in the classifier and as queries that find their own bursts."""
        is_undivided = self._logdir and self._is_runs_own and self._splits == {TRAIN}
        held_out = held_out_ids(self._logdir) if is_undivided else set()
        if 0 < sum(each.name in held_out for each in self._source.images) < len(self._source.images):
            notice("the run was trained on this source, so the images that it held out form the validation split.")
            images = [
                dataclasses.replace(each, split=VALIDATION if each.name in held_out else TRAIN)
                for each in self._source.images
            ]
            self._source, self._splits = dataclasses.replace(self._source, images=images), {TRAIN, VALIDATION}

    @contextlib.contextmanager
    def records(self) -> Iterator[str]:
        """The pattern of temporary records."""
        scored = only_split(self._source, self._scored_split)
        with temporary_folder_for(self._settings.source) as folder:
            settings = dataclasses.replace(self._settings, output_directory=folder, split=TRAIN)
            yield build_from(scored, settings).patterns[TRAIN]

    def queries_and_index(self) -> tuple[list[SourceImage], list[SourceImage]]:
        """The same list twice if the source has nothing else to search in."""
        query, index = RETRIEVAL_SPLITS.values()
        if not self._splits >= {query, index}:
            query, index = self._scored_split, TRAIN if TRAIN in self._splits else self._scored_split
        queries = self._images(query)
        if query == index:
            return queries, queries
        notice(f"the source's {query} split searches in its {index} split.")
        return queries, self._images(index)

    @functools.cached_property
    def _scored_split(self) -> str:
        split = _split_to_score(self._splits, self._settings.source, self._is_runs_own)
        count = len(self._images(split))
        if any(each.split for each in self._source.images):
            notice(f"scoring the {counted(count, 'image')} of the source's {split} split.")
        return split

    def _images(self, split: str) -> list[SourceImage]:
        if images := only_split(self._source, split).images:
            return images
        raise UserError(
            f"--exclude={self._settings.exclude} names every image of the {split} split, so none can be scored."
        )


def _with_columns_of(trained: SourceFlags, flags: SourceFlags) -> SourceFlags:
    """A run's table is read as the run read it, unless flags say otherwise."""
    columns = {name: getattr(flags, name) or getattr(trained, name) for name in options_of(TableFlags)}
    return dataclasses.replace(flags, **columns)


def _split_to_score(splits: set[str], path: str, is_runs_own: bool) -> str:
    split = next((each for each in (TEST, VALIDATION) if each in splits), min(splits))
    if len(splits) > 1 and split not in (TEST, VALIDATION):
        raise UsageError(
            f"--source={path} has the splits {', '.join(sorted(splits))}, but none for test or validation. "
            "Run `build`, and name the records to score."
        )
    if split == TRAIN and is_runs_own:
        notice(
            f"the run was trained on images of {path}, which flatters these scores. Without --source, `eval` scores "
            "those that it held out."
        )
    return split
