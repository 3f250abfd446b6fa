"""For TensorBoard: a few queries, each followed by its nearest photos, framed green if relevant and red if not."""

import numpy as np
from PIL import ImageOps

from ..datasets.photos.photo import Photo
from ..inference.model import TrainedModel
from ..scoring.retrieval import Searched

_QUERIES, _NEAREST = 6, 7
_SIDE, _FRAME = 88, 4


def nearest_picture(searched: Searched, model: TrainedModel) -> np.ndarray:
    """The same queries at every validation, so that the slider shows what was learnt. Values are from 0 to 1."""

    def tile(photo: Photo, colour: str) -> np.ndarray:
        fitted = ImageOps.pad(model.read(photo.origin).rgb, (_SIDE, _SIDE), color="white")
        return np.asarray(ImageOps.expand(fitted, _FRAME, colour))

    rows = []
    for number in np.unique(np.linspace(0, len(searched.hits) - 1, _QUERIES, dtype=int)):
        found = zip(searched.rankings[number][:_NEAREST], searched.hits[number], strict=False)
        tiles = [tile(searched.gallery.photos[row], "green" if is_hit else "red") for row, is_hit in found]
        blanks = [np.full_like(tiles[0], 255)] * (_NEAREST - len(tiles))
        rows.append(np.hstack([tile(searched.queries.photos[number], "white"), *tiles, *blanks]))
    return np.vstack(rows) / 255
