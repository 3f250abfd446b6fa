"""`index`: starts an index, or brings one up to date with its photos."""

import collections
import dataclasses
import os
from collections.abc import Sequence

from ..base.console import counted, notice
from ..base.errors import UsageError, UserError, listing
from ..base.files import checkpoint_files, storage
from ..datasets.photos.finding import find_photos
from ..datasets.photos.photo import Photo
from ..datasets.photos.splits import SEARCHED
from ..inference.describer import Describer
from ..inference.model import open_model
from ..models.descriptors import GLOBAL_SCALES
from ..settings.forms import parse_scales
from ..settings.inference import ModelChoice
from ..settings.retrieval import DescriptorFlags, IndexSettings
from ..trainer.logdir.config import read_config
from . import index_store
from .index_parts import NO_FILE
from .index_store import Descriptors, Manifest
from .photos import source_photos
from .staleness import staleness
from .updating import Changes, Update, path_in_index, paths_within, writing_to

HOW_TO_UPDATE = (
    "`index --prune`, with the photos as --source or --images, follows moves and edits and drops the deleted."
)


@dataclasses.dataclass
class Indexed(Changes):
    photos: int = 0
    stale: int = 0


def index(settings: IndexSettings) -> Indexed:
    folder, (photos, excluded) = settings.index_path, _photos(settings)
    manifest = index_store.read_manifest(folder) if photos else require_manifest(folder)
    describer = describer_for(manifest, settings, folder) if manifest else _first_describer(settings)
    with writing_to(folder) as lease:
        if manifest != index_store.read_manifest(folder):
            raise UserError(f"Another evenstep has just made an index in {folder}. Run the command again.")
        manifest, stored = manifest or _start_index(describer, settings), Descriptors(folder)
        update = Update(folder, manifest, stored, lease)
        unwanted = [*update.named(settings.remove), *map(path_in_index, excluded)]
        update.add(_without(photos, set(unwanted)), describer)
        update.remove(unwanted)
        if settings.prune:
            update.remove(_gone_from_source(stored, photos, settings.source))
            update.prune(describer, settings.source)
            _note_unlisted(stored, photos, settings)
        update.finish()
    if lines := [f"{path}: {problem}" for path, problem in update.unreadable.items()]:
        notice(f"skipped {counted(len(lines), 'file')} that cannot be read:{listing(lines, len(lines))}")
    if lines and not len(stored):
        raise UserError("The index is empty, since no image could be read. Check --images or --source.")
    if stored.has_labels and (unlabelled := [entry.path for entry in stored if entry.label is None]):
        notice(
            f"photos without a label ({len(unlabelled):,}) can be found, but have no vote. "
            f"Index them with --source to label them:{listing(unlabelled, most=5)}"
        )
    return Indexed(**vars(update.changes), photos=len(stored), stale=note_stale(stored, settings.prune))


def require_manifest(folder: str) -> Manifest:
    if (manifest := index_store.read_manifest(folder)) is None:
        raise UserError(f"{folder} holds no index. Make one with `index --images=FOLDER --index_path=...`.")
    return manifest


def open_describer(folder: str, manifest: Manifest, plugin: tuple[str, ...], devices: int = 1) -> Describer:
    choice = ModelChoice(logdir=os.path.join(folder, index_store.MODEL_FOLDER), plugin=plugin)
    model = open_model(choice, devices, within=folder)
    if model.digest() != manifest.model_digest:
        raise UserError(f"The model in {folder} is not the one that made its descriptors. Index again in a new folder.")
    view = {"scales": tuple(manifest.scales), "max_side": manifest.max_side, "rounds_shapes": manifest.rounds_shapes}
    return Describer(dataclasses.replace(model, white_level=manifest.white_level), **view)


def _first_describer(settings: IndexSettings) -> Describer:
    folder = settings.index_path
    if not settings.origin:
        raise UsageError(
            f"{folder} holds no index. Check --index_path, or name the model of a new one with --logdir or --init_from."
        )
    if not storage.is_local(folder):
        raise UsageError(f"--index_path={folder} must be a local folder.")
    checkpoint_files.require_writable_name(folder, "index_path")
    if os.path.isfile(folder) or any(name[0] != "." for name in set(storage.list_names(folder)) - {index_store.FILE}):
        raise UserError(f"{folder} holds other files and no index. Name a new folder with --index_path.")
    return new_describer(settings)


def new_describer(settings: DescriptorFlags) -> Describer:
    ModelChoice.check(settings)
    scales = parse_scales(settings.scales) if settings.scales else GLOBAL_SCALES
    return Describer(open_model(settings, settings.num_devices), scales=tuple(scales), max_side=settings.max_side)


def describer_for(manifest: Manifest, settings: DescriptorFlags, folder: str) -> Describer:
    refuse_other_flags(manifest, settings, folder)
    return open_describer(folder, manifest, settings.plugin, settings.num_devices)


def refuse_other_flags(manifest: Manifest, settings: DescriptorFlags, folder: str) -> None:
    config = read_config(os.path.join(folder, index_store.MODEL_FOLDER))
    image_size = config and config.settings.image_size
    if settings.choice_of_weights and not settings.origin:
        notice(f"--{settings.choice_of_weights[0]} has no effect, since {folder} keeps the weights that it began with.")
    differences = {
        f"the model {manifest.model} as it was then": settings.origin
        and open_model(settings).digest() != manifest.model_digest,
        f"--image_size={image_size}": settings.overrides.get("image_size", image_size) != image_size,
        f"--scales={','.join(map(str, manifest.scales))}": settings.scales
        and _rounded(parse_scales(settings.scales)) != _rounded(manifest.scales),
        f"--max_side={manifest.max_side or 'unset'}": settings.max_side not in (0, manifest.max_side),
        f"--white_level={f'{manifest.white_level:g}' if manifest.white_level else 'unset'}": settings.white_level
        not in (0, manifest.white_level),
    }
    if differing := [what for what, differs in differences.items() if differs]:
        raise UsageError(
            f"{folder} was made with {differing[0]}, and descriptors made otherwise do not compare. "
            "Give only --index_path and the photos to use its model, or choose a new --index_path."
        )


def _rounded(scales: Sequence[float]) -> list[float]:
    return [round(scale, 3) for scale in scales]


def _start_index(describer: Describer, settings: IndexSettings) -> Manifest:
    folder, model, view = settings.index_path, describer.model, describer.view
    manifest = Manifest(
        settings.origin, model.digest(), [*view.scales], view.max_side, model.white_level, view.rounds_shapes
    )
    with storage.publishing(os.path.join(folder, index_store.MODEL_FOLDER)) as staged:
        model.save_as_run(staged)
        index_store.write_manifest(folder, manifest)
    return manifest


def _photos(settings: IndexSettings) -> tuple[list[Photo], list[Photo]]:
    if settings.source:
        return source_photos(settings, SEARCHED)
    return find_photos(settings.images), []


def _without(photos: list[Photo], paths: set[str]) -> list[Photo]:
    return [photo for photo in photos if path_in_index(photo) not in paths] if paths else photos


def _gone_from_source(stored: Descriptors, photos: list[Photo], source: str) -> list[str]:
    """Images that have no file of their own, and that their archive or table no longer holds."""
    present = {photo.name for photo in photos if not isinstance(photo.origin, str)}
    within = paths_within(stored, source) if present else []  # Otherwise they came from an archive in that folder.
    return [path for path in within if stored[path].size == NO_FILE and path not in present]


def _note_unlisted(stored: Descriptors, photos: list[Photo], settings: IndexSettings) -> None:
    """They are kept, since another table or --images may have added them."""
    if os.path.isfile(settings.source):
        folder = settings.image_directory or os.path.dirname(os.path.abspath(settings.source))
        listed = set(map(path_in_index, photos))
        if rest := [path for path in paths_within(stored, folder) if path not in listed and os.path.isfile(path)]:
            notice(
                f"kept {counted(len(rest), 'photo')} that {settings.source} does not list, since the files exist. "
                f"To drop them, name them with --remove, or delete the files:{listing(rest, most=5)}"
            )


def note_stale(stored: Descriptors, was_pruned: bool = False) -> int:
    """Returns their number."""
    stale = {entry.path: state for entry in stored if (state := staleness(entry))}
    if stale:
        kinds = ", ".join(f"{count:,} {state}" for state, count in collections.Counter(stale.values()).items())
        advice = "" if was_pruned else f" {HOW_TO_UPDATE}"
        lines = [f"{path}: {state}" for path, state in stale.items()]
        notice(f"some entries no longer match their files ({kinds}).{advice}{listing(lines, most=5)}")
    return len(stale)
