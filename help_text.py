"""--help, which fits a screen or two, and --helpfull."""

import textwrap

from .flags import COMMANDS, LOGGING_FLAGS
from .settings.options import Option

_MOST_LINES = 80
# What --help shows of a command that has too many flags for that.
_COMMON = (
    *("logdir", "recipe", "source", "train_file_pattern", "validation_file_pattern", "dataset", "image_size", "task"),
    *("backbone", "init_from", "freeze", "batch_size", "optimizer", "initial_lr", "max_iters", "epochs", "patience"),
    *("num_devices", "micro_batch_size", "precision", "deterministic", "checkpoint", "exclude", "label_column"),
)


def help_text(command: str, is_full: bool = False, lists_commands: bool = False) -> str:
    described = COMMANDS[command]
    operands = f" {described.operands.upper()}..." if described.operands else ""
    lines = [f"Usage: evenstep {'[COMMAND]' if lists_commands else command}{operands} [--flag=value ...]"]
    lines += ["In a checkout, write `python main.py` for `evenstep`.", ""]
    if lists_commands:
        lines += ["Commands, each with a --help of its own:"]
        lines += [*(f"  {name:<9}{each.summary}" for name, each in COMMANDS.items()), "", "The flags of train follow."]
    else:
        lines += [described.summary + " It takes every flag of train too." * (described.shown_groups is not None)]
    shared = (each for each in described.train_flags if each.group in (described.shown_groups or ()))
    shown = [*described.own_options.values(), *(described.train_flags if described.shown_groups is None else shared)]
    if is_full:
        return "\n".join([*lines, *_entries(shown), *_of_absl()])
    if len(lines) + len(_entries(shown)) + 2 > _MOST_LINES:
        own = described.settings and vars(described.settings).get("HEADING", "Flags")
        shown = [each for each in shown if each.name in _COMMON or each.group == own]
    return "\n".join([*lines, *_entries(shown), "", "--helpfull lists every flag."])


def _entries(shown: list[Option]) -> list[str]:
    lines = []
    for group in dict.fromkeys(each.group for each in shown):
        lines += ["", f"{group}:"]
        for each in (each for each in shown if each.group == group):
            lines += _entry(f"[no]{each.name}" if each.is_boolean else each.name, each.described)
    return lines


def _of_absl() -> list[str]:
    texts = {
        "flagfile": "A file of further flags, one a line.",
        "undefok": "Flags to pass over if this command does not know them, separated by commas.",
        **{each.name: each.help for each in LOGGING_FLAGS},
    }
    heading = "Those of absl. --verbosity=0 shows the logs of TensorFlow and of plugins, and 1 tracebacks too:"
    return ["", heading, *(line for name, text in texts.items() for line in _entry(name, text))]


def _entry(name: str, text: str) -> list[str]:
    return textwrap.wrap(f"--{name:<28} {text}", 118, initial_indent="  ", subsequent_indent=" " * 33)
