"""evenstep from Python. This is its only public module; docs/python.md has examples.

Keywords are the flags of the command line. TensorFlow loads with the first call that needs it.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any


def _find_package() -> None:
    """Makes the code beside this package importable as `evenstep`, whatever a checkout's folder is called."""
    here = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = importlib.machinery.ModuleSpec("evenstep", None, is_package=True)
    is_checkout = os.path.isfile(os.path.join(here, "api", "functions.py"))
    spec.submodule_search_locations = [here if is_checkout else os.path.join(here, "evenstep")]
    sys.modules.setdefault("evenstep", importlib.util.module_from_spec(spec))


_find_package()

from evenstep.api.functions import Index, Model, load, open_index  # noqa: E402
from evenstep.base.errors import Diverged, UserError  # noqa: E402
from evenstep.settings.train import TrainSettings  # noqa: E402

if TYPE_CHECKING:
    from evenstep.api.for_plugins import *  # noqa: F403

    from .commands import audit, build, compare, evaluate, export, index, replay, train
else:
    from evenstep.api.functions import audit, build, compare, evaluate, export, index, replay, train

_FOR_PLUGINS = [
    *("LOCAL_FEATURES", "Backbone", "Chance", "Classifier", "Descriptors", "Op", "Targets", "Task"),
    *("cross_entropy", "dropout", "hits", "per_image", "register_backbone", "register_op", "register_task", "uniform"),
]
__all__ = [
    "Diverged",
    "Index",
    "Model",
    "TrainSettings",
    "UserError",
    "audit",
    "build",
    "compare",
    "evaluate",
    "export",
    "index",
    "load",
    "open_index",
    "replay",
    "train",
]
__all__ += _FOR_PLUGINS


def __getattr__(name: str) -> Any:
    if name not in _FOR_PLUGINS:
        raise AttributeError(f"module 'evenstep_api' has no attribute '{name}'")
    from evenstep.api.functions import session

    with session():
        return getattr(importlib.import_module("evenstep.api.for_plugins"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
