"""How a photo is cropped for a classifier: by --pp_eval, after it has been read as `build` would read it."""

import io
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ..base.errors import reason
from ..datasets.building.encoding import is_usable_as_it_is
from ..datasets.images.in_graph.reading import as_record
from ..datasets.images.origins import Origin
from ..datasets.images.reading import UnreadableImage, read_image_bytes
from ..datasets.photos.photo import Photo
from ..datasets.records.contents import RecordImage
from .encoder import BATCH, Encoder
from .model import TrainedModel


class CropView:
    def __init__(self, model: TrainedModel) -> None:
        self._model = model
        self._crop = tf.function(self._cropped, autograph=False).get_concrete_function(tf.TensorSpec([], tf.string))

    def encoder(self, compute: Callable[[tf.Tensor], tf.Tensor], batch_size: int = BATCH) -> Encoder[Photo]:
        """`compute` takes batches of normalised crops."""
        return Encoder(
            self._model.cluster,
            lambda photo: (self.pixels(photo.origin),),
            lambda pixels: compute(self.normalised(pixels)),
            batch_size,
        )

    def pixels(self, origin: Origin) -> np.ndarray:
        """The host's part. A JPEG or a record meets the decoder of training, and all else reaches it without loss."""
        if isinstance(origin, RecordImage) and not self._model.rules.converts_records:
            content = read_image_bytes(origin)
        elif is_usable_as_it_is(picture := self._model.read(origin)):
            content = picture.content
        else:
            picture.rgb.save(bitmap := io.BytesIO(), "BMP")
            content = bitmap.getvalue()
        try:
            with tf.device("CPU:0"):
                return self._crop(tf.constant(content)).numpy()
        except tf.errors.InvalidArgumentError as error:
            raise UnreadableImage(reason(error)) from None

    def normalised(self, pixels: tf.Tensor) -> tf.Tensor:
        """The device's part, for a batch."""
        return self._model.preprocessing.preprocess_on_device(pixels, tf.zeros([tf.shape(pixels)[0], 3], tf.int32))

    def in_graph(self, files: tf.Tensor) -> tf.Tensor:
        """Both parts for an export, from a batch of files' contents."""

        def prepare(content: tf.Tensor) -> tf.Tensor:
            return self.normalised(self._cropped(as_record(content, self._model.white_level))[tf.newaxis])[0]

        return tf.map_fn(prepare, files, fn_output_signature=tf.float32)

    def _cropped(self, content: tf.Tensor) -> tf.Tensor:
        return self._model.preprocessing(content, tf.zeros([3], tf.int32))
