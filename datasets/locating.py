"""Finds the files of every set that a run names, and says at once which cannot be found."""

from collections.abc import Sequence

from base.faults import Fault, raise_together
from datasets.builtin import builtin_pattern
from datasets.class_names import class_names_beside
from datasets.patterns import expand
from datasets.record_keys import Keys
from datasets.sets import LocatedSet, Stretch
from settings.data_refs import DataRef, retrieval_refs
from settings.train import TrainSettings


def locate_all(refs: Sequence[DataRef], settings: TrainSettings) -> dict[DataRef, LocatedSet]:
    located, problems = {}, []
    for ref in refs:
        # The flags for keys and offset describe the training data, and other sets of its kind.
        is_described = ref.dataset == settings.dataset
        is_classified = ref not in retrieval_refs(settings).values()  # Retrieval asks only whether labels are equal.
        asked = Keys(settings.image_key, settings.label_key) if is_described else Keys()
        try:
            if found := _locate(ref, settings, asked, settings.label_offset if is_described and is_classified else 0):
                located[ref] = found
        except Fault as fault:
            problems.append(str(fault))
    raise_together(problems, "Some of the data cannot be found")
    return located


def _locate(ref: DataRef, settings: TrainSettings, asked: Keys, label_offset: int) -> LocatedSet | None:
    if ref.is_tfds:
        from datasets.tfds_sets import locate_tfds  # Importing TFDS takes seconds.

        return locate_tfds(ref, settings, asked, label_offset)
    paths = expand(ref.patterns or (builtin_pattern(ref),), ref.flag)
    return LocatedSet([Stretch(path) for path in paths], asked, label_offset, class_names_beside(paths))
