"""The sets of data that settings name: one for training, and any number for validation."""

import dataclasses
import os
import re

from base.faults import FlagFault
from base.paths import absolute, split_list
from settings.options import Patterns
from settings.train import TrainSettings

NONE = "none"
BUILTIN_PREFIX = "builtin:"
_DATASET = rf"(?:{BUILTIN_PREFIX})?[A-Za-z]\w*(?:/[\w.=-]+)?(?::[\d*]+\.[\d*]+\.[\d*]+)?"
_SLICE = r"[\w-]+(?:\[[^\]]*\])?"
_DATASET_AND_SPLIT = re.compile(rf"(?P<dataset>{_DATASET}):(?P<split>{_SLICE}(?: *\+ *{_SLICE})*)")
_SET_NAME = re.compile(r"\w[\w.-]*")


@dataclasses.dataclass(frozen=True)
class DataRef:
    """Either file patterns, or a split of a data set."""

    flag: str  # For messages.
    title: str
    patterns: Patterns = ()
    dataset: str = ""
    split: str = ""
    is_optional: bool = False  # Nobody asked for it, so it may be absent.

    @property
    def is_tfds(self) -> bool:
        return bool(self.dataset) and not self.dataset.startswith(BUILTIN_PREFIX)


def names_real_data(settings: TrainSettings) -> bool:
    return bool(settings.train_file_pattern or settings.dataset)


def training_ref(settings: TrainSettings) -> DataRef:
    if not settings.dataset:
        return DataRef("train_file_pattern", "training", settings.train_file_pattern)
    return DataRef("train_split", "training", dataset=settings.dataset, split=settings.train_split)


def validation_refs(settings: TrainSettings) -> dict[str, DataRef]:
    """By the name in their tags; the main one has none."""
    refs = {}
    if settings.validation_file_pattern:
        refs[""] = DataRef("validation_file_pattern", "validation", settings.validation_file_pattern)
    elif settings.dataset and settings.validation_split != NONE:
        split, is_default = settings.validation_split or "validation", not settings.validation_split
        refs[""] = DataRef("validation_split", "validation", (), settings.dataset, split, is_optional=is_default)
    return refs | extra_refs(settings.extra_validation)


def retrieval_refs(settings: TrainSettings) -> dict[str, DataRef]:
    """Their labels have nothing to do with the model's classes."""
    patterns = {"query": settings.query_file_pattern, "index": settings.index_file_pattern}
    if any(patterns.values()) and not all(patterns.values()):
        raise FlagFault("Give --query_file_pattern and --index_file_pattern together. They may name the same records.")
    return {role: DataRef(f"{role}_file_pattern", role, each) for role, each in patterns.items() if each}


def scored_refs(settings: TrainSettings) -> list[DataRef]:
    return [*validation_refs(settings).values(), *retrieval_refs(settings).values()]


def without_scored_sets(settings: TrainSettings) -> TrainSettings:
    no_retrieval = dataclasses.replace(settings, query_file_pattern=(), index_file_pattern=())
    return dataclasses.replace(no_retrieval, validation_file_pattern=(), validation_split=NONE, extra_validation=())


def all_refs(settings: TrainSettings) -> list[DataRef]:
    return [*([training_ref(settings)] if names_real_data(settings) else []), *scored_refs(settings)]


def extra_refs(entries: tuple[str, ...]) -> dict[str, DataRef]:
    refs = {}
    for entry in entries:
        if entry == NONE:
            continue
        name, _, target = (part.strip() for part in entry.partition("="))
        if not _SET_NAME.fullmatch(name) or not split_list(target):
            raise FlagFault(f"--extra_validation={entry} is not of the form NAME=DATASET:SPLIT or NAME=PATTERN.")
        if name == "ema":
            raise FlagFault("--extra_validation cannot use the name ema, which tags the averaged weights' scores.")
        if name in refs:
            raise FlagFault(f"--extra_validation names two sets `{name}`. Give each a name of its own.")
        ref = DataRef(f"extra_validation={name}", f"validation/{name}")
        if not os.path.lexists(target) and (match := _DATASET_AND_SPLIT.fullmatch(target)):
            refs[name] = dataclasses.replace(ref, dataset=match["dataset"], split=match["split"])
        else:
            refs[name] = dataclasses.replace(ref, patterns=split_list(target))
    return refs


def check_dataset_name(name: str) -> None:
    if name and not re.fullmatch(_DATASET, name):
        raise FlagFault(
            f"--dataset={name} is not of the form NAME, NAME/CONFIG or NAME:VERSION. "
            "A split goes in --train_split, a folder in --data_dir, and record files in --train_file_pattern."
        )


def with_anchored_paths(settings: TrainSettings) -> TrainSettings:
    """The same data, named in a way that works from any working directory."""
    extras = [
        f"{name}={','.join(map(absolute, ref.patterns)) or f'{ref.dataset}:{ref.split}'}"
        for name, ref in extra_refs(settings.extra_validation).items()
    ]
    uses_tfds = any(ref.is_tfds for ref in all_refs(settings))
    default_dir = os.path.expanduser(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets") if uses_tfds else ""
    return dataclasses.replace(
        settings,
        train_file_pattern=tuple(map(absolute, settings.train_file_pattern)),
        validation_file_pattern=tuple(map(absolute, settings.validation_file_pattern)),
        query_file_pattern=tuple(map(absolute, settings.query_file_pattern)),
        index_file_pattern=tuple(map(absolute, settings.index_file_pattern)),
        extra_validation=tuple(extras),
        data_dir=absolute(settings.data_dir or default_dir),
        manual_dir=absolute(settings.manual_dir),
        init_from=_anchored_weights(settings.init_from),
        imagenet_checkpoint=absolute(settings.imagenet_checkpoint),
        plugin=plugin_paths(settings.plugin),
    )


def plugin_paths(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(absolute(os.path.expanduser(path)) for path in given if path not in ("", NONE))


def _anchored_weights(source: str) -> str:
    return source if source.startswith("hf:") and not os.path.exists(source) else absolute(source)
