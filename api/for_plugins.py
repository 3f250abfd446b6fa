"""What plugins are written with. `evenstep_api` offers these names, once TensorFlow is loaded."""

# ruff: noqa: F401

from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..base.randomness import uniform
from ..classes.targets import Targets
from ..datasets.ops.op import Chance, Op, per_image
from ..datasets.ops.registry import OPS
from ..models.backbones.backbone import LOCAL_FEATURES, Backbone, dropout
from ..models.backbones.registry import BACKBONES
from ..models.tasks.classifier import Classifier
from ..models.tasks.losses import cross_entropy, hits
from ..models.tasks.registry import TASKS
from ..models.tasks.task import Descriptors, Task

_Registered = TypeVar("_Registered", bound=Callable[..., object])


def register_op(make: _Registered) -> _Registered:
    """Makes a function that returns an `Op` usable in preprocessing strings, under its own name."""
    OPS.register(make.__name__, cast(Any, make))
    return make


def register_backbone(make: _Registered) -> _Registered:
    """Makes a function that returns a `Backbone` a value of --backbone. --backbone_options fills its arguments."""
    BACKBONES.register(make.__name__, cast(Any, make))
    return make


def register_task(name: str) -> Callable[[_Registered], _Registered]:
    """Makes a subclass of `Task`, made from a `Backbone`, the `TrainSettings` and --task_options, a value of --task."""

    def register(task: _Registered) -> _Registered:
        if not (isinstance(task, type) and issubclass(task, Task)):
            raise ValueError(f"the task `{name}` must be a subclass of evenstep_api.Task or evenstep_api.Classifier")
        TASKS.register(name, task)
        return task

    return register
