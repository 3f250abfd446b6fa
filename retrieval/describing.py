"""Computes the descriptors of photos for `index`, `search`, `embed` and `match`."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from ..base.parallel import in_threads
from ..base.tf_internals import without_fusing_ops
from ..datasets.images.finding import picture_reader, raise_unreadable
from ..datasets.images.origins import Origin
from ..datasets.images.photo_size import global_factor, resized
from ..datasets.images.reading import ImageInput, UnreadableImage
from ..inference.model import TrainedModel
from ..models.descriptors import GLOBAL_SCALES, LOCAL_SCALES, MAX_FEATURES, MAX_SIDE
from .matching import LocalFeatures

_SIDE_OVER_TRAINING_SIZE = MAX_SIDE / 321  # As DELF uses its models.
_BATCH_PHOTOS, _BATCH_BYTES = 32, 2**21  # On a CPU, larger batches are no faster.
_MOST_WAITING_BYTES = 2**27
_BATCHES_ON_A_GPU = 2  # At once. One for each core might not fit its memory.

Box = tuple[int, ...]  # Left, top, right, bottom.
Photo = ImageInput | Origin
Outcome = np.ndarray | str  # A descriptor, or the reason why a photo has none.
_Batch = dict[int, np.ndarray | str]  # By position: photos of one size, or the reason why one cannot be read.

# On a batch of one, oneDNN's fusion of convolution and BatchNorm can be five times slower than the two apart.
one_photo_at_a_time = without_fusing_ops


@dataclasses.dataclass
class Describer:
    """`describe_all`, `describe_unordered` and `embed` take many photos, and batch those that resize to one size."""

    model: TrainedModel
    scales: Sequence[float] = GLOBAL_SCALES
    max_side: int = 0

    def __post_init__(self) -> None:
        self._extractor = self.model.extractor()
        self._read = picture_reader(self.model.white_level)

    def read_photo(self, image: Photo, box: Box | None = None) -> tuple[Image.Image, int]:
        """The photo or a crop of it, and the longest side of the whole."""
        photo = self._read(image).rgb
        return (photo.crop(box) if box else photo), max(photo.size)  # type: ignore[arg-type]

    def describe_all(self, images: Sequence[Photo], boxes: Sequence[Box] = ()) -> Iterator[Outcome]:
        """For each image its global descriptor, or the reason why it has none."""
        if len(images) == 1:  # Someone waits for it, and threads would only add to that.
            yield from self._describe({0: self._pixels(images[0], *boxes)}).values()
            return
        outcomes, early = self.describe_unordered(images, boxes), dict[int, Outcome]()
        for number in range(len(images)):
            while number not in early:
                early.update([next(outcomes)])
            yield early.pop(number)

    def describe_unordered(self, images: Iterable[Photo], boxes: Sequence[Box] = ()) -> Iterator[tuple[int, Outcome]]:
        """Each image's position and outcome, as soon as its batch is done."""
        _ = self._pooled  # Otherwise each thread would trace it.
        resized_photos = in_threads(
            lambda each: self._pixels(each[1], boxes[each[0]] if boxes else None), enumerate(images)
        )
        threads = _BATCHES_ON_A_GPU if tf.config.get_visible_devices("GPU") else 0
        for outcomes in in_threads(self._describe, _batches(resized_photos), threads):
            yield from outcomes.items()

    def embed(self, images: Sequence[ImageInput]) -> np.ndarray:
        outcomes = list(self.describe_all(images))
        raise_unreadable(images, {n: each for n, each in enumerate(outcomes) if isinstance(each, str)}, "descriptor")
        return np.array(outcomes, np.float32).reshape(len(images), self._pooled.structured_outputs.shape[-1] or -1)

    def local_features(self, photo: Image.Image, whole_side: int = 0) -> LocalFeatures:
        side = self.max_side or min(MAX_SIDE, self.model.settings.image_size * _SIDE_OVER_TRAINING_SIZE)
        factor = min(1.0, side / (whole_side or max(photo.size)))
        with one_photo_at_a_time():
            boxes, descriptors = (each.numpy() for each in self._local(tf.constant(resized(photo, factor))))
        points = (boxes[:, 1::-1] + boxes[:, :1:-1]) / 2 / factor
        return LocalFeatures(points, descriptors, self._extractor.stride / factor)

    def _pixels(self, image: Photo, box: Box | None = None) -> np.ndarray | str:
        """A crop is shrunk as much as the photo that it was cut from."""
        try:
            photo, whole_side = self.read_photo(image, box)
        except UnreadableImage as error:
            return str(error)
        return resized(photo, global_factor(*photo.size, self.model.settings.image_size, self.max_side, whole_side))

    def _describe(self, batch: _Batch) -> dict[int, Outcome]:
        if not (photos := [each for each in batch.values() if not isinstance(each, str)]):
            return batch
        with one_photo_at_a_time() if len(photos) == 1 else contextlib.nullcontext():
            descriptors = self._pooled(tf.constant(np.stack(photos))).numpy()
        return {
            number: each if np.isfinite(each).all() else "the model gives no finite descriptor for it"
            for number, each in zip(batch, descriptors, strict=True)
        }

    @functools.cached_property
    def _pooled(self) -> Any:
        def pooled(photos: tf.Tensor) -> tf.Tensor:
            return self._extractor.pooled_descriptors(photos, tf.constant(self.scales, tf.float32))

        return tf.function(pooled, autograph=False).get_concrete_function(tf.TensorSpec([None] * 3 + [3], tf.uint8))

    @functools.cached_property
    def _local(self) -> Any:
        def local(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            found = self._extractor.local_features(image, tf.constant(LOCAL_SCALES), MAX_FEATURES, threshold=0.0)
            # Subtracting the photo's mean feature makes its local features easier to tell apart.
            centred = found["features"] - tf.reduce_mean(found["features"], axis=0)
            return found["boxes"], tf.nn.l2_normalize(centred, axis=-1)

        return tf.function(local, autograph=False).get_concrete_function(tf.TensorSpec([None, None, 3], tf.uint8))


def _batches(photos: Iterable[np.ndarray | str]) -> Iterator[_Batch]:
    """Padding would change a descriptor, so a photo waits for others of its size, as long as memory allows."""
    waiting: dict[tuple[int, ...], _Batch] = {}
    held = 0
    for number, photo in enumerate(photos):
        if isinstance(photo, str):
            yield {number: photo}
            continue
        (batch := waiting.setdefault(photo.shape, {}))[number] = photo
        held += photo.size
        is_full = len(batch) == _BATCH_PHOTOS or (len(batch) + 1) * photo.size > _BATCH_BYTES
        while is_full or held > _MOST_WAITING_BYTES:
            shape, is_full = photo.shape if is_full else next(iter(waiting)), False
            held -= len(waiting[shape]) * math.prod(shape)
            yield waiting.pop(shape)
    yield from waiting.values()
