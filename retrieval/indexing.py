"""`index`: starts an index, or brings one up to date with its photos."""

import collections
import dataclasses
import os
import shlex
from collections.abc import Mapping, Sequence

from ..base.console import counted, notice
from ..base.errors import UsageError, UserError, listing
from ..base.files import checkpoint_files, storage
from ..base.files.paths import absolute, last_name, matching
from ..datasets.photos.finding import find_photos
from ..datasets.photos.photo import Photo
from ..inference.describer import Describer
from ..inference.model import open_model
from ..models.descriptors import GLOBAL_SCALES
from ..settings.build import READING_OPTIONS
from ..settings.forms import parse_scales
from ..settings.inference import ModelChoice
from ..settings.retrieval import DescriptorFlags, IndexSettings
from ..trainer.logdir.config import read_config
from .index_store import Descriptors
from .manifest import FILE, MODEL_FOLDER, Manifest, read_manifest, require_manifest, write_manifest
from .mirroring import Listed, list_source, mirror, typed_flags
from .updating import Changes, Update, writing_to

HOW_TO_UPDATE = "`index --prune` brings the index up to date."


@dataclasses.dataclass
class Indexed(Changes):
    photos: int = 0
    stale: int = 0


def index(settings: IndexSettings) -> Indexed:
    folder, has_photos = settings.index_path, bool(settings.source or settings.images)
    manifest = read_manifest(folder) if has_photos else require_manifest(folder)
    named, files = _photos(settings, manifest.sources if manifest else {})
    describer = describer_for(manifest, settings, folder) if manifest else _first_describer(settings)
    if not manifest and describer.model.has_lost_white_level:  # Its question must come before the index is begun.
        describer.settle_white_level([*files, *(photo for each in named.values() for photo in each.photos)])
    with writing_to(folder) as lease:
        if manifest != read_manifest(folder):
            raise UserError(f"Another evenstep has just made an index in {folder}. Run the command again.")
        if not manifest:
            _start_index(describer, settings)
        update = Update(stored := Descriptors(folder), describer, lease)
        update.remove(settings.remove)
        update.add(files)
        if has_photos or settings.prune or not settings.remove:
            mirror(update, named, settings.prune)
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
    note_stale(stale := update.stale(), settings.prune)
    return Indexed(**vars(update.changes), photos=len(stored), stale=len(stale))


def open_describer(folder: str, manifest: Manifest, plugin: tuple[str, ...], devices: int = 1) -> Describer:
    choice = ModelChoice(logdir=os.path.join(folder, MODEL_FOLDER), plugin=plugin)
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
    if os.path.isfile(folder) or any(name[0] != "." for name in set(storage.list_names(folder)) - {FILE}):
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
    config = read_config(os.path.join(folder, MODEL_FOLDER))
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


def _start_index(describer: Describer, settings: IndexSettings) -> None:
    folder, model, view = settings.index_path, describer.model, describer.view
    manifest = Manifest(
        last_name(settings.origin), model.digest(), [*view.scales], view.max_side, model.white_level, view.rounds_shapes
    )
    with storage.publishing(os.path.join(folder, MODEL_FOLDER)) as staged:
        model.save_as_run(staged)
        write_manifest(folder, manifest)


def _photos(settings: IndexSettings, known: Mapping[str, dict[str, str]]) -> tuple[dict[str, Listed], list[Photo]]:
    """The sources that the flags name, and the single files, which belong to none."""
    files = [each for each in settings.images if os.path.isfile(each)]
    given = {name: value for name in ("source", *READING_OPTIONS) if (value := getattr(settings, name))}
    given |= {name: absolute(given[name]) for name in ("source", "image_directory") if name in given}
    paths = [settings.source] if settings.source else [each for each in settings.images if not os.path.isfile(each)]
    known = {path: flags for path, flags in known.items() if path not in map(absolute, settings.remove)}
    return {path: _listed(path, given, known, settings.exclude) for path in map(absolute, paths)}, find_photos(files)


def _listed(path: str, given: dict[str, str], known: Mapping[str, dict[str, str]], exclude: str) -> Listed:
    for old in (old for old in known if given and path not in known and not matching(old, recursive=True)):
        if lacking := typed_flags({name: value for name, value in known[old].items() if name not in given}):
            raise UserError(
                f"{old} is missing. Mount it, or drop it with --remove. If it has moved to {path}, add the flags that "
                f"it was read with:{listing([' '.join(lacking)])}"
            )
    try:
        return list_source(path, known.get(path, {}) | given, exclude)
    except UserError as error:
        if not (remembered := typed_flags(known.get(path, {}))):
            raise
        raise UserError(
            f"{error}\nThe index remembers {' '.join(remembered)} for this source. To forget that, add:"
            + listing([f"--remove={shlex.quote(path)}"])
        ) from None


def note_stale(stale: Mapping[str, str], was_pruned: bool = False) -> None:
    if stale:
        kinds = ", ".join(f"{count:,} {state}" for state, count in collections.Counter(stale.values()).items())
        advice = "" if was_pruned else f" {HOW_TO_UPDATE}"
        lines = [f"{path}: {state}" for path, state in stale.items()]
        notice(f"some entries no longer match their files ({kinds}).{advice}{listing(lines, most=5)}")
