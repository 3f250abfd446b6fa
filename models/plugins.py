"""Runs the Python files that --plugin names, which register what they add through `evenstep_api`."""

import dataclasses
import importlib.machinery
import importlib.util
import os
import shlex
import sys
import traceback
from collections.abc import Collection, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path

from ..base.console import notice
from ..base.errors import UserError
from ..base.files import storage


def refuse_untrusted(recorded: Collection[str], folder: str, config_path: str) -> None:
    """Checks the plugins that only a stored config.json names. `folder` is the logdir or index that holds it."""
    for path in recorded:
        if why := _why_untrusted(path, folder, config_path):
            raise UserError(
                f"{config_path} names the plugin {path}, which is not run, since {why}. Read it, and if you trust it "
                f"add {shlex.quote(f'--plugin={path}')}. --plugin=none does without it."
            )


def _why_untrusted(path: str, folder: str, config_path: str) -> str:
    """Why a plugin is not trusted, or "".

    evenstep records plain absolute paths; any other form could point into the folder, wherever that was unpacked.
    """
    if not os.path.isabs(path) or path != os.path.normpath(path) or Path(path).parts[1:2] in (("proc",), ("dev",)):
        return "its path depends on where the command runs"
    if any(
        os.path.realpath(folder) in map(os.path.realpath, each.parents) for each in (Path(path), Path(path).resolve())
    ):
        return f"it lies in {folder} and may have come with it"
    local_files = [each for each in (path, config_path) if storage.is_local(each) and os.path.exists(each)]
    owners = {os.stat(each).st_uid for each in local_files}
    return "it or that file belongs to another user" if owners - {os.geteuid(), 0} else ""


def load_plugins(paths: Sequence[str]) -> None:
    for number, path in enumerate(paths):
        if not os.path.isfile(path):
            raise UserError(f"The plugin {path} does not exist. Say where it is now with --plugin.")
        notice(f"running the plugin {path}")
        try:
            _run(path, f"evenstep_plugin_{number}")
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
            where = f", line {lines[-1]}," if lines else ""
            raise UserError(f"The plugin {path}{where} failed: {error} ({type(error).__name__})") from None


@dataclasses.dataclass(frozen=True)
class _NeighbourFinder:
    """Lets a plugin import the modules beside it. It is the last finder, so they shadow no other module."""

    folder: str

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return importlib.machinery.PathFinder.find_spec(name, [self.folder]) if path is None else None


def _run(path: str, name: str) -> None:
    if (finder := _NeighbourFinder(os.path.dirname(path))) not in sys.meta_path:
        sys.meta_path.append(finder)
    loader = importlib.machinery.SourceFileLoader(name, path)
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
