"""Finds the files of every set that a run names, and says at once which cannot be found."""

import dataclasses
import os
from collections.abc import Sequence

from ...base.errors import UserError, raise_together
from ...settings.data_refs import DataRef, retrieval_refs, source_folder
from ...settings.train import TrainFlags
from ..building.output_folder import shards_in
from ..photos.splits import QUERY, SEARCHED
from ..records.class_names import class_names_beside
from ..records.patterns import expand
from ..records.schema import Keys
from .builtin import builtin_pattern
from .located import LocatedSet, Stretch


def locate_all(refs: Sequence[DataRef], settings: TrainFlags) -> dict[DataRef, LocatedSet]:
    located, problems = {}, []
    for ref in refs:
        # The flags for keys and offset describe the training data, and other sets of its kind.
        is_described = ref.dataset == settings.dataset
        is_classified = ref not in retrieval_refs(settings).values()  # Retrieval asks only whether labels are equal.
        asked = Keys(settings.image_key, settings.label_key) if is_described else Keys()
        try:
            if found := _locate(ref, settings, asked, settings.label_offset if is_described and is_classified else 0):
                located[ref] = found
        except UserError as error:
            problems.append(str(error))
    raise_together(problems, "Some of the data cannot be found")
    return located


def with_source_queries(flags: TrainFlags) -> TrainFlags:
    """A source's own query split searches in its gallery, or in its training split, unless flags name other sets."""
    folder = source_folder(flags)
    present = set(shards_in(folder).values()) if flags.source and not flags.query_file_pattern else set()
    if QUERY not in present:
        return flags
    query, index = (os.path.join(folder, f"{each}-*") for each in (QUERY, next(x for x in SEARCHED if x in present)))
    return dataclasses.replace(flags, query_file_pattern=(query,), index_file_pattern=(index,))


def _locate(ref: DataRef, settings: TrainFlags, asked: Keys, label_offset: int) -> LocatedSet | None:
    if ref.is_tfds:
        from .tfds import locate_tfds  # Importing TFDS takes seconds.

        return locate_tfds(ref, settings, asked, label_offset)
    paths = expand(ref.patterns or (builtin_pattern(ref),), ref.flag)
    return LocatedSet([Stretch(path) for path in paths], asked, label_offset, class_names_beside(paths, label_offset))
