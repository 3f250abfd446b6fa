"""Tasks by name. To add one, subclass `Task`, and list it here."""

import functools
import inspect
import random
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from ...base.calls import call_checked, parse_options
from ...base.errors import UsageError
from ...base.registry import Registry
from ...settings.options import options_of
from ...settings.train import TrainSettings
from ..backbones.registry import find_backbone
from .classifier import Classifier
from .delf import Delf
from .task import Task

# Each takes a `Backbone`, the `TrainSettings`, and the keywords of --task_options.
TASKS: Registry[type[Task]] = Registry("task", {"delf": Delf, "classify": Classifier})


def task_class(name: str) -> type[Task]:
    return TASKS.find(name)


def flags_of_other_tasks(name: str) -> set[str]:
    """The flags that only other tasks read. Empty if this task's own class declares no `FLAGS`."""
    own = vars(task_class(name)).get("FLAGS")
    others = {task_class(each).FLAGS for each in TASKS} - {own} if own else set()
    return {flag for group in others if group for flag in options_of(group)}


def build_task(settings: TrainSettings, channels: int) -> Any:
    """A task with all its variables, whose initial values follow from the seed."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    tf_keras.utils.set_random_seed(settings.seed)
    try:
        task = _construct(settings)
        task(tf.zeros([1, settings.image_size, settings.image_size, channels]))
    finally:  # Keras seeds these too, but they belong to the rest of the program.
        random.setstate(python_state)
        np.random.set_state(numpy_state)
    return task


def _construct(settings: TrainSettings) -> Any:
    make = functools.partial(TASKS.find(settings.task), find_backbone(settings), settings)
    needed = [each for each in inspect.signature(make).parameters.values() if each.default is each.empty]
    if not settings.task_options and all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in needed):
        return make()  # Unchecked, so that a mistake in a plugin's own code keeps its traceback.
    try:
        return call_checked(make, settings.task, [], parse_options(settings.task_options))
    except ValueError as error:
        raise UsageError(f"--task_options={settings.task_options}: {error}") from None
