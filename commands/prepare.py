"""`prepare`: fetch and prepare every data set that the flags or the recipe name."""

import collections

from ..base.console import say
from ..base.errors import UserError, raise_together
from ..datasets.sets.locating import locate_all
from ..datasets.sets.tfds import prepared_builder, split_names
from ..datasets.sets.tfds_preparing import prepare_dataset
from ..planning.plan import earlier_run, given_flags
from ..settings.data_refs import DataRef, all_refs
from ..settings.layers import TrainRequest
from ..settings.train import TrainFlags


def run(request: TrainRequest) -> None:
    """One data set that fails does not hold up the others."""
    flags = given_flags(request, earlier_run(request, trains=False))
    refs = [ref for ref in all_refs(flags) if ref.dataset]
    if not refs:
        say("There is nothing to prepare: these flags name record files, and no data set.")
    splits_by_dataset, problems = collections.defaultdict(set), []
    for ref in refs:
        if ref.is_tfds:
            splits_by_dataset[ref.dataset].update(split_names(ref.split))
    for name, splits in splits_by_dataset.items():
        try:
            _prepare(name, splits, flags)
        except UserError as error:
            problems.append(str(error))
    raise_together(problems, "Some data sets are not prepared")
    locate_all([ref for ref in refs if not ref.is_tfds or _is_asked_for(ref, request)], flags)
    for name in dict.fromkeys(ref.dataset for ref in refs if not ref.is_tfds):
        print(f"{name}: ready")


def _is_asked_for(ref: DataRef, request: TrainRequest) -> bool:
    """--dataset alone asks for no split in particular: it may have only a test split."""
    return ref.flag in {**request.typed, **request.from_recipe} or ref.flag.startswith("extra_validation")


def _prepare(name: str, splits: set[str], flags: TrainFlags) -> None:
    if prepared_builder(name, flags.data_dir) is None:
        prepare_dataset(name, splits, flags.data_dir, flags.manual_dir)
    builder = prepared_builder(name, flags.data_dir)
    sizes = ", ".join(f"{split} ({each.num_examples:,})" for split, each in builder.info.splits.items())
    print(f"{name}: {sizes} in {builder.data_dir}")
