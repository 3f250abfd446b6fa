"""Locates the splits of prepared TensorFlow Datasets. Reading them needs neither TFDS's code nor the network."""

import functools
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

import tensorflow_datasets as tfds
from google.protobuf.json_format import ParseError

from ...base.console import notice
from ...base.errors import UserError, reason, suggestion
from ...base.files import storage
from ...settings.data_refs import DataRef
from ...settings.train import TrainFlags
from ..records.class_names import ClassNames
from ..records.schema import Keys
from .located import LocatedSet, Stretch

_READABLE_FORMATS = ("tfrecord", "array_record")


def locate_tfds(ref: DataRef, settings: TrainFlags, asked: Keys, label_offset: int) -> LocatedSet | None:
    """None for an optional split that the data set lacks."""
    builder = prepared_builder(ref.dataset, settings.data_dir)
    if builder is None:
        require_known(ref.dataset, settings.data_dir)
        raise UserError(f"{ref.dataset} is not prepared in {settings.data_dir}. Run: {_prepare_command(ref, settings)}")
    info = builder.info
    if info.file_format and info.file_format.value not in _READABLE_FORMATS:
        raise UserError(
            f"{ref.dataset} was prepared as {info.file_format.value}, but only TFRecord and ArrayRecord files can be "
            f"read. Prepare it in another --data_dir, with a command like: {_prepare_command(ref, settings)}"
        )
    if ref.is_optional and ref.split not in list(info.splits):
        notice(f"there is no validation. To have some, give --validation_split; {_existing_splits(ref, info)}.")
        return None
    stretches = _stretches(ref, builder, settings)
    features = dict(info.features.items())
    keys = _keys(info, features, asked)
    names = list(getattr(features.get(keys.label), "names", None) or [])
    shifted = [*map(str, range(label_offset)), *names[max(0, -label_offset) :]]
    return LocatedSet(
        stretches, keys, label_offset, {each.path: ClassNames(shifted, ref.dataset) for each in stretches if names}
    )


def prepared_builder(name: str, data_dir: str) -> Any:
    try:
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=data_dir)
    except tfds.core.DatasetNotFoundError:
        return None
    except (*storage.FILE_ERRORS, ValueError, KeyError, RuntimeError, ParseError) as error:
        raise UserError(
            f"The description of {name} in {data_dir} cannot be read: {reason(error)}. "
            "Check your access to it, or run `prepare` with another --data_dir."
        ) from None


def require_known(dataset: str, data_dir: str) -> None:
    name = builder_name(dataset)
    known = [*_catalogue(), *storage.list_names(data_dir)]
    if name not in known:
        raise UserError(f"{name} is neither in {data_dir} nor in TFDS's catalogue.{suggestion(name, known)}")


def builder_name(dataset: str) -> str:
    return re.split("[/:]", dataset)[0]


def split_names(split: str) -> list[str]:
    """`train[:99%]+test` needs train and test."""
    return [term.partition("[")[0].strip() for term in split.split("+")]


@functools.cache
def _catalogue() -> list[str]:
    return tfds.list_builders(with_community_datasets=False)  # The community's list lies in a bucket.


def _stretches(ref: DataRef, builder: Any, settings: TrainFlags) -> list[Stretch]:
    info = builder.info
    for name in split_names(ref.split):
        if name not in (*info.splits, "all"):
            remedy = suggestion(name, info.splits) or (
                f" Name one of those or, if a download was missing when it was prepared, move {builder.data_dir} away "
                f"and run: {_prepare_command(ref, settings)}"
            )
            raise UserError(f"--{ref.flag}: there is no split `{name}`; {_existing_splits(ref, info)}.{remedy}")
    try:
        instructions = info.splits[ref.split].file_instructions
    except (AssertionError, ValueError, KeyError) as error:
        raise UserError(
            f"--{ref.flag}: {ref.split} is no slice of {ref.dataset} ({reason(error)}); {_existing_splits(ref, info)}. "
            "Slices look like train[:99%], train[1000:] or train+test."
        ) from None
    stretches = [
        Stretch(os.fspath(each.filename), slice(each.skip, each.skip + each.take), each.examples_in_shard)
        for each in instructions
        if each.take
    ]
    if not stretches:
        raise UserError(
            f"--{ref.flag}: {ref.split} holds no examples; {_existing_splits(ref, info)}. Take a larger slice."
        )
    return stretches


def _existing_splits(ref: DataRef, info: Any) -> str:
    return f"{ref.dataset} has " + ", ".join(f"{name} ({each.num_examples:,})" for name, each in info.splits.items())


def _keys(info: Any, features: Mapping[str, Any], asked: Keys) -> Keys:
    """The keys asked for, else the supervised keys, else the only image and label. The scan fills in any left empty."""
    supervised = [key for key in info.supervised_keys or () if isinstance(key, str)]

    def choose(candidates: list[str]) -> str:
        return next((key for key in supervised if key in candidates), candidates[0] if len(candidates) == 1 else "")

    images = [key for key, feature in features.items() if isinstance(feature, tfds.features.Image)]
    labels = [key for key, feature in features.items() if hasattr(feature, "num_classes")]
    return Keys(asked.image or choose(images), asked.label or choose(labels))


def _prepare_command(ref: DataRef, settings: TrainFlags) -> str:
    words = ["evenstep", "prepare", f"--dataset={ref.dataset}", f"--data_dir={settings.data_dir}"]
    return shlex.join([*words, f"--manual_dir={settings.manual_dir}"] if settings.manual_dir else words)
