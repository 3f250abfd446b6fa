"""evenstep's entry point: picks the command. TensorFlow loads only once the flags are known to be valid."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from absl import app, logging
from absl import flags as absl_flags
from PIL import Image

import evenstep_api  # noqa: F401 (it makes this folder the package `evenstep`, so it must come first)

# isort: split
from evenstep import flags
from evenstep.base.console import say
from evenstep.base.errors import UserError, explaining_system_errors
from evenstep.base.runtime import collect_garbage_seldom, load_tensorflow, reading_users_files
from evenstep.base.signals import Stopped, stopping_at_once
from evenstep.base.version import VERSION
from evenstep.help_text import help_text


def main(arguments: Sequence[str]) -> int:
    """Runs a command line and returns its exit status."""
    Image.MAX_IMAGE_PIXELS = None  # evenstep has a limit of its own, which fits a phone's 200 megapixels.
    try:
        with stopping_at_once(), explaining_system_errors(), reading_users_files():
            _dispatch(arguments)
            sys.stdout.flush()
    except UserError as error:
        logging.debug("Where it was raised:", exc_info=True)
        say(f"Error: {error}")
        return error.exit_status
    except Stopped as stop:
        say(f"Stopped by {stop}.")
        return stop.exit_status
    except BrokenPipeError:  # As in `check | head`.
        return 1
    return 0


def _dispatch(arguments: Sequence[str]) -> None:
    command, rest = flags.split_command(arguments)
    if {"-h", "--help", "--helpfull"}.intersection(rest):
        print(help_text(command, "--helpfull" in rest, lists_commands=len(rest) == len(arguments)))
    elif "--version" in rest:
        print(f"evenstep {VERSION}")
    else:
        settings = flags.parse(command, rest)
        if absl_flags.FLAGS["log_dir"].value:
            os.makedirs(absl_flags.FLAGS["log_dir"].value, exist_ok=True)
            logging.get_absl_handler().use_absl_log_file("evenstep")
        if flags.COMMANDS[command].needs_tensorflow:
            if source := flags.source_to_read(settings):
                importlib.import_module("evenstep.datasets.sources.registry").refuse_bad_table(source)
            load_tensorflow()
        importlib.import_module(f"evenstep.commands.{command}").run(settings)


def run() -> None:
    collect_garbage_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may not fit the terminal's encoding.
    app.run(_main_and_flush, flags_parser=_without_program)


def _without_program(arguments: list[str]) -> list[str]:
    """Each command has flags of its own, so `main` parses them. absl's verbosity would otherwise rise to INFO."""
    absl_flags.FLAGS.mark_as_parsed()
    logging.set_verbosity(logging.WARNING)
    return arguments[1:]


def _main_and_flush(arguments: list[str]) -> int:
    status = main(arguments)
    try:
        sys.stdout.flush()
    except OSError:  # It has been reported, and Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


if __name__ == "__main__":
    run()
