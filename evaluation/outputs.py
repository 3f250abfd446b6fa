"""Runs the encoder over the photos that are scored."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ..base.console import counted
from ..base.errors import UserError, listing
from ..base.files import storage
from ..classes.targets import Targets
from ..datasets.photos.photo import Photo
from ..datasets.records.contents import RecordImage
from ..inference.crop_view import CropView
from ..inference.describer import Describer
from ..inference.encoder import BATCH, WINDOW, Encoder
from ..inference.model import TrainedModel
from ..models.tasks.task import unit_descriptors
from ..scoring.classes import ANSWERS, Rows
from ..scoring.retrieval import Described
from ..trainer.protocols import ShouldContinue
from ..trainer.validation import values_by_example


@dataclasses.dataclass
class Tolerance:
    """How many photos may turn out to be unreadable."""

    most: int
    remedy: str = "Restore them, or mask them with --max_bad_records; `check` lists them"
    problems: dict[str, str] = dataclasses.field(default_factory=dict)

    def admit(self, photos: Sequence[Photo], problems: Mapping[int, str]) -> None:
        self.problems |= {str(photos[number].origin): problem for number, problem in problems.items()}
        if len(self.problems) > self.most or len(problems) == len(photos):
            lines = [f"{place}: {problem}" for place, problem in self.problems.items()]
            raise UserError(f"{counted(len(lines), 'photo')} cannot be scored. {self.remedy}:{listing(lines)}")


def classified(
    model: TrainedModel, photos: Sequence[Photo], labels: np.ndarray, batch_size: int, tolerance: Tolerance
) -> tuple[list[Photo], Rows]:
    """The readable photos and their values. One of a class that the model lacks is wrong, and has the mean loss."""
    view, count = CropView(model), len(model.class_names)
    targets_of = Targets.all_of if model.settings.multi_label else Targets.of

    def compute(pixels: tf.Tensor, numbers: tf.Tensor) -> dict[str, tf.Tensor]:
        return values_by_example(model.task, view.normalised(pixels), targets_of(tf.minimum(numbers, count - 1)))

    encoder = Encoder[int](model.cluster, lambda n: (view.pixels(photos[n].origin), labels[n]), compute, batch_size)
    problems: dict[int, str] = {}
    values = dict(encoder.readable(range(len(photos)), problems, "Scoring", _readers(photos)))
    tolerance.admit(photos, problems)
    kept = list(values)
    rows = {tag: np.array([each[tag] for each in values.values()]) for tag in values[kept[0]]}
    is_lacking = labels[kept].reshape(len(kept), -1).max(axis=1) >= count
    for tag in rows.keys() - set(ANSWERS):
        rows[tag][is_lacking] = rows[tag][~is_lacking].mean() if tag == "loss" and not is_lacking.all() else 0
    return [photos[number] for number in kept], rows | {"labels": labels[kept]}


class Describing:
    """Describes queries and their gallery, each photo once. The processes of a run share the work, and the results."""

    def __init__(self, encoder: Encoder[Photo], model: TrainedModel, *sets: Sequence[Photo]) -> None:
        self._encoder, self._cluster, self._sets = encoder, model.cluster, sets
        self._photos = list({id(each): each for each in itertools.chain(*reversed(sets))}.values())
        self._place, self._processes = self._cluster.place_among_processes()
        self._turn = WINDOW if self._processes > 1 else BATCH  # Whole windows keep the batches as they are on one.
        self.steps = -(-len(self._photos) // (self._turn * self._processes))

    def run(self, should_continue: ShouldContinue, tolerance: Tolerance) -> list[Described] | None:
        """None if `should_continue` says to stop."""
        numbers = [n for n in range(len(self._photos)) if n // self._turn % self._processes == self._place]
        outcomes = self._encoder.encode([self._photos[n] for n in numbers], _readers(self._photos))
        rows, reasons, own = [], dict[int, str](), zip(numbers, outcomes, strict=True)
        with contextlib.closing(outcomes):  # type: ignore[type-var]
            for _ in range(self.steps):
                if not should_continue():
                    return None
                turn = dict(itertools.islice(own, self._turn))
                reasons |= {number: each for number, each in turn.items() if isinstance(each, str)}
                rows += self._of_all_processes([*turn.values()])
        lost = {n: reasons.get(n, "another worker says why") for n in range(len(self._photos)) if rows[n] is None}
        tolerance.admit(self._photos, lost)
        by_id = {id(photo): row for photo, row in zip(self._photos, rows, strict=False) if row is not None}
        readable = ([each for each in photos if id(each) in by_id] for photos in self._sets)
        return [Described(photos, np.array([by_id[id(each)] for each in photos])) for photos in readable]

    def _of_all_processes(self, own: list[np.ndarray | str]) -> list[np.ndarray | None]:
        width = self._cluster.exchange([max((len(each) for each in own if not isinstance(each, str)), default=1)]).max()
        block = np.full((self._turn, width), np.nan, np.float32)
        for row, each in zip(block, own, strict=False):
            row[:] = np.nan if isinstance(each, str) else each
        blocks = self._cluster.exchange(block.view(np.int32).ravel()).astype(np.int32).view(np.float32)
        return [None if np.isnan(row[0]) else row for row in blocks.reshape(-1, width)]


def describer_of(model: TrainedModel) -> Encoder[Photo]:
    """That of `index`. A backbone of one size, which `index` refuses, sees its classifier's crop."""
    if model.backbone.has_one_size:
        return CropView(model).encoder(lambda images: unit_descriptors(model.task, images))
    return Describer(model)


def _readers(photos: Sequence[Photo]) -> int:
    """Reading from a bucket mostly waits."""
    origins = (photos[0].origin, photos[-1].origin)
    is_remote = any(isinstance(each, RecordImage) and not all(each.records.reads_locally) for each in origins)
    return storage.LOOKUP_THREADS if is_remote else 0
