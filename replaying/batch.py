"""The batch of one step, as the model saw it, and the table and the picture of it."""

import os
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ..base.files import outputs
from ..base.files.tables import csv_bytes
from ..classes.targets import Targets
from ..datasets.images.contact_sheet import write_contact_sheet
from ..datasets.photos.photo import Photo
from ..datasets.pipeline.feeds import TrainingFeed
from ..datasets.records.contents import photos_in
from ..planning.planned_run import Plan

TABLE, PICTURE = "batch.csv", "batch.png"
_MOST_SHOWN = 256


def photos_at(plan: Plan, step: int) -> list[Photo]:
    if plan.train and isinstance(feed := plan.training_feed(), TrainingFeed):
        return photos_in(plan.train, feed.numbers_at(step - 1))
    return [Photo(f"fake:{slot}", None, "") for slot in range(plan.settings.batch_size)]


class StepBatch:
    def __init__(self, plan: Plan, step: int) -> None:
        self._feed, self._size = plan.training_feed(), plan.settings.micro_batch_size
        self._batch = next(iter(self._feed.batches(step - 1, tf.distribute.InputContext())))
        self.ids, self.labels = zip(*((each.name, each.label) for each in photos_at(plan, step)), strict=True)

    def micro_batches(self) -> Iterator[tuple[int, tf.Tensor, Targets, tf.Tensor]]:
        """Each one's first slot, its images and targets after all augmentation and mixing, and its seed."""
        for first in range(0, len(self.ids), self._size):
            part = {key: rows[first : first + self._size] for key, rows in self._batch.items()}
            yield first, *self._feed.preprocess_on_device(part), part["seeds"][0]

    def write(self, folder: str, losses: np.ndarray, is_masked: np.ndarray) -> None:
        """The worst first: those whose loss is not finite, and then the others by their loss."""
        order = np.lexsort((-np.nan_to_num(losses, nan=np.inf), is_masked)).tolist()
        rows = [(self.ids[n], self.labels[n], "" if is_masked[n] else float(losses[n])) for n in order]
        outputs.write(os.path.join(folder, TABLE), csv_bytes([("id", "label", "loss"), *rows]), "output")
        (black, white), shown = self._feed.value_range, dict.fromkeys(order[:_MOST_SHOWN], np.zeros(0))
        for first, images, _, _ in self.micro_batches():
            pixels = np.nan_to_num((images.numpy() - black) / (white - black))
            shown |= {slot: each.copy() for slot, each in enumerate(pixels, first) if slot in shown}
        notes = ["bad record" if is_masked[n] else f"Loss {losses[n]:.3g}: {self.labels[n]}" for n in shown]
        captions = [f"{note}\n{os.path.basename(self.ids[n])}" for note, n in zip(notes, shown, strict=True)]
        write_contact_sheet(os.path.join(folder, PICTURE), [*shown.values()], captions)
