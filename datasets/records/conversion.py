"""Whether records by others hold images that TensorFlow's decoders show otherwise than a viewer, and `predict`, do."""

import contextlib
import os

import numpy as np
from PIL import Image

from ...base.files import storage
from ...base.parallel import in_threads
from ..images.deep_pixels import has_deep_colour
from ..images.opening import PILLOW_ERRORS, open_image
from ..images.reading import UnreadableImage, read_image_bytes, turn_of
from ..photos.photo import Photo
from ..photos.white_level import white_level_of
from .class_names import INDEX_FOLDER
from .contents import RecordImage
from .record_set import RecordSet

_SAMPLE = 128


def conversion_for(records: RecordSet) -> tuple[bool, float]:
    """Whether they need it, and their white level. It slows training, so a set with hardly any such does without."""
    folders = {os.path.dirname(part.path) for part in records.parts}
    if all(storage.exists(os.path.join(folder, INDEX_FOLDER)) for folder in folders):  # `build` has converted them.
        return False, 0.0
    numbers = np.unique(np.linspace(0, len(records) - 1, _SAMPLE).astype(int)).tolist()
    found = in_threads(lambda number: _examined(RecordImage("", records, number)), numbers, storage.LOOKUP_THREADS)
    if not (odd := [Photo.of(content) for content in found if content]):
        return False, 0.0
    return True, white_level_of(odd)


def _examined(record: RecordImage) -> bytes:
    """Its content, if it is turned, transparent or deep."""
    with contextlib.suppress(UnreadableImage, Image.DecompressionBombError, *PILLOW_ERRORS):
        image = open_image(content := read_image_bytes(record))
        is_deep = image.mode[0] == "I" or has_deep_colour(image)
        is_clear = (
            image.has_transparency_data
            and image.convert("RGBA").getchannel("A").histogram()[255] < image.width * image.height
        )
        return content if is_deep or is_clear or turn_of(image) is not None else b""
    return b""
