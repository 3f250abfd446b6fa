"""`embed`: the descriptors of photos as a NumPy file, with their paths beside it."""

from collections.abc import Iterator

import numpy as np

from ..base.console import counted, progress_bar
from ..base.errors import UserError
from ..datasets.photos.finding import find_photos, raise_unreadable
from ..datasets.photos.photo import Photo
from ..inference.encoder import Outcome
from ..retrieval.index_store import Descriptors
from ..retrieval.indexing import describer_for, new_describer, note_stale, refuse_other_flags
from ..retrieval.manifest import require_manifest
from ..retrieval.vector_files import check_outputs, fits_a_line, paths_file, write_vectors
from ..settings.retrieval import EmbedSettings


def embed(settings: EmbedSettings) -> tuple[tuple[int, int], dict[str, str]]:
    """Returns the shape of what was written, and the reason for each photo that was left out."""
    check_outputs(settings.output)
    paths, outcomes = _described(settings) if settings.images else _stored(settings)
    problems = {}

    def rows() -> Iterator[tuple[str, np.ndarray]]:
        with progress_bar("Describing", len(paths), unit=" photos") as bar:
            for path, outcome in zip(paths, outcomes, strict=True):
                if isinstance(outcome, str) or not fits_a_line(path):
                    problems[path] = outcome if isinstance(outcome, str) else "its path has a line break"
                else:
                    yield path, outcome
                bar.update()

    return write_vectors(settings.output, rows()), problems


def _described(settings: EmbedSettings) -> tuple[list[str], Iterator[Outcome]]:
    photos, folder = find_photos(settings.images), settings.index_path
    describer = describer_for(require_manifest(folder), settings, folder) if folder else new_describer(settings)
    return [photo.name for photo in photos], describer.encode(describer.model.levelled(photos))


def _stored(settings: EmbedSettings) -> tuple[list[str], Iterator[Outcome]]:
    folder = settings.index_path
    refuse_other_flags(require_manifest(folder), settings, folder)
    if not len(stored := Descriptors(folder)):
        raise UserError(f"The index in {folder} has no photos. Name some with --images.")
    note_stale(stored)
    paths = sorted(entry.path for entry in stored)
    return paths, (stored.vectors_at([stored.row_of(path)])[0] for path in paths)


def run(settings: EmbedSettings) -> None:
    (count, width), problems = embed(settings)
    if count:
        print(f"{settings.output}: {counted(count, 'descriptor')} of width {width}, for {paths_file(settings.output)}")
    raise_unreadable([*map(Photo.of, problems)], dict(enumerate(problems.values())), "descriptor")
