"""`index`: starts an index, or brings one up to date with its photos."""

import collections
import dataclasses
import os
from collections.abc import Sequence

from ..base.console import counted, notice
from ..base.errors import UsageError, UserError, listing
from ..base.files import checkpoint_files, storage
from ..datasets.images.finding import find_photos
from ..inference.model import open_model
from ..models.descriptors import GLOBAL_SCALES
from ..settings.forms import parse_scales
from ..settings.inference import ModelChoice
from ..settings.retrieval import DescriptorFlags, IndexSettings
from ..trainer.logdir.config import read_config
from . import index_store
from .describing import Describer
from .index_parts import NO_FILE
from .index_store import Descriptors, Recipe
from .photos import INDEXED_SPLITS, Named, source_photos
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
    recipe = index_store.read_recipe(folder) if photos else require_recipe(folder)
    describer = describer_for(recipe, settings, folder) if recipe else _first_describer(settings)
    with writing_to(folder) as lease:
        if recipe != index_store.read_recipe(folder):
            raise UserError(f"Another evenstep has just made an index in {folder}. Run the command again.")
        recipe, stored = recipe or _start_index(describer, settings), Descriptors(folder)
        update = Update(folder, recipe, stored, lease)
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


def require_recipe(folder: str) -> Recipe:
    if (recipe := index_store.read_recipe(folder)) is None:
        raise UserError(f"{folder} holds no index. Make one with `index --images=FOLDER --index_path=...`.")
    return recipe


def open_describer(folder: str, recipe: Recipe, plugin: tuple[str, ...]) -> Describer:
    model = open_model(ModelChoice(logdir=os.path.join(folder, index_store.MODEL_FOLDER), plugin=plugin), within=folder)
    if model.digest() != recipe.model_digest:
        raise UserError(f"The model in {folder} is not the one that made its descriptors. Index again in a new folder.")
    return Describer(dataclasses.replace(model, white_level=recipe.white_level), recipe.scales, recipe.max_side)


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
    return Describer(open_model(settings), scales, settings.max_side)


def describer_for(recipe: Recipe, settings: DescriptorFlags, folder: str) -> Describer:
    refuse_other_flags(recipe, settings, folder)
    return open_describer(folder, recipe, settings.plugin)


def refuse_other_flags(recipe: Recipe, settings: DescriptorFlags, folder: str) -> None:
    config = read_config(os.path.join(folder, index_store.MODEL_FOLDER))
    image_size = config and config.settings.image_size
    if settings.choice_of_weights and not settings.origin:
        notice(f"--{settings.choice_of_weights[0]} has no effect, since {folder} keeps the weights that it began with.")
    differences = {
        f"the model {recipe.model} as it was then": settings.origin
        and open_model(settings).digest() != recipe.model_digest,
        f"--image_size={image_size}": settings.overrides.get("image_size", image_size) != image_size,
        f"--scales={','.join(map(str, recipe.scales))}": settings.scales
        and _rounded(parse_scales(settings.scales)) != _rounded(recipe.scales),
        f"--max_side={recipe.max_side or 'unset'}": settings.max_side not in (0, recipe.max_side),
        f"--white_level={f'{recipe.white_level:g}' if recipe.white_level else 'unset'}": settings.white_level
        not in (0, recipe.white_level),
    }
    if differing := [what for what, differs in differences.items() if differs]:
        raise UsageError(
            f"{folder} was made with {differing[0]}, and descriptors made otherwise do not compare. "
            "Give only --index_path and the photos to use its model, or choose a new --index_path."
        )


def _rounded(scales: Sequence[float]) -> list[float]:
    return [round(scale, 3) for scale in scales]


def _start_index(describer: Describer, settings: IndexSettings) -> Recipe:
    folder, model = settings.index_path, describer.model
    recipe = Recipe(settings.origin, model.digest(), [*describer.scales], describer.max_side, model.white_level)
    with storage.temporary_path(folder) as staged:
        model.save_as_run(staged)
        index_store.write_recipe(folder, recipe)
        storage.rename(staged, os.path.join(folder, index_store.MODEL_FOLDER))
    return recipe


def _photos(settings: IndexSettings) -> tuple[list[Named], list[Named]]:
    if settings.source:
        return source_photos(settings, INDEXED_SPLITS)
    return [Named(path, path) for path in find_photos(settings.images)], []


def _without(photos: list[Named], paths: set[str]) -> list[Named]:
    return [photo for photo in photos if path_in_index(photo) not in paths] if paths else photos


def _gone_from_source(stored: Descriptors, photos: list[Named], source: str) -> list[str]:
    """Images that have no file of their own, and that their archive or table no longer holds."""
    present = {photo.path for photo in photos if not isinstance(photo.image, str)}
    within = paths_within(stored, source) if present else []  # Otherwise they came from an archive in that folder.
    return [path for path in within if stored[path].size == NO_FILE and path not in present]


def _note_unlisted(stored: Descriptors, photos: list[Named], settings: IndexSettings) -> None:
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
