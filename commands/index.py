"""`index`: describe a collection of photos, adding only those that are new or have changed."""

import contextlib
import os
import time
from collections.abc import Sequence

import numpy as np

from base import checkpoint_files, storage
from base.console import counted, notice, progress_bar
from base.faults import Fault, FlagFault, listing
from base.locking import Lease, locked
from base.parallel import in_threads
from base.signals import deferring_stop
from commands.describing import Describer, one_photo_at_a_time
from commands.trained_model import open_model
from datasets.image_files import UnreadableImage, read_picture
from datasets.photos import find_photos
from models.extraction import GLOBAL_SCALES
from retrieval import index_store
from retrieval.index_store import Descriptors, Recipe, Stamp
from settings.predict import ModelChoice
from settings.retrieval import IndexSettings, parse_scales

_SECONDS_PER_PART = 60  # The most work that a kill can cost.


@one_photo_at_a_time()
def run(settings: IndexSettings) -> None:
    folder, paths = settings.index_path, [os.path.abspath(path) for path in find_photos(settings.images)]
    recipe = index_store.read_recipe(folder)
    describer = _describer_for(recipe, settings) if recipe else _new_describer(settings)
    with (
        storage.failing_as(f"Cannot write the index in {folder}", "Free some space, or choose another --index_path."),
        storage.folder_unless_unused(folder),
        locked(folder) as lease,
    ):
        if recipe != index_store.read_recipe(folder):
            raise Fault(f"Another evenstep has just made an index in {folder}. Run the command again.")
        storage.discard_temporaries(folder)
        if recipe:
            index_store.write_recipe(folder, recipe)  # New parts are of the present format.
        else:
            _start_index(describer, settings)
        stored = Descriptors(folder)
        new = [stamp for stamp in map(_stamp, dict.fromkeys(paths)) if not stored.has(stamp)]
        unreadable = _add(stored, new, describer, lease)
    if unreadable:
        notice(f"skipped {counted(len(unreadable), 'file')} that cannot be read:{listing(unreadable, len(unreadable))}")
    if not len(stored):
        raise Fault("The index is empty, since no image could be read. Check --images.")
    print(f"{folder}: {counted(len(stored), 'photo')}, {len(new) - len(unreadable):,} added now")


def open_describer(folder: str, recipe: Recipe, plugin: tuple[str, ...]) -> Describer:
    model = open_model(ModelChoice(logdir=os.path.join(folder, index_store.MODEL_FOLDER), plugin=plugin), within=folder)
    if model.digest() != recipe.model_digest:
        raise Fault(f"The model in {folder} is not the one that made its descriptors. Index again in a new folder.")
    return Describer(model, recipe.scales, recipe.max_side)


def _new_describer(settings: IndexSettings) -> Describer:
    folder = settings.index_path
    if not storage.is_local(folder):
        raise FlagFault(f"--index_path={folder} must be a local folder.")
    checkpoint_files.require_writable_name(folder, "index_path")
    if os.path.isfile(folder) or any(name[0] != "." for name in set(storage.list_names(folder)) - {index_store.FILE}):
        raise Fault(f"{folder} holds other files and no index. Name a new folder with --index_path.")
    ModelChoice.check(settings)
    scales = parse_scales(settings.scales, "scales") if settings.scales else GLOBAL_SCALES
    return Describer(open_model(settings), scales, settings.max_side)


def _describer_for(recipe: Recipe, settings: IndexSettings) -> Describer:
    differences = {
        f"the model {recipe.model} as it was then": (settings.logdir or settings.init_from)
        and open_model(settings).digest() != recipe.model_digest,
        f"--scales={','.join(map(str, recipe.scales))}": settings.scales
        and _rounded(parse_scales(settings.scales, "scales")) != _rounded(recipe.scales),
        f"--max_side={recipe.max_side or 'unset'}": settings.max_side not in (0, recipe.max_side),
    }
    if differing := [what for what, differs in differences.items() if differs]:
        raise FlagFault(
            f"{settings.index_path} was made with {differing[0]}, and descriptors made otherwise do not compare. "
            "Give only --index_path and --images to add to it, or choose a new --index_path."
        )
    return open_describer(settings.index_path, recipe, settings.plugin)


def _rounded(scales: Sequence[float]) -> list[float]:
    return [round(scale, 3) for scale in scales]


def _start_index(describer: Describer, settings: IndexSettings) -> None:
    folder, origin = settings.index_path, settings.logdir or settings.init_from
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
    def describe(stamp: Stamp) -> np.ndarray | str:
        try:
            return describer.global_descriptor(read_picture(stamp[0]).rgb)
        except UnreadableImage as error:
            return f"{stamp[0]}: {error}"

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
        for stamp, outcome in zip(stamps, in_threads(describe, stamps), strict=True):
            if isinstance(outcome, str):
                unreadable.append(outcome)
            else:
                done[stamp] = outcome
            if time.monotonic() - saved_at > _SECONDS_PER_PART:
                save()
                saved_at = time.monotonic()
            bar.update()
    return unreadable
