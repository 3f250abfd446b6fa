"""Knowledge distillation: a student learns what a frozen teacher makes of the very same augmented images."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...classes.targets import Targets
from .task import CLASSES, unit_descriptors

_LUMINANCE = (0.299, 0.587, 0.114)


@dataclasses.dataclass(frozen=True)
class Distillation:
    """Stands in for the student in the training step. It is no layer, so that no checkpoint reaches the teacher."""

    student: Any
    teacher: Any
    side: int  # Of the teacher's images.
    ranges: tuple[np.ndarray, np.ndarray]  # The student's and the teacher's black and white, by channel.
    classes: Sequence[int]  # The teacher's number for each class of the student.

    def training_values(
        self, images: tf.Tensor, targets: Targets, seed: tf.Tensor, reported: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        seen = self.teachers_view(images)
        if self.student.IMITATES == CLASSES:
            taught = tf.gather(self.teacher.probabilities(seen), self.classes, axis=1)
        else:
            taught = unit_descriptors(self.teacher, seen)
        return self.student.imitation_values(
            images, targets, seed, reported, tf.stop_gradient(tf.cast(taught, tf.float32))
        )

    def teachers_view(self, images: tf.Tensor) -> tf.Tensor:
        (black, white), (own_black, own_white) = self.ranges
        shades = (images - black) / (white - black)
        if len(black) > len(own_black):
            shades = tf.reduce_sum(shades * _LUMINANCE, axis=-1, keepdims=True)
        if images.shape[1] != self.side:
            shades = tf.image.resize(shades, (self.side, self.side))
        return shades * (own_white - own_black) + own_black
