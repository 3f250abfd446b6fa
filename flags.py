"""Turns a command line into validated settings. The only module that knows absl flags."""

import dataclasses
import functools
import os
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from base.faults import FlagFault, reason, suggestion
from base.paths import split_list
from base.text import decode_lines
from settings import retrieval
from settings.build import BuildSettings, build_settings
from settings.check import CheckRequest, CheckSettings
from settings.diagnose import DiagnoseRequest, DiagnoseSettings
from settings.options import Option, Patterns, options_of
from settings.predict import PredictSettings
from settings.recipes import read_recipe
from settings.request import TrainRequest
from settings.train import DATASET_SETTINGS, RECORD_SETTINGS, TrainSettings


@dataclasses.dataclass(frozen=True)
class _Command:
    summary: str
    options: dict[str, Option]
    listed: tuple[str, ...] = ()  # The flags that its help shows, if not all.


_TRAIN = options_of(TrainSettings)
# Commands whose flags are simply the fields of a class that can check itself.
_PLAIN: dict[str, tuple[type, str]] = {
    "predict": (PredictSettings, "Label image files with a run or with pretrained weights."),
    "export": (retrieval.ExportSettings, "Write a SavedModel or a TFLite file."),
    "index": (retrieval.IndexSettings, "Describe a collection of photos, to search it."),
    "search": (retrieval.SearchSettings, "Find the photos of an index that are most like each query."),
    "match": (retrieval.MatchSettings, "Match the local features of two photos."),
    "score": (retrieval.ScoreSettings, "Score results as Google Landmarks or Revisited Oxford and Paris do."),
}
_COMMANDS = {
    "train": _Command("Train a model, or go on from the newest checkpoint in --logdir (the default command).", _TRAIN),
    "build": _Command("Turn images into shuffled TFRecord shards and labels.txt.", options_of(BuildSettings)),
    "prepare": _Command(
        "Download and prepare the TensorFlow Datasets that the flags or the recipe name.",
        _TRAIN,
        (*DATASET_SETTINGS, "manual_dir"),
    ),
    "check": _Command(
        "Read all the data, and list its faults, classes and image sizes.",
        _TRAIN | options_of(CheckSettings),
        ("output", *DATASET_SETTINGS, *RECORD_SETTINGS),
    ),
    "diagnose": _Command(
        "Time reading, decoding, augmenting and the model apart, and say what would speed the run up.",
        _TRAIN | options_of(DiagnoseSettings),
        tuple(options_of(DiagnoseSettings)),
    ),
    "eval": _Command(
        "Score a run on validation or retrieval data.",
        options_of(retrieval.EvalSettings) | {name: _TRAIN[name] for name in retrieval.EVAL_DATA_SETTINGS},
    ),
    **{name: _Command(summary, options_of(settings_class)) for name, (settings_class, summary) in _PLAIN.items()},
    "recipes": _Command("List the recipes.", {}),
}


def split_command(arguments: Sequence[str]) -> tuple[str, Sequence[str]]:
    if not arguments or arguments[0].startswith("-"):
        return "train", arguments
    command, available = arguments[0], ", ".join(_COMMANDS)
    if command not in _COMMANDS:
        raise FlagFault(f"Unknown command `{command}`; there are {available}.{suggestion(command, _COMMANDS)}")
    return command, arguments[1:]


def parse_build(arguments: Sequence[str]) -> BuildSettings:
    return build_settings(_parse("build", arguments))


def parse_train(arguments: Sequence[str]) -> TrainRequest:
    request = _request(_parse("train", arguments))
    request.require_logdir()
    return request


def parse_prepare(arguments: Sequence[str]) -> TrainRequest:
    return _request(_parse("prepare", arguments))


def parse_check(arguments: Sequence[str]) -> CheckRequest:
    return CheckRequest(*_parse_beside_train("check", CheckSettings, arguments))


def parse_diagnose(arguments: Sequence[str]) -> DiagnoseRequest:
    return DiagnoseRequest(*_parse_beside_train("diagnose", DiagnoseSettings, arguments))


def _parse_beside_train(command: str, own_class: type, arguments: Sequence[str]) -> tuple[TrainRequest, Any]:
    typed = _parse(command, arguments)
    own = {name: typed.pop(name) for name in options_of(own_class) if name in typed}
    return _request(typed), own_class(**own)


def parse_eval(arguments: Sequence[str]) -> retrieval.EvalRequest:
    typed = _parse("eval", arguments)
    data = {name: typed.pop(name) for name in retrieval.EVAL_DATA_SETTINGS if name in typed}
    request = retrieval.EvalRequest(retrieval.EvalSettings(**typed), data)
    request.own.check()
    return request


def _parse_plain(command: str, arguments: Sequence[str]) -> Any:
    settings = _PLAIN[command][0](**_parse(command, arguments))
    settings.check()
    return settings


# Each gives what `run` takes in the module of that name in `commands`.
PARSERS: dict[str, Callable[[Sequence[str]], Any]] = {
    "train": parse_train,
    "build": parse_build,
    "prepare": parse_prepare,
    "check": parse_check,
    "diagnose": parse_diagnose,
    "eval": parse_eval,
    **{name: functools.partial(_parse_plain, name) for name in _PLAIN},
}


def check_no_flags(command: str, arguments: Sequence[str]) -> None:
    _parse(command, arguments)


def help_text(command: str) -> str:
    lines = ["Usage: evenstep [COMMAND] [--flag=value ...]   (in a checkout: python main.py ...)", "", "Commands:"]
    lines += [f"  {name:<8} {each.summary}" for name, each in _COMMANDS.items()]
    options, listed = _COMMANDS[command].options, _COMMANDS[command].listed
    lines += ["", f"Flags of {command}{' (it accepts all those of train too)' if listed else ''}:"]
    for each in map(options.__getitem__, listed or options):
        name = f"--[no]{each.name}" if _is_boolean(each) else f"--{each.name}"
        choices = f" One of: {', '.join(each.choices)}." if each.choices else ""
        default = f" Default: {each.default}." if each.default else ""
        text = f"{name:<30} {each.help}{choices}{default}"
        lines.append(textwrap.fill(text, 118, initial_indent="  ", subsequent_indent=" " * 33))
    return "\n".join(lines)


def _request(typed: dict[str, Any]) -> TrainRequest:
    recipe = typed.get("recipe")
    return TrainRequest(typed, read_recipe(recipe, lambda flag: _parse("train", [flag])) if recipe else {})


def _parse(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The flags that `arguments` set, and only those."""
    options = _COMMANDS[command].options
    parsed = absl_flags.FlagValues()
    for each in options.values():
        define_text = absl_flags.DEFINE_multi_string if each.is_repeatable else absl_flags.DEFINE_string
        define = absl_flags.DEFINE_boolean if _is_boolean(each) else define_text
        define(each.name, None, each.help, flag_values=parsed, module_name=__name__)
    try:
        stray = parsed(["evenstep", *_with_flag_files(arguments)])[1:]
    except absl_flags.UnrecognizedFlagError as error:
        raise _unknown_flag(command, error.flagname) from None
    except absl_flags.Error as error:
        raise FlagFault(f"{str(error).rstrip('.')}. --help lists the flags.") from None
    if stray:
        raise FlagFault(
            f"Unexpected argument `{stray[0]}`. Put the command first, write flags as --name=value, "
            "and quote patterns so that the shell does not expand them."
        )
    return {name: _convert(each, parsed[name].value) for name, each in options.items() if parsed[name].present}


def _with_flag_files(arguments: Iterable[str], including: tuple[str, ...] = ()) -> Iterator[str]:
    """absl would read --flagfile in the locale's encoding, whatever saved it."""
    for argument in (remaining := iter(arguments)):
        name, equals, path = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = os.path.realpath(os.path.expanduser(path if equals else next(remaining, "")))
        try:
            lines = [] if path in including else decode_lines(Path(path).read_bytes(), path)
        except OSError as error:
            raise FlagFault(f"Cannot read --flagfile={path}: {reason(error)}. Check the path.") from None
        flags = [line for line in lines if line and not line.startswith(("#", "//"))]
        yield from _with_flag_files(flags, (*including, path))


def _unknown_flag(command: str, name: str) -> FlagFault:
    for other, each in _COMMANDS.items():
        if name in each.options:
            return FlagFault(f"--{name} is a flag of `{other}`, not of `{command}`.")
    hint = suggestion(name, _COMMANDS[command].options, prefix="--")
    return FlagFault(f"Unknown flag --{name}.{hint} --help lists the flags.")


def _is_boolean(each: Option) -> bool:
    return each.kind in (bool, bool | None)


def _convert(each: Option, value: Any) -> Any:
    if each.kind in (int, float):
        value = _number(each, value)
    elif each.is_repeatable:
        value = tuple(value)
    elif each.kind == Patterns:
        value = split_list(value)
    elif each.is_path:
        value = os.path.expanduser(value)  # Shells leave the ~ in --flag=~/path alone.
    each.check(value)
    return value


def _number(each: Option, text: str) -> float:
    """Whole numbers may be written as 128.0 or 5e5: the DELF trainer declares some widths as floats."""
    try:
        number = float(text)
    except ValueError:
        raise FlagFault(f"--{each.name} must be a number, not `{text}`.") from None
    if each.kind is int and not number.is_integer():
        raise FlagFault(f"--{each.name} must be a whole number, not {text}.")
    return each.kind(number)
