"""config.json: all that is needed, beside the weights, to resume a run or to use it."""

import dataclasses
import json
import os
import platform
from typing import Any

import numpy as np
import tensorflow as tf

from ...base.errors import UsageError, UserError
from ...base.files import storage
from ...base.files.json_data import field, from_json
from ...base.version import VERSION
from ...settings.options import Option, Values, options_of
from ...settings.train import TrainSettings
from .releases import MEANT_BY_FORMAT, Rules

FILE = "config.json"
FORMAT_VERSION = 4


@dataclasses.dataclass(frozen=True)
class RunConfig:
    settings: TrainSettings
    class_names: list[str]
    training_examples: int
    training_digest: str
    recipe_values: Values  # As the recipe had them, to tell later whether it was edited.
    changes: list[Values]  # Each with `step`, `setting`, `old` and `new`.
    recipe_release: str = VERSION  # The release that read `recipe_values`.
    weights_revision: str = ""  # The commit on the Hugging Face Hub that --init_from was read at.
    teacher_digest: str = ""
    other_classes: list[str] = dataclasses.field(default_factory=list)  # Only its test data has them, and no head.
    rules: Rules = Rules()  # noqa: RUF009 (it is frozen)
    records_white_level: float = 0.0  # By which its training images of more than 8 bits were read.
    teacher_revision: str = ""
    held_out_digest: str = ""  # Of the validation records that were made from its --source.
    chosen: list[Values] = dataclasses.field(default_factory=list)  # Each with `setting`, `value` and `reason`.
    calibration: float | None = None  # The temperature of its probabilities. None while it trains.


def write_config(logdir: str, config: RunConfig) -> None:
    versions = {
        "evenstep": VERSION,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "numpy": np.__version__,
    }
    document = {
        "format_version": FORMAT_VERSION,
        "versions": versions,
        **dataclasses.asdict(config.settings),
        **{name: value for name, value in vars(config).items() if name != "settings"},
        "rules": dataclasses.asdict(config.rules),
    }
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    storage.write_atomically(os.path.join(logdir, FILE), text.encode(errors="backslashreplace"))


def read_config(logdir: str) -> RunConfig | None:
    path = os.path.join(logdir, FILE)
    with storage.failing_as(f"Cannot read {path}", "Check --logdir and your access to it."):
        if not storage.exists(path):
            return None
        content = storage.read_bytes(path)
    try:
        document = json.loads(content)
        if field(document, "format_version", int) > FORMAT_VERSION:
            raise UserError(
                f"{path} has format {document['format_version']}, from a later evenstep. Upgrade to use it."
            )
        for version in range(document["format_version"], FORMAT_VERSION):
            document = MEANT_BY_FORMAT[version] | document
        return _from_document(document)
    except (ValueError, KeyError, TypeError, AttributeError, UsageError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise UserError(
            f"{path} is damaged or not evenstep's: {problem}. Restore it, or choose another --logdir."
        ) from None


def _from_document(document: dict[str, Any]) -> RunConfig:
    options = options_of(TrainSettings)
    return RunConfig(
        TrainSettings(**{name: _restore(each, document) for name, each in options.items() if name in document}),
        field(document, "class_names", list[str]),
        field(document, "training_examples", int),
        field(document, "training_digest", str),
        {name: tuple(value) if isinstance(value, list) else value for name, value in document["recipe_values"].items()},
        field(document, "changes", list[dict]),
        field(document, "recipe_release", str),
        field(document, "weights_revision", str),
        field(document, "teacher_digest", str),
        field(document, "other_classes", list[str]),
        from_json(Rules, dict.fromkeys(vars(Rules()), False) | document["rules"]),
        field(document, "records_white_level", float),
        field(document, "teacher_revision", str),
        field(document, "held_out_digest", str),
        field(document, "chosen", list[dict]),
        _temperature_in(document),
    )


def _temperature_in(document: dict[str, Any]) -> float | None:
    if (temperature := field(document, "calibration", float | None)) is not None and not 0 < temperature < np.inf:
        raise ValueError('"calibration" must be above 0')
    return temperature


def _restore(each: Option, document: dict[str, Any]) -> Any:
    value = field(document, each.name, each.kind)
    if value != each.default:
        each.check(value)
    return tuple(value) if isinstance(value, list) else value
