"""Adds splits to a folder of records, so that they appear complete or not at all."""

import dataclasses
import os
from collections.abc import Callable, Collection

from ...base.errors import UserError
from ...base.files import outputs, storage
from ...base.signals import deferring_stop
from ...settings.build import CLASS, BuildSettings
from ..photos.learnt import NOTHING, Learnt
from ..photos.photo import Photo
from ..photos.splits import TRAIN, VALIDATION
from ..photos.white_level import levelled, white_level_of
from ..records.class_names import LABELS_FILE, RELABELING_FILE
from ..records.identities import white_level_in
from ..sources.source import Source
from . import output_folder
from .encoding import survey
from .numbering import number_classes
from .placing import check_shared_classes, placed_in_splits
from .shard_writer import write_splits
from .splitting import split_and_shuffle

Grouping = Callable[[list[Photo]], list[Photo]]  # Gives photos that must stay together one `group`.


@dataclasses.dataclass(frozen=True)
class Built:
    """Each dictionary has the splits that were built."""

    patterns: dict[str, str]
    examples: dict[str, int]
    class_names: list[str]


def build_records(
    source: Source,
    settings: BuildSettings,
    lookalikes: Grouping = list,
    learnt: Learnt = NOTHING,
    check: Callable[[str], object] = str,
) -> Built:
    """No photo of `learnt` is held out. `check` gets the folder of the new shards before they replace any."""
    folder = settings.output_directory
    images, share = placed_in_splits(source, settings)
    split_names = [*dict.fromkeys(image.split for image in images), *([VALIDATION] if share else [])]
    with (
        storage.failing_as(f"Cannot write to {folder}", "Free some space, or choose another place."),
        output_folder.staging_in(folder) as (staging, lease),
    ):
        _refuse_writing_over_input(source, settings)
        replaced = output_folder.shards_to_replace(folder, split_names, settings.overwrite)
        staying = {name: split for name, split in output_folder.shards_in(folder).items() if name not in replaced}
        names, labels, present = number_classes(source, settings, staying, bool(replaced))
        check_shared_classes(images, present if TRAIN in staying.values() else [], settings.split_by == CLASS)
        settings = dataclasses.replace(settings, white_level=_white_level(images, settings, staying))
        images = levelled(images, settings.white_level)
        valid = survey(images, settings.max_side, settings.allow_unreadable, learnt.sides)
        if settings.groups_lookalikes and (settings.split_by or (share and settings.source)):
            grouped = lookalikes([each.source for each in valid])
            valid = [dataclasses.replace(each, source=photo) for each, photo in zip(valid, grouped, strict=True)]
        splits = split_and_shuffle(valid, settings.split, share, settings.seed, learnt, settings.split_by == CLASS)
        if share and settings.split_by == CLASS and not (present or settings.labels):
            # Unseen classes come last, so that the head needs no place for them.
            seen = {each.source.class_name for each in splits[settings.split]}
            source = dataclasses.replace(source, class_names=sorted(source.class_names, key=lambda x: x not in seen))
            names, labels, _ = number_classes(source, settings, staying, bool(replaced))
        write_splits(splits, labels, staging, settings)
        check(staging)
        output_folder.record_whose_labels(folder, staging)
        if names != present:
            output_folder.stage_labels(folder, staging, names)
        if source.writes_relabeling:
            rows = ["new_label,old_label\n", *(f"{labels[name]},{name}\n" for name in source.class_names)]
            storage.write_atomically(os.path.join(staging, RELABELING_FILE), "".join(rows).encode())
        with deferring_stop():
            lease.confirm()
            output_folder.publish(folder, replaced)
    patterns = {split: os.path.join(folder, f"{split}-*") for split in splits}
    return Built(patterns, {split: len(images) for split, images in splits.items()}, names)


def _white_level(images: list[Photo], settings: BuildSettings, staying: Collection[str]) -> float:
    """A folder has one, so that a test set is read as its training set was."""
    folder = settings.output_directory
    present = white_level_in(os.path.join(folder, name) for name in staying)
    if present and settings.white_level not in (0, present):
        raise UserError(
            f"The records in {folder} have --white_level={present:g}. Leave the flag out, or use another folder."
        )
    return present or settings.white_level or (0.0 if settings.as_in_0_3 else white_level_of(images))


def _refuse_writing_over_input(source: Source, settings: BuildSettings) -> None:
    labels, relabeling = (os.path.join(settings.output_directory, name) for name in (LABELS_FILE, RELABELING_FILE))
    if os.path.exists(settings.source) and os.path.exists(labels) and os.path.samefile(settings.source, labels):
        raise UserError(
            f"The class names would be written over --source={settings.source}. Choose another --output_directory."
        )
    if source.writes_relabeling:
        outputs.check(relabeling, "output_directory")
