"""Says so when a run does no better than a model that ignores the images."""

import dataclasses
import math
import statistics
from collections.abc import Mapping

import numpy as np

from ..base.console import say
from ..settings.train import TrainSettings
from .validation import AVERAGED, PREFIX

_FEWEST_STEPS = 20  # A shorter run is a trial of the flags.
_EARLIEST_WARNING, _LATEST_WARNING = 300, 10_000  # Before that, BatchNorm's statistics may still lag.
_FEWEST_TRAINING_EXAMPLES = 64
_TRAINING_TAGS = "train_accuracy/"


@dataclasses.dataclass(frozen=True)
class Chance:
    """The score of a model that ignores the images, and how it gets that."""

    score: float
    method: str

    @classmethod
    def of_top1(cls, labels: np.ndarray, class_names: list[str], balance: float = 0.0) -> "Chance":
        """`labels` has a row for each record, padded with negative numbers."""
        counts = np.bincount(labels[labels >= 0], minlength=1)
        drawn = np.where(counts > 0, counts ** (1.0 - balance), 0)
        answers = max(1, (labels >= 0).any(axis=1).sum())
        score = drawn.max() / max(1, drawn.sum()) * counts.sum() / answers
        return cls(float(score), f"always answering '{class_names[counts.argmax()]}'")

    @classmethod
    def of_map(cls, labels: np.ndarray) -> "Chance":
        present = labels[labels >= 0]
        return cls(len(present) / max(1, len(np.unique(present))) / len(labels), "a random ranking")

    def is_beaten_by(self, score: float, examples: float) -> bool:
        """By two standard errors. On a tiny set, a quarter of the way to a perfect score will do."""
        noise = 2 * math.sqrt(self.score * (1 - self.score) / examples)
        return self.score == 1 or score > self.score + min(noise, (1 - self.score) / 4)


class ChanceWatch:
    """Warns once on the way, while stopping still saves time, and at the end.

    It judges the score `validation_name`, such as top1, or without that the accuracy on the training batches.
    """

    def __init__(
        self, settings: TrainSettings, training: Chance | None, validation: Chance | None, validation_name: str
    ) -> None:
        self._settings = settings
        self._training, self._validation, self._name = training, validation, validation_name
        self._accuracies: dict[int, float] = {}
        quarter = min(settings.max_iters // 4, _LATEST_WARNING)
        self._warns_from: float = max(_EARLIEST_WARNING, settings.warmup_steps, quarter)

    def add(self, step: int, row: Mapping[str, float], is_last: bool) -> None:
        if accuracies := [value for tag, value in row.items() if tag.startswith(_TRAINING_TAGS)]:
            self._accuracies[step] = max(accuracies)
        if step >= (_FEWEST_STEPS if is_last else self._warns_from) and (finding := self._finding(step, row)):
            self._warns_from = math.inf
            say(f"Warning: after {step:,} steps the run is at chance: {finding}")

    def _finding(self, step: int, row: Mapping[str, float]) -> str | None:
        if self._validation is None:
            if self._training is None or (recent := self._recent_training(step)) is None:
                return None
            if self._training.is_beaten_by(*recent):
                return None
            return f"{_compared('training accuracy', recent[0], self._training)} {self._advice(step)}"
        if (tag := PREFIX + self._name) not in row:
            return None
        score = max(row[tag], row.get(f"{PREFIX}{AVERAGED}/{self._name}", 0))
        if self._validation.is_beaten_by(score, row[f"{tag.rpartition('/')[0]}/examples"]):
            return None
        return f"{_compared(tag, score, self._validation)} {self._advice(step)}"

    def _recent_training(self, step: int) -> tuple[float, int] | None:
        """The accuracy over the reported batches of the later half of the steps, and their examples."""
        recent = [accuracy for at, accuracy in self._accuracies.items() if at > step / 2]
        examples = len(recent) * self._settings.batch_size
        return (statistics.fmean(recent), examples) if examples >= _FEWEST_TRAINING_EXAMPLES else None

    def _advice(self, step: int) -> str:
        if self._training and (recent := self._recent_training(step)) and self._training.is_beaten_by(*recent):
            return (
                f"Training accuracy is {recent[0]:.1%}, so what is learnt does not carry over. Check that both sets "
                "are labelled alike and that --pp_eval suits --pp_train. In a short run, BatchNorm may only be lagging."
            )
        return (
            "Look at the examples and their labels with `check --output=samples.jpg`. If they are right, try an "
            "--initial_lr ten times lower or higher, a longer run, or pretrained weights."
        )


def _compared(title: str, score: float, chance: Chance) -> str:
    return f"{title} is {score:.1%}, and {chance.method} gives {chance.score:.1%}."
