"""Errors that the user can fix. `main` prints their message, never a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Sequence

_FILE_SYSTEM_ERRORS = ("AbortedError", "PermissionDeniedError", "UnauthenticatedError", "UnavailableError")


class UserError(Exception):
    """Says what is wrong, where, and how to fix it."""

    exit_status = 1


class UsageError(UserError):
    exit_status = 2


class Diverged(UserError):
    exit_status = 3


def listing(items: Sequence[str], most: int = 20, total: int = 0) -> str:
    """Indented lines to end a message with, cut short if there are many. `total` counts those left out already."""
    lines = list(items[:most])
    if left_out := max(total, len(items)) - len(lines):
        lines.append(f"and {left_out:,} more")
    return "".join("\n  " + line.replace("\n", "\n  ") for line in lines)


def raise_together(problems: Sequence[str], heading: str) -> None:
    """Raises one error that lists all the problems, if there are any, so that the user sees them in one run."""
    distinct = list(dict.fromkeys(problems))
    if distinct:
        raise UserError(distinct[0] if len(distinct) == 1 else f"{heading}:{listing(distinct)}")


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence naming the known word nearest to a mistyped one, or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{nearest[0]}?" if nearest else ""


def reason(error: BaseException) -> str:
    """The gist of an error from the system or TensorFlow, without graph nodes and stack frames."""
    text = getattr(error, "strerror", None) or getattr(error, "message", None) or str(error)
    lines = [line.strip() for line in text.splitlines()]
    noise = ("Graph execution error", "Detected at", "File ", "[[", "<stack", "Additional GRPC", ":", "(0)", "(1)")
    gist = next((line for line in lines if line and not line.startswith(noise)), type(error).__name__)
    if gist.startswith("{{function_node"):
        gist = gist.partition("}} ")[2]
    return gist.partition(" [Op:")[0][:300].rstrip(". ")


@contextlib.contextmanager
def explaining_system_errors() -> Iterator[None]:
    """Turns a lack of memory, a full disk or an outage into a UserError. Inner handlers give more specific advice."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        place = error.filename or "a file or the standard output"
        raise UserError(f"Cannot read or write {place}: {reason(error)}. Check the space and your access.") from None
    except Exception as error:
        # By name, since TensorFlow may not be loaded.
        if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
            raise UserError(
                f"Out of memory or space: {reason(error)}. Use a smaller model, --image_size, --num_classes or batch."
            ) from None
        if type(error).__name__ in _FILE_SYSTEM_ERRORS:
            raise UserError(
                f"A file system failed: {reason(error)}. Check the paths and your access to them."
            ) from None
        raise
