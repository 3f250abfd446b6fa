"""One descriptor for each image of a large set, from a single pass in batches, and its most similar others."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..base.console import progress_bar
from ..base.errors import UserError
from ..inference.encoder import Encoder
from ..inference.model import TrainedModel, open_model
from ..models.tasks.task import unit_descriptors
from ..retrieval.neighbours import nearest
from ..settings.inference import ModelChoice
from ..settings.layers import TrainRequest

DEFAULT_WEIGHTS, _DEFAULT_SIDE = "hf:timm/resnet18.a1_in1k", 160


class Embedder:
    def __init__(self, model: TrainedModel) -> None:
        self.origin, self._side = model.origin, model.settings.image_size
        self._encoder = Encoder[np.ndarray](
            model.cluster, lambda pixels: (pixels,), lambda batch: unit_descriptors(model.task, model.normalise(batch))
        )

    def prepare(self, photo: Image.Image) -> np.ndarray:
        """The whole photo, squeezed rather than cropped, so that copies of any shape show the same things."""
        return np.asarray(photo.resize((self._side, self._side), Image.Resampling.BICUBIC, reducing_gap=3))

    def embed(self, prepared: Iterable[np.ndarray], count: int) -> np.ndarray:
        """Up to `count` rows of unit length, around their mean, which all photos share and so tells none apart."""
        rows, done = np.zeros((0, 0), np.float32), 0
        with progress_bar("Describing images", count, unit=" images") as bar:
            for descriptor in self._encoder.encode(prepared):
                if isinstance(descriptor, str):
                    raise UserError(f"{self.origin} gives descriptors that are not finite. Choose other weights.")
                rows = rows if done else np.empty((count, len(descriptor)), np.float32)
                rows[done], done = descriptor, done + 1
                bar.update()
        if not done:
            return rows
        rows = rows[:done]
        rows -= rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, np.newaxis] + 1e-12
        return rows


def open_embedder(init_from: str = "", image_size: int = 0, plugin: tuple[str, ...] = (), devices: int = 1) -> Embedder:
    size = image_size or (0 if init_from else _DEFAULT_SIDE)
    request = TrainRequest({"image_size": size} if size else {})
    choice = ModelChoice(init_from=init_from or DEFAULT_WEIGHTS, plugin=plugin, request=request)
    return Embedder(open_model(choice, devices))


class Neighbours(NamedTuple):
    numbers: np.ndarray  # [images, k], the most similar first.
    similarities: np.ndarray


def neighbours_within(descriptors: np.ndarray, k: int) -> Neighbours:
    """Its memory grows with the number of images, and its time with their square."""
    numbers, similarities = nearest(descriptors, [descriptors], k + 1)
    is_other = numbers != np.arange(len(numbers))[:, np.newaxis]
    is_other[is_other.all(axis=1), -1] = False  # Among many equal images, one may not find itself.
    shape = (len(numbers), numbers.shape[1] - 1)
    return Neighbours(numbers[is_other].reshape(shape), similarities[is_other].reshape(shape))
