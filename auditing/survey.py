"""Reads each image once, and keeps what the comparisons need."""

import dataclasses
import tempfile
from collections.abc import Iterator

import numpy as np

from ..base.console import counted, notice
from ..base.errors import UserError, listing
from ..base.files import storage
from ..base.parallel import in_threads
from ..datasets.images.reading import UnreadableImage, read_picture
from ..datasets.photos.photo import Photo, identity_of
from ..lookalikes.descriptors import Embedder
from .alignment import SIDE, thumbnail_of

_NAME_A_FOLDER = f"Name a folder with {SIDE * SIDE * 3 // 1000} kB of room for each image in the variable TMPDIR."


@dataclasses.dataclass(frozen=True)
class Survey:
    photos: list[Photo]
    descriptors: np.ndarray
    thumbnails: np.ndarray  # Mapped from a temporary file, as they are six times the size of the descriptors.
    identities: list[int]
    areas: list[int]


def survey(collection: list[Photo], embedder: Embedder) -> Survey:
    def examine(photo: Photo) -> str | tuple[Photo, int, int, np.ndarray, np.ndarray]:
        try:
            rgb = read_picture(photo.origin).rgb
        except UnreadableImage as error:
            return f"{photo.name}: {error}"
        return photo, identity_of(rgb), rgb.width * rgb.height, thumbnail_of(rgb), embedder.prepare(rgb)

    def prepared() -> Iterator[np.ndarray]:
        for outcome in in_threads(examine, collection):
            if isinstance(outcome, str):
                unreadable.append(outcome)
            else:
                facts.append(outcome[:3])
                with storage.failing_as(f"Cannot keep the thumbnails in {tempfile.gettempdir()}", _NAME_A_FOLDER):
                    file.write(outcome[3].tobytes())
                    file.flush()
                yield outcome[4]

    facts: list[tuple[Photo, int, int]] = []
    unreadable: list[str] = []
    with tempfile.TemporaryFile() as file:
        descriptors = embedder.embed(prepared(), len(collection))
        if not facts:
            raise UserError(f"No image can be read. Check the paths:{listing(unreadable)}")
        thumbnails = np.memmap(file, np.uint8, "r", shape=(len(facts), SIDE, SIDE, 3))
    if unreadable:
        notice(
            f"left out {counted(len(unreadable), 'image')} that cannot be read, which the findings do not list. To "
            f"train on a source that holds such files, add --allow_unreadable:{listing(unreadable)}"
        )
    photos, identities, areas = map(list, zip(*facts, strict=True))
    return Survey(photos, descriptors, thumbnails, identities, areas)
