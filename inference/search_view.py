"""How a photo is resized for search. `index`, `search`, `embed`, every score of retrieval and the exports do it so."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from ..datasets.images.in_graph.resizing import REDUCING_GAP, resized_like_pillow
from ..models.descriptors import GLOBAL_SCALES

_MOST_ASPECT = 4
_ASPECT_STEPS = 6  # In sixths, which leaves 1:1, 4:3 and 3:2 as they are.


@dataclasses.dataclass(frozen=True)
class SearchView:
    """The whole photo, upright, with `image_size` for its shorter side, or less in a panorama.

    An index stores these fields. A change to what they mean needs a new field, and a new version of the index.
    """

    image_size: int
    scales: tuple[float, ...] = GLOBAL_SCALES  # The descriptor is pooled over these multiples of that size.
    max_side: int = 0  # If given, a photo only shrinks to this, and a crop as much as the photo it was cut from.
    # Padding would change a descriptor, so only photos of one shape share a batch. Rounding leaves few shapes.
    rounds_shapes: bool = True

    def sides(self, sides: Any, whole_side: int = 0, math: Any = np) -> Any:
        """The two sides at scale 1, from float64. `math` is NumPy, or TensorFlow for an export's graph."""
        shortest, longest = math.minimum(sides[0], sides[1]), math.maximum(sides[0], sides[1])
        if self.max_side:
            return _scaled(sides, math.minimum(self.max_side / (whole_side or longest), 1.0), math)
        if self.rounds_shapes:
            sides, shortest = math.round(_ASPECT_STEPS * sides / shortest), _ASPECT_STEPS
            longest = math.maximum(sides[0], sides[1])
        return _scaled(sides, self.image_size / math.maximum(longest / _MOST_ASPECT, shortest), math)

    def pixels(self, photo: Image.Image, whole_side: int = 0) -> np.ndarray:
        return _resized(photo, self.sides(np.array(photo.size, float), whole_side))

    def in_graph(self, photos: tf.Tensor) -> tf.Tensor:
        """The same for a batch of uint8 RGB photos of one size."""
        return resized_like_pillow(photos, self.sides(tf.cast(tf.shape(photos)[1:3], tf.float64), math=tf))


def shrunk(photo: Image.Image, factor: float) -> np.ndarray:
    """For local features, which need the true shape."""
    return _resized(photo, _scaled(np.array(photo.size), factor, np))


def _scaled(sides: Any, factor: Any, math: Any) -> Any:
    return math.maximum(math.round(sides * factor), 1.0)


def _resized(photo: Image.Image, size: np.ndarray) -> np.ndarray:
    return np.asarray(photo.resize((int(size[0]), int(size[1])), Image.Resampling.BICUBIC, reducing_gap=REDUCING_GAP))
