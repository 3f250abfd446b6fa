"""`embed`: the descriptors of photos as a NumPy file, with their paths beside it."""

from collections.abc import Iterator

import numpy as np

from ..base.console import counted
from ..base.errors import UserError
from ..datasets.photos.finding import find_photos, raise_unreadable
from ..datasets.photos.photo import Photo
from ..retrieval.index_store import Descriptors
from ..retrieval.indexing import describer_for, new_describer, note_stale, refuse_other_flags
from ..retrieval.manifest import require_manifest
from ..retrieval.staleness import stale_among
from ..retrieval.vector_files import check_outputs, paths_file, write_vectors
from ..settings.retrieval import EmbedSettings

_Vectors = Iterator[tuple[int, np.ndarray]]  # Each with the position of its photo.


def run(settings: EmbedSettings) -> None:
    check_outputs(settings.output)
    problems: dict[int, str] = {}
    photos, vectors = _described(settings, problems) if settings.images else _stored(settings)

    def rows() -> Iterator[tuple[str, np.ndarray]]:
        for number, vector in vectors:
            if (path := photos[number].name).splitlines() == [path]:
                yield path, vector
            else:
                problems[number] = "its path has a line break"

    count, width = write_vectors(settings.output, rows())
    if count:
        print(f"{settings.output}: {counted(count, 'descriptor')} of width {width}, for {paths_file(settings.output)}")
    raise_unreadable(photos, problems, "descriptor")


def _described(settings: EmbedSettings, problems: dict[int, str]) -> tuple[list[Photo], _Vectors]:
    photos, folder = find_photos(settings.images), settings.index_path
    describer = describer_for(require_manifest(folder), settings, folder) if folder else new_describer(settings)
    return photos, describer.readable(describer.model.levelled(photos), problems, "Describing")


def _stored(settings: EmbedSettings) -> tuple[list[Photo], _Vectors]:
    stored = Descriptors(settings.index_path)
    refuse_other_flags(stored.manifest, settings, settings.index_path)
    if not (paths := sorted(stored.paths)):
        raise UserError(f"The index in {settings.index_path} has no photos. Name some with --images.")
    note_stale(stale_among(stored))
    return [*map(Photo.of, paths)], enumerate(map(stored.vector_of, paths))
