"""--teacher: opens the model that a run learns from, and checks that the two fit."""

import dataclasses
import hashlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..base.console import counted, notice
from ..base.errors import UsageError, UserError, listing
from ..classes.matching import UNKNOWN, is_unnamed, match_classes
from ..inference.model import open_model
from ..models.backbones.registry import all_options
from ..models.tasks.distillation import Distillation
from ..models.tasks.registry import build_task, task_class
from ..models.tasks.task import CLASSES, DESCRIPTORS, unit_descriptors
from ..models.weight_names import named_weights
from ..settings.forms import REQUIRED
from ..settings.inference import NEWEST, ModelChoice
from ..settings.options import Values
from ..settings.train import TrainFlags, TrainSettings

_FOR_OTHER_SETTINGS = "Flags do not reach a --teacher. For other values, fine-tune it with them and name that run"


@dataclasses.dataclass(frozen=True)
class Teacher:
    """Its weights wait in arrays until the run's devices can hold them."""

    origin: str
    settings: TrainSettings
    weights: dict[str, np.ndarray]
    value_range: np.ndarray
    class_names: list[str]  # Empty if it cannot classify.
    descriptor_width: int
    revision: str  # Its commit on the Hugging Face Hub.
    taught: Sequence[int] = ()  # Its number for each class of the student, if it teaches classes.

    @property
    def digest(self) -> str:
        """Of all that shapes its outputs. Options at their defaults are left out, so that a release may add some."""
        settings, defaults = self.settings, all_options(dataclasses.replace(self.settings, backbone_options=""))
        options = sorted((name, value) for name, value in all_options(settings).items() if value != defaults.get(name))
        digest = hashlib.sha256(repr((settings.image_size, options, settings.loss, list(self.taught))).encode())
        digest.update(self.value_range.round(4).tobytes())
        for name, weight in sorted(self.weights.items()):
            digest.update(name.encode() + weight.tobytes())
        return digest.hexdigest()

    def student_settings(self, flags: TrainFlags, typed: Collection[str]) -> Values:
        """A student of descriptors needs a last layer of the teacher's width."""
        if task_class(flags.task).IMITATES != DESCRIPTORS:
            return {}
        needed = {"delg_global_features": True, "delg_embedding_layer_dim": self.descriptor_width}
        if wrong := [name for name, value in needed.items() if name in typed and getattr(flags, name) != value]:
            raise UsageError(f"A student of {self.origin} needs --{wrong[0]}={needed[wrong[0]]}. Leave the flag out.")
        return needed

    def for_student(self, student: TrainFlags, classes: Sequence[str]) -> "Teacher":
        if task_class(student.task).IMITATES != CLASSES:
            return self
        taught = self._numbers_of(classes)
        if self.settings.delg_global_features:
            notice(f"the student learns the classes of {self.origin}. To learn its descriptors, add --task=delf.")
        if student.multi_label and self.settings.loss != "sigmoid":
            notice(
                f"--teacher={self.origin} gives one label an image, so the student will not learn to give several. "
                "Fine-tune the teacher on these labels first."
            )
        return dataclasses.replace(self, taught=taught)

    def _numbers_of(self, classes: Sequence[str]) -> list[int]:
        if not self.class_names:
            raise UserError(
                f"--teacher={self.origin} has no classifier. Fine-tune it on your classes first, or teach its "
                "descriptors with --task=delf."
            )
        numbers = match_classes(classes, self.class_names)
        are_numbers = is_unnamed(classes) and is_unnamed(self.class_names) and len(classes) <= len(self.class_names)
        if are_numbers or (numbers is None and len(classes) == len(self.class_names)):
            notice(
                "the teacher and the data do not both name their classes, so "
                f"{counted(len(classes), 'class is', 'classes are')} matched by number with the teacher's "
                f"{len(self.class_names):,}."
            )
            return list(range(len(classes)))
        numbers = numbers or [UNKNOWN] * len(classes)
        if unknown := [name for name, number in zip(classes, numbers, strict=True) if number == UNKNOWN]:
            raise UserError(
                f"--teacher={self.origin} does not know these classes of the data. Fine-tune it on them first:"
                + listing(unknown, most=5)
            )
        return numbers

    def teaching(self, student: Any, value_range: np.ndarray) -> Distillation:
        """Builds the teacher's variables, so it must be called where the student's were made."""
        task = build_task(self.settings, self.value_range.shape[1])
        for name, variable in named_weights(task).items():
            variable.assign(self.weights[name])
        return Distillation(student, task, self.settings.image_size, (value_range, self.value_range), self.taught)


def open_teacher(flags: TrainFlags, takes_best: bool = True) -> Teacher | None:
    if not flags.teacher:
        return None
    if flags.teacher == REQUIRED:
        raise UsageError(f"--recipe={flags.recipe} needs --teacher: a fine-tuned run, or other weights to learn from.")
    if not task_class(flags.task).IMITATES:
        raise UsageError(f"--task={flags.task} cannot learn from a --teacher. Use --task=classify or --task=delf.")
    try:
        choice = ModelChoice(init_from=flags.teacher, plugin=flags.plugin, checkpoint="" if takes_best else NEWEST)
        model = open_model(choice, remedy=_FOR_OTHER_SETTINGS)
    except UserError as error:
        raise UserError(
            f"--teacher cannot be opened. {error} If it has moved, give its new place as --teacher."
        ) from None
    side, channels = model.settings.image_size, model.preprocessing.channels
    return Teacher(
        flags.teacher,
        model.settings,
        {name: variable.numpy() for name, variable in named_weights(model.task).items()},
        model.preprocessing.value_range,
        model.class_names if model.classifies else [],
        unit_descriptors(model.task, tf.zeros([1, side, side, channels])).shape[-1],
        model.revision,
    )
