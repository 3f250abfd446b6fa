"""Adds splits to a folder of records, so that they appear complete or not at all."""

import dataclasses
import os
from collections.abc import Callable, Collection, Mapping

from ...base.errors import UserError
from ...base.files import outputs, storage
from ...base.signals import deferring_stop
from ...settings.build import BuildSettings
from ..photos.learnt import NOTHING, Learnt
from ..photos.photo import Photo
from ..photos.splits import TRAIN, VALIDATION
from ..photos.white_level import levelled, white_level_of
from ..records.class_names import LABELS_FILE, RELABELING_FILE, read_class_names
from ..records.identities import white_level_in
from ..sources.source import Source
from . import output_folder
from .encoding import survey
from .numbering import number_classes, without_gone_classes
from .placing import check_shared_classes, placed_in_splits
from .shard_writer import write_splits
from .splitting import split_and_shuffle

Grouping = Callable[[list[Photo]], list[Photo]]  # Gives photos that must stay together one `group`.
_RELABELING_HEADER = "new_label,old_label"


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
        names, labels, present = _number_classes(source, settings, replaced)
        check_shared_classes(images, _training_classes(folder, replaced, present))
        settings = dataclasses.replace(settings, white_level=_white_level(images, settings, replaced))
        images = levelled(images, settings.white_level)
        valid = survey(images, settings.max_side, settings.allow_unreadable, learnt.sides)
        if settings.groups_lookalikes and (settings.split_by or (share and settings.source)):
            grouped = lookalikes([each.source for each in valid])
            valid = [dataclasses.replace(each, source=photo) for each, photo in zip(valid, grouped, strict=True)]
        splits = split_and_shuffle(valid, settings.split, share, settings.seed, learnt)
        write_splits(splits, labels, staging, settings)
        check(staging)
        output_folder.record_whose_labels(folder, staging)
        if names != present:
            output_folder.stage_labels(folder, staging, names)
        if source.writes_relabeling:
            _write_relabeling(staging, {name: labels[name] for name in source.class_names})
        with deferring_stop():
            lease.confirm()
            output_folder.publish(folder, replaced)
    patterns = {split: os.path.join(folder, f"{split}-*") for split in splits}
    return Built(patterns, {split: len(images) for split, images in splits.items()}, names)


def _white_level(images: list[Photo], settings: BuildSettings, replaced: Collection[str]) -> float:
    """A folder has one, so that a test set is read as its training set was."""
    folder = settings.output_directory
    staying = sorted(output_folder.shards_in(folder).keys() - set(replaced))
    present = white_level_in(os.path.join(folder, name) for name in staying)
    if present and settings.white_level not in (0, present):
        raise UserError(
            f"The records in {folder} have --white_level={present:g}. Leave the flag out, or use another folder."
        )
    return present or settings.white_level or (0.0 if settings.as_in_0_3 else white_level_of(images))


def _training_classes(folder: str, replaced: Collection[str], names: list[str]) -> list[str]:
    """The folder's classes, if it has training shards that stay."""
    stays = any(split == TRAIN and name not in replaced for name, split in output_folder.shards_in(folder).items())
    return names if stays else []


def _refuse_writing_over_input(source: Source, settings: BuildSettings) -> None:
    labels, relabeling = (os.path.join(settings.output_directory, name) for name in (LABELS_FILE, RELABELING_FILE))
    if os.path.exists(settings.source) and os.path.exists(labels) and os.path.samefile(settings.source, labels):
        raise UserError(
            f"The class names would be written over --source={settings.source}. Choose another --output_directory."
        )
    if source.writes_relabeling:
        outputs.check(relabeling, "output_directory")


def _write_relabeling(folder: str, labels: Mapping[str, int]) -> None:
    rows = [_RELABELING_HEADER, *(f"{new},{old}" for old, new in labels.items())]
    storage.write_atomically(os.path.join(folder, RELABELING_FILE), "".join(f"{row}\n" for row in rows).encode())


def _number_classes(
    source: Source, settings: BuildSettings, replaced: Collection[str]
) -> tuple[list[str], dict[str, int], list[str]]:
    """Returns all class names, the number of each class of the source, and the names now in labels.txt.

    Shards that are not replaced keep their class numbers.
    """
    folder, own_file = settings.output_directory, os.path.join(settings.output_directory, LABELS_FILE)
    is_users = output_folder.has_users_labels(folder)
    staying = output_folder.shards_in(folder).keys() - set(replaced)
    is_binding = storage.exists(own_file) and (is_users or bool(staying) or not settings.overwrite)
    present = read_class_names(own_file) if is_binding else []
    if settings.labels:
        given = read_class_names(settings.labels)
        if given[: len(present)] != present or (is_users and given != present):
            raise UserError(
                f"--labels={settings.labels} numbers the classes differently from {own_file}. "
                "Drop --labels, or choose another --output_directory."
            )
        is_own_file = storage.is_local(own_file) and os.path.realpath(settings.labels) == os.path.realpath(own_file)
        return *number_classes(source, given, settings.labels, may_add=False), given if is_own_file else present
    known = present
    if replaced and present and not source.numbered and not is_users:
        known = without_gone_classes(present, source.class_names, output_folder.labels_in(folder, staying), own_file)
    return *number_classes(source, known, own_file, may_add=not is_users), present
