"""A model with its view for search: photos in, global descriptors or local features out."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from ..base.tf_internals import without_fusing_ops
from ..datasets.images.in_graph.reading import read_upright
from ..datasets.photos.finding import raise_unreadable
from ..datasets.photos.photo import Photo
from ..models.descriptors import LOCAL_SCALES, MAX_FEATURES, MAX_SIDE, Extractor
from .encoder import Encoder, Inputs
from .model import TrainedModel
from .search_view import SearchView, shrunk

_SIDE_OVER_TRAINING_SIZE = MAX_SIDE / 321  # As DELF uses its models.
_BATCH_BYTES_ON_A_CPU, _BATCH_BYTES = 2**21, 2**23  # Larger batches are no faster on a CPU.


class LocalFeatures(NamedTuple):
    points: np.ndarray  # x and y, in pixels of the photo.
    descriptors: np.ndarray  # Of unit length.
    spacing: float  # Pixels between neighbouring cells of the feature map, which is the points' precision.


class Describer(Encoder[Photo]):
    def __init__(self, model: TrainedModel, **view: Any) -> None:
        """The keywords replace fields of the model's own `SearchView`."""
        most_bytes = _BATCH_BYTES_ON_A_CPU if model.cluster.device_type == "CPU" else _BATCH_BYTES
        super().__init__(model.cluster, self._pixels, self.descriptors, most_bytes=most_bytes)
        self.model, self.extractor = model, Extractor(model.task, model.backbone, model.normalise)
        view.setdefault("rounds_shapes", model.rules.rounds_shapes)
        self.view = SearchView(model.settings.image_size, **view)

    def embed(self, photos: Sequence[Photo]) -> np.ndarray:
        problems: dict[int, str] = {}
        rows = [row for _, row in self.readable(self.model.levelled(photos), problems)]
        raise_unreadable(photos, problems, "descriptor")
        return np.array(rows, np.float32).reshape(len(photos), self.extractor.width or -1)

    def settle_white_level(self, photos: Sequence[Photo], stored: float = 0.0) -> None:
        """For an index, which keeps the level of the first deep images that it gets."""
        if not self.model.white_level and (level := stored or (self.model.white_level_for(photos) if photos else 0)):
            self.model = dataclasses.replace(self.model, white_level=level)

    def descriptors(self, resized: tf.Tensor, has_loops: bool = True) -> tf.Tensor:
        """For a batch of the view's pixels."""
        has_loops &= self.model.cluster.device_type != "TPU"  # It needs to know the size at each scale.
        return self.extractor.pooled_descriptors(resized, self.view.scales, has_loops)

    def in_graph(self, file: tf.Tensor) -> tf.Tensor:
        """For an export: from a file's content to its descriptor."""
        return self.descriptors(self.view.in_graph(read_upright(file, self.model.white_level)[tf.newaxis]))[0]

    def local_features(self, photo: Photo) -> LocalFeatures:
        """Raises `UnreadableImage`."""
        part, whole_side = self._read(photo)
        side = self.view.max_side or min(MAX_SIDE, self.view.image_size * _SIDE_OVER_TRAINING_SIZE)
        factor = min(1.0, side / whole_side)
        with without_fusing_ops():  # As for any batch of one.
            boxes, descriptors = (each.numpy() for each in self._local(tf.constant(shrunk(part, factor))))
        points = (boxes[:, 1::-1] + boxes[:, :1:-1]) / 2 / factor
        return LocalFeatures(points, descriptors, self.extractor.stride / factor)

    def _pixels(self, photo: Photo) -> Inputs:
        return (self.view.pixels(*self._read(photo)),)

    def _read(self, photo: Photo) -> tuple[Image.Image, int]:
        """The photo or its box, and the longest side of the whole."""
        rgb = self.model.read(photo.origin).rgb
        return (rgb.crop(photo.box) if photo.box else rgb), max(rgb.size)  # type: ignore[arg-type]

    @functools.cached_property
    def _local(self) -> Any:
        def local(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            found = self.extractor.local_features(image, tf.constant(LOCAL_SCALES), MAX_FEATURES, threshold=0.0)
            # Subtracting the photo's mean feature makes its local features easier to tell apart.
            centred = found["features"] - tf.reduce_mean(found["features"], axis=0)
            return found["boxes"], tf.nn.l2_normalize(centred, axis=-1)

        return tf.function(local, autograph=False).get_concrete_function(tf.TensorSpec([None, None, 3], tf.uint8))
