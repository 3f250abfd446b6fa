"""evenstep's entry point: picks the command. TensorFlow loads only once the flags are known to be sound."""

import importlib
import io
import os
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str]) -> int:
    """Runs a command line and returns its exit status."""
    from base.console import say
    from base.faults import Fault, explaining_the_machine
    from base.signals import Stopped, stopping_at_once

    try:
        with stopping_at_once(), explaining_the_machine():
            _dispatch(arguments)
            sys.stdout.flush()
    except Fault as fault:
        say(f"Error: {fault}")
        return fault.exit_status
    except Stopped as stop:
        say(f"Stopped by {stop}.")
        return stop.exit_status
    except BrokenPipeError:  # As in `check | head`.
        return 1
    return 0


def _dispatch(arguments: Sequence[str]) -> None:
    import flags
    from base.runtime import load_tensorflow
    from base.version import VERSION
    from settings.recipes import recipes_text

    command, rest = flags.split_command(arguments)
    if {"-h", "--help", "--helpfull"}.intersection(rest):
        print(flags.help_text(command))
    elif "--version" in rest:
        print(f"evenstep {VERSION}")
    elif command == "recipes":
        flags.check_no_flags(command, rest)
        print(recipes_text())
    else:
        settings = flags.PARSERS[command](rest)
        if command != "score":  # It is plain NumPy.
            load_tensorflow()
        importlib.import_module(f"commands.{command}").run(settings)


def run() -> None:
    # Installed, this folder is the package `evenstep`, but its modules import each other as in a checkout.
    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
    from base.runtime import collect_garbage_seldom

    collect_garbage_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may not fit the terminal's encoding.
    status = main(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # It has been reported, and Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


if __name__ == "__main__":
    run()
