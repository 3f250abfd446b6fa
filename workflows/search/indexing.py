"""Describes a collection of photos, adding to an index only those that are new or have changed."""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...base.console import counted, notice, progress_bar
from ...base.errors import UsageError, UserError, listing
from ...base.files import checkpoint_files, storage
from ...base.files.locking import Lease, locked
from ...base.signals import deferring_stop
from ...datasets.images.photos import find_photos
from ...models.descriptors import GLOBAL_SCALES
from ...retrieval import index_store
from ...retrieval.index_store import Descriptors, Recipe, Stamp
from ...settings.forms import parse_scales
from ...settings.inference import ModelChoice
from ...settings.retrieval import IndexSettings
from ..model import open_model
from .describing import Describer, one_photo_at_a_time

_SECONDS_PER_PART = 60  # A killed process loses at most this much work.


class Indexed(NamedTuple):
    photos: int
    added: int


@one_photo_at_a_time()
def index(settings: IndexSettings) -> Indexed:
    folder, paths = settings.index_path, [os.path.abspath(path) for path in find_photos(settings.images)]
    recipe = index_store.read_recipe(folder)
    describer = _describer_for(recipe, settings) if recipe else _new_describer(settings)
    with (
        storage.failing_as(f"Cannot write the index in {folder}", "Free some space, or choose another --index_path."),
        storage.folder_unless_unused(folder),
        locked(folder) as lease,
    ):
        if recipe != index_store.read_recipe(folder):
            raise UserError(f"Another evenstep has just made an index in {folder}. Run the command again.")
        storage.discard_temporaries(folder)
        if recipe:
            index_store.write_recipe(folder, recipe)  # Raises the format version, for the new parts.
        else:
            _start_index(describer, settings)
        stored = Descriptors(folder)
        new = [stamp for stamp in map(_stamp, dict.fromkeys(paths)) if not stored.has(stamp)]
        unreadable = _add(stored, new, describer, lease)
    if unreadable:
        notice(f"skipped {counted(len(unreadable), 'file')} that cannot be read:{listing(unreadable, len(unreadable))}")
    if not len(stored):
        raise UserError("The index is empty, since no image could be read. Check --images.")
    return Indexed(len(stored), len(new) - len(unreadable))


def open_describer(folder: str, recipe: Recipe, plugin: tuple[str, ...]) -> Describer:
    model = open_model(ModelChoice(logdir=os.path.join(folder, index_store.MODEL_FOLDER), plugin=plugin), within=folder)
    if model.digest() != recipe.model_digest:
        raise UserError(f"The model in {folder} is not the one that made its descriptors. Index again in a new folder.")
    return Describer(model, recipe.scales, recipe.max_side)


def _new_describer(settings: IndexSettings) -> Describer:
    folder = settings.index_path
    if not storage.is_local(folder):
        raise UsageError(f"--index_path={folder} must be a local folder.")
    checkpoint_files.require_writable_name(folder, "index_path")
    if os.path.isfile(folder) or any(name[0] != "." for name in set(storage.list_names(folder)) - {index_store.FILE}):
        raise UserError(f"{folder} holds other files and no index. Name a new folder with --index_path.")
    ModelChoice.check(settings)
    scales = parse_scales(settings.scales) if settings.scales else GLOBAL_SCALES
    return Describer(open_model(settings), scales, settings.max_side)


def _describer_for(recipe: Recipe, settings: IndexSettings) -> Describer:
    differences = {
        f"the model {recipe.model} as it was then": settings.origin
        and open_model(settings).digest() != recipe.model_digest,
        f"--scales={','.join(map(str, recipe.scales))}": settings.scales
        and _rounded(parse_scales(settings.scales)) != _rounded(recipe.scales),
        f"--max_side={recipe.max_side or 'unset'}": settings.max_side not in (0, recipe.max_side),
    }
    if differing := [what for what, differs in differences.items() if differs]:
        raise UsageError(
            f"{settings.index_path} was made with {differing[0]}, and descriptors made otherwise do not compare. "
            "Give only --index_path and --images to add to it, or choose a new --index_path."
        )
    return open_describer(settings.index_path, recipe, settings.plugin)


def _rounded(scales: Sequence[float]) -> list[float]:
    return [round(scale, 3) for scale in scales]


def _start_index(describer: Describer, settings: IndexSettings) -> None:
    folder, origin = settings.index_path, settings.origin
    with storage.temporary_path(folder) as staged:
        describer.model.save_as_run(staged)
        index_store.write_recipe(
            folder, Recipe(origin, describer.model.digest(), [*describer.scales], describer.max_side)
        )
        storage.rename(staged, os.path.join(folder, index_store.MODEL_FOLDER))


def _stamp(path: str) -> Stamp:
    with contextlib.suppress(OSError):  # Reading it will say what is wrong.
        status = os.stat(path)
        return path, status.st_size, status.st_mtime_ns
    return path, 0, 0


def _add(stored: Descriptors, stamps: Sequence[Stamp], describer: Describer, lease: Lease) -> list[str]:
    def save() -> None:
        with deferring_stop() as request:
            if done:
                lease.confirm()
                stored.add(list(done), list(done.values()))
                done.clear()
        request.honour()

    done: dict[Stamp, np.ndarray] = {}
    unreadable, saved_at = [], time.monotonic()
    with progress_bar("Indexing", len(stamps), unit=" photos") as bar, contextlib.ExitStack() as stack:
        stack.callback(save)  # Ctrl-C loses nothing.
        for stamp, outcome in zip(stamps, describer.describe_all([stamp[0] for stamp in stamps]), strict=True):
            if isinstance(outcome, str):
                unreadable.append(f"{stamp[0]}: {outcome}")
            else:
                done[stamp] = outcome
            if time.monotonic() - saved_at > _SECONDS_PER_PART:
                save()
                saved_at = time.monotonic()
            bar.update()
    return unreadable
