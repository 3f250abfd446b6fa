"""The table of commands, and how a command line or Python keywords become a command's checked settings."""

import dataclasses
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from absl import flags as absl_flags
from absl import logging as absl_logging

from .base.calls import options_text
from .base.errors import UsageError, suggestion
from .base.files.paths import split_list
from .settings.build import BuildSettings, SourceFlags
from .settings.data import DataFlags, PreprocessingFlags
from .settings.data_refs import source_folder
from .settings.experiments import CompareSettings, ReplaySettings
from .settings.export import ExportSettings
from .settings.flag_files import read_flag_file, with_flag_files
from .settings.inference import EvalSettings, PredictSettings
from .settings.inspection import AuditSettings, CheckSettings, DiagnoseSettings
from .settings.layers import TrainRequest
from .settings.options import Option, Patterns, Values, options_of
from .settings.recipes import recipe_path
from .settings.retrieval import EmbedSettings, IndexSettings, MatchSettings, ScoreSettings, SearchSettings
from .settings.train import RunFlags, TrainFlags

LOGGING_FLAGS = absl_flags.FLAGS.get_flags_for_module(absl_logging)
_GATHERED = ("images", "remove", "unknown")  # Lists of photos, which may be repeated too.
_ALL = list(options_of(TrainFlags).values())
_OVERRIDES = [
    dataclasses.replace(each, group="With --init_from, in place of what the weights suggest", default=None)
    for each in _ALL
    if each.overrides_weights
]
_SCORED = [
    dataclasses.replace(each, group="The data. Default: the run's own")
    for each in _ALL
    if each.in_eval or each.names_scored_set
]
_MOVED = [
    dataclasses.replace(each, group="If what the run reads has moved", help="Where it lies now.")
    for each in _ALL
    if each.name in ("train_file_pattern", "data_dir", "cache_records", "init_from", "teacher", "plugin")
]
_DATA_GROUPS = (RunFlags.HEADING, DataFlags.HEADING)
_SOURCE_GROUPS = tuple(each.group for each in options_of(SourceFlags).values())
_AUDITED = [
    each
    for each in _ALL
    if each.name in ("logdir", "recipe", "train_file_pattern", "train_split", "cache_records")
    or each.group in _SOURCE_GROUPS
    or each.names_scored_set
    or (each.in_eval and each.name != "max_bad_records")
]


@dataclasses.dataclass(frozen=True)
class Command:
    """A command. Its code is the function `run` in commands/NAME.py."""

    summary: str
    settings: Any = None  # A subclass of `CommandSettings`. Without one, `run` gets the `TrainRequest`.
    train_flags: Sequence[Option] = ()  # Flags of `train` that it also takes. They reach it as `settings.request`.
    shown_groups: tuple[str, ...] | None = None  # The groups of `train_flags` that its help lists; None for all.
    needs_tensorflow: bool = True
    operands: str = ""  # The flag whose values may stand by themselves.

    @property
    def own_options(self) -> dict[str, Option]:
        return options_of(self.settings) if self.settings else {}

    @property
    def options(self) -> dict[str, Option]:
        return self.own_options | {each.name: each for each in self.train_flags}


COMMANDS = {
    "train": Command("Train a model, or resume from the newest checkpoint in --logdir (the default).", None, _ALL),
    "build": Command(
        "Turn images into shuffled TFRecord shards and labels.txt.", BuildSettings, needs_tensorflow=False
    ),
    "prepare": Command(
        "Download and prepare the TensorFlow Datasets that the flags or the recipe name.", None, _ALL, _DATA_GROUPS
    ),
    "check": Command(
        "Read all the data, and list its errors, class counts and image sizes.",
        CheckSettings,
        _ALL,
        (*_DATA_GROUPS, *_SOURCE_GROUPS, PreprocessingFlags.HEADING),
    ),
    "audit": Command("Find duplicates, leaks between sets and wrong labels.", AuditSettings, _AUDITED),
    "diagnose": Command(
        "Time reading, decoding, augmenting and the model apart, and say what would help.", DiagnoseSettings, _ALL, ()
    ),
    "eval": Command("Score a run on validation or retrieval data.", EvalSettings, _SCORED + _OVERRIDES),
    "compare": Command(
        "Score runs on the same photos, and say whether they really differ.", CompareSettings, _SCORED, operands="runs"
    ),
    "replay": Command("Take a past step again, and show its photos with their losses.", ReplaySettings, _MOVED),
    "predict": Command("Label image files with a run or with pretrained weights.", PredictSettings, _OVERRIDES),
    "export": Command("Write a SavedModel, a TFLite file or an ONNX file.", ExportSettings, _OVERRIDES),
    "index": Command(
        "Compute and store the descriptors of a photo collection, for `search`.", IndexSettings, _OVERRIDES
    ),
    "search": Command("Find the photos of an index that are most like each query.", SearchSettings),
    "embed": Command("Write the descriptors of photos as a NumPy file.", EmbedSettings, _OVERRIDES),
    "match": Command("Match the local features of two photos.", MatchSettings, _OVERRIDES),
    "score": Command(
        "Score results as Google Landmarks or Revisited Oxford and Paris do.", ScoreSettings, needs_tensorflow=False
    ),
    "recipes": Command("List the recipes.", needs_tensorflow=False),
}


def split_command(arguments: Sequence[str]) -> tuple[str, Sequence[str]]:
    if not arguments or arguments[0].startswith("-"):
        return "train", arguments
    command, available = arguments[0], ", ".join(COMMANDS)
    if command not in COMMANDS:
        raise UsageError(f"Unknown command `{command}`; there are {available}.{suggestion(command, COMMANDS)}")
    return command, arguments[1:]


def parse(command: str, arguments: Sequence[str]) -> Any:
    return _settings(command, _read_arguments(command, with_flag_files(arguments)))


def from_keywords(command: str, keywords: Values) -> Any:
    """Like `parse`, for Python keywords, where None means "not given" and a list stands for commas or for a repeated
    flag.
    """
    return _settings(command, read_keywords(command, keywords))


def read_keywords(command: str, keywords: Values) -> dict[str, Any]:
    options = COMMANDS[command].options
    if unknown := [name for name in keywords if name not in options]:
        raise _unknown_flag(command, unknown[0])
    return {name: _convert(options[name], value) for name, value in keywords.items() if value is not None}


def _settings(command: str, typed: Values) -> Any:
    described = COMMANDS[command]
    own = {name: value for name, value in typed.items() if name in described.own_options}
    shared = {name: value for name, value in typed.items() if name not in own}
    request = TrainRequest(shared, _read_recipe(shared["recipe"]) if shared.get("recipe") else {})
    if command == "train" and not request.flags.logdir:
        raise UsageError("Name a folder for the run with --logdir, or try --recipe=demo. --help lists the flags.")
    if not described.settings:
        return request
    return described.settings.from_flags(own | ({"request": request} if described.train_flags else {}))


def source_to_read(settings: Any) -> SourceFlags | None:
    """The flags of the --source that a command will read. A run that has begun has records of its own."""
    if isinstance(settings, SourceFlags):
        logdir = settings.runs[0] if isinstance(settings, CompareSettings) else getattr(settings, "logdir", "")
        takes_runs_columns = logdir and _is_source_of(logdir, settings.source)
        return settings if settings.source and not takes_runs_columns else None
    request = getattr(settings, "request", settings)
    if not isinstance(request, TrainRequest) or not (given := request.flags).source:
        return None
    return None if given.logdir and os.path.isdir(source_folder(given)) else given


def _is_source_of(logdir: str, source: str) -> bool:
    """A glance at the run's config.json, whose proper reader needs TensorFlow and reports what is wrong with it."""
    try:
        return os.path.samefile(json.loads(Path(logdir, "config.json").read_bytes())["source"], source)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _read_arguments(command: str, arguments: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The flags that the arguments set, and only those. Each comes after its place in a file, if it has one."""
    arguments, options, parsed = list(arguments), COMMANDS[command].options, absl_flags.FlagValues()
    for each in options.values():
        _define(each, parsed)
    for each in LOGGING_FLAGS:
        parsed[each.name] = each
    try:
        stray = parsed(["evenstep", *(argument for _, argument in arguments)])[1:]
    except absl_flags.UnrecognizedFlagError as error:
        raise UsageError(_place_of(error.flagname, arguments) + str(_unknown_flag(command, error.flagname))) from None
    except absl_flags.Error as error:
        raise UsageError(f"{str(error).rstrip('.')}. --help lists the flags.") from None
    if stray and COMMANDS[command].operands:
        parsed[COMMANDS[command].operands].parse(stray)
    elif stray:
        raise UsageError(
            f"Unexpected argument `{stray[0]}`. Put the command first, write flags as --name=value, "
            "and quote patterns so that the shell does not expand them."
        )
    values = {}
    for name in (name for name in options if parsed[name].present):
        try:
            value = parsed[name].value
            values[name] = _convert(options[name], ",".join(value) if name in _GATHERED else value)
        except UsageError as error:
            raise UsageError(f"{_place_of(name, arguments)}{error}") from None
    return values


def _define(each: Option, parsed: absl_flags.FlagValues) -> None:
    """Numbers are defined as text too, since Python's keywords go through the same conversion."""
    define_text = (
        absl_flags.DEFINE_multi_string if each.is_repeatable or each.name in _GATHERED else absl_flags.DEFINE_string
    )
    define = absl_flags.DEFINE_boolean if each.is_boolean else define_text
    define(each.name, None, each.help, flag_values=parsed, module_name=__name__)


def _place_of(name: str, arguments: Sequence[tuple[str, str]]) -> str:
    return next((place for place, text in reversed(arguments) if text.lstrip("-").partition("=")[0] == name), "")


def _read_recipe(name: str) -> dict[str, Any]:
    arguments = list(read_flag_file(path := recipe_path(name)))
    if not (values := _read_arguments("train", arguments)):
        raise UsageError(f"The recipe {path} holds no flags. Write one --name=value a line.")
    if "recipe" in values:
        raise UsageError(f"{_place_of('recipe', arguments)}A recipe cannot name another. Use --flagfile=PATH.")
    return values


def _unknown_flag(command: str, name: str) -> UsageError:
    if others := [f"`{other}`" for other, each in COMMANDS.items() if name in each.options]:
        return UsageError(f"--{name} is a flag of {', '.join(others)}, not of `{command}`.")
    hint = suggestion(name, COMMANDS[command].options, prefix="--")
    return UsageError(f"Unknown flag --{name}.{hint} --helpfull lists the flags.")


def _convert(each: Option, given: Any) -> Any:
    """A flag's checked value, from the text of a command line or from a Python value."""
    is_list = isinstance(given, list | tuple)
    texts = [
        os.fsdecode(item) if isinstance(item, os.PathLike) else str(item) for item in (given if is_list else [given])
    ]
    value: Any = ",".join(texts)
    if each.is_boolean:
        if not isinstance(value := given, bool):
            raise UsageError(f"--{each.name} must be True or False, not {given!r}.")
    elif each.kind in (int, float, float | None):
        value = _number(each, value)
    elif each.kind == Patterns:
        value = tuple(texts) if is_list or each.is_repeatable else split_list(value)
    elif each.is_path:
        value = os.path.expanduser(value)  # Shells leave the ~ in --flag=~/path alone.
    elif each.options_for and isinstance(given, dict):
        value = options_text(given)
    each.check(value)
    return value


def _number(each: Option, text: str) -> float:
    """Whole numbers may be written as 128.0 or 5e5: the DELF trainer declares some widths as floats."""
    try:
        number = float(text)
    except ValueError:
        raise UsageError(f"--{each.name} must be a number, not `{text}`.") from None
    if each.kind is int and not number.is_integer():
        raise UsageError(f"--{each.name} must be a whole number, not {text}.")
    return int(number) if each.kind is int else number
