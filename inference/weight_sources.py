"""Opens the weights of a run, or whatever --init_from names. A file's format is told from its content."""

import dataclasses
import os
import re
import shlex
from collections.abc import Collection

from ..base.calls import options_text
from ..base.console import notice
from ..base.errors import UserError, listing, reason
from ..base.files import checkpoint_files, storage
from ..datasets.ops.op import Op
from ..datasets.preprocessing.op_strings import for_any_size, parse_steps, read_call
from ..models.backbones.registry import all_options
from ..models.weights import hub
from ..models.weights.pretrained import Pretrained, UnknownWeights
from ..models.weights.tensorflow_files import read_checkpoint, read_delf
from ..settings.inference import BEST, NEWEST
from ..settings.options import options_of
from ..settings.train import TrainFlags
from ..trainer.logdir import best, checkpoints
from ..trainer.logdir.calibration import logged_calibration
from ..trainer.logdir.config import FILE, RunConfig, read_config

_KINDS = (
    "--init_from takes hf:OWNER/NAME or a folder of its files, a logdir or checkpoint of evenstep or the DELF trainer, "
    "big_vision's .npz, or Keras's ResNet-50 .h5."
)
_MODEL_FILE = re.compile(r"config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")


def open_weights(source: str, which: str = "") -> Pretrained:
    """`which` is the checkpoint to take of a logdir."""
    try:
        return _open(source, which)
    except UnknownWeights as problem:
        raise UserError(f"The weights in {source} cannot be used: {problem}.") from None
    except storage.FILE_ERRORS as error:
        cause = reason(error)
        if getattr(error, "errno", True):  # HDF5 reports a damaged file as an OSError without a number.
            raise UserError(f"Cannot read {source} now: {cause}. Check your access to it, and try again.") from None
        raise UserError(f"The weights in {source} are damaged: {cause}. Copy or download them again.") from None
    except (KeyError, ValueError, TypeError, AttributeError, IndexError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else reason(error)
        raise UserError(f"The weights in {source} are damaged or of an unknown kind: {cause}. {_KINDS}") from None


def note_assumptions(weights: Pretrained, given: Collection[str], remedy: str = "") -> None:
    if assumed := [shlex.quote(f"--{name}={value}") for name, value in weights.assumed.items() if name not in given]:
        remedy = remedy or "Each flag overrides"
        notice(f"the weights do not state these settings, so they are assumed. {remedy}:{listing(assumed)}")


def open_run(logdir: str, config: RunConfig, which: str = "", averaged: bool | None = None) -> Pretrained:
    stored = None if which or averaged is not None else config.calibration
    which = which or (BEST if best.gives_best(logdir, config) else NEWEST)
    if which == BEST:
        record = best.read_best(logdir)
        if record is None:
            raise UserError(f"{logdir} has no best checkpoint, since it has not validated yet. Leave --checkpoint out.")
        prefix, averaged = best.prefix_of(logdir, record.step), record.is_averaged if averaged is None else averaged
    else:
        prefix = _prefix_of(logdir, which)
    try:
        return _of_run(logdir, prefix, config, bool(averaged), stored)
    except UnknownWeights as problem:
        raise UserError(f"The weights in {prefix} cannot be used: {problem}.") from None


def _prefix_of(logdir: str, which: str) -> str:
    steps, weights = checkpoints.saved_steps(logdir), os.path.join(logdir, checkpoints.WEIGHTS)
    # The listing may still name checkpoints that were deleted to save space. Then only the weights are left.
    has_files = any(checkpoint_files.suffixes_of(checkpoints.path_of(logdir, step)) for step in steps)
    if which == NEWEST and not has_files and storage.exists(f"{weights}.index"):
        return weights
    if not steps:
        raise UserError(f"{logdir} has no checkpoint. Let the run save one, or try --checkpoint=best.")
    if which != NEWEST and int(which) not in steps:
        raise UserError(f"{logdir} has no checkpoint of step {which}, only of {', '.join(map(str, steps))}.")
    return checkpoints.path_of(logdir, checkpoints.newest_valid_step(logdir) if which == NEWEST else int(which))


def _open(source: str, which: str) -> Pretrained:
    if hub.is_on_hub(source):
        return _pytorch(source)
    if storage.is_folder(source):
        return _folder(source.rstrip("/"), which)
    prefix = checkpoint_files.SUFFIX.sub("", source)
    if storage.exists(f"{prefix}.index"):
        return _checkpoint(prefix)
    if not storage.exists(source):
        may_be_on_hub = not os.path.splitext(source)[1] or "timm/" in source
        hint = f" For a model on the Hugging Face Hub, write {hub.PREFIX}OWNER/NAME." if may_be_on_hub else ""
        raise UserError(f"{source} does not exist.{hint} {_KINDS}")
    return _file(source)


def _folder(folder: str, which: str = "") -> Pretrained:
    if config := our_config(folder):
        return open_run(folder, config, which)
    if f"{checkpoints.WEIGHTS}.index" in storage.list_names(folder):
        return _checkpoint(os.path.join(folder, checkpoints.WEIGHTS))
    if os.path.basename(folder) == best.FOLDER and (config := our_config(os.path.dirname(folder))):
        return open_run(os.path.dirname(folder), config, BEST)
    logdir = os.path.dirname(folder) if os.path.basename(folder) == checkpoints.FOLDER else folder
    if steps := checkpoints.saved_steps(logdir):
        return _checkpoint(checkpoints.path_of(logdir, steps[-1]))
    return _pytorch(folder)


def _checkpoint(prefix: str) -> Pretrained:
    config = our_config(logdir := logdir_around(prefix))
    return _of_run(logdir, prefix, config, averaged=False) if config else read_delf(prefix)


def logdir_around(weights: str) -> str:
    """Where the run would lie that these weights are of. They may be named by a folder, a file or a prefix."""
    folder = weights.rstrip("/") if storage.is_folder(weights) else os.path.dirname(weights) or "."
    is_inner = os.path.basename(folder) in (checkpoints.FOLDER, best.FOLDER) and not our_config(folder)
    return (os.path.dirname(folder) or ".") if is_inner else folder


def our_config(folder: str) -> RunConfig | None:
    """Other programs write a config.json too."""
    path = os.path.join(folder, FILE)
    is_ours = storage.exists(path) and b'"training_digest"' in storage.read_bytes(path)
    return read_config(folder) if is_ours else None


def _file(path: str) -> Pretrained:
    head = storage.read_bytes(path, 128)
    if head.startswith(b"\x89HDF"):
        from ..models.weights.keras_resnet import read_keras_resnet

        return read_keras_resnet(path)
    if head.startswith(b"PK") and b".pkl" not in head:
        from ..models.weights.big_vision import read_big_vision

        return read_big_vision(path)
    if _MODEL_FILE.fullmatch(os.path.basename(path)):
        return _folder(os.path.dirname(path) or ".")
    kind = "a pickle, which evenstep does not open" if head.startswith((b"PK", b"\x80")) else "of no known kind"
    raise UnknownWeights(f"the file is {kind}. {_KINDS[:-1]}")


def _pytorch(source: str) -> Pretrained:
    from ..models.weights.pytorch.reading import read_pytorch

    return read_pytorch(source)


def _of_run(
    logdir: str, prefix: str, config: RunConfig, averaged: bool, calibration: float | None = None
) -> Pretrained:
    settings = config.settings
    steps = parse_steps(settings.pp_eval, "init_from, whose run validated with this string")
    name, arguments, keywords = read_call(next(step.place.call for step in steps if isinstance(step.op, Op)))
    channels = (arguments or [keywords.get("channels", 3)])[0] if name == "decode" else 3
    options = all_options(settings)
    for name in ("dropout", "zero_last_norm"):  # These concern training, not what the weights compute.
        options.pop(name, None)
    required = {
        "backbone": settings.backbone,
        "backbone_options": options_text(options),
        "value_range": "|".join(step.place.call for step in steps if isinstance(step.op, Op) and step.op.normalises),
    }
    suggested = {name: getattr(settings, name) for name, each in options_of(TrainFlags).items() if each.from_weights}
    suggested |= {flag: for_any_size(getattr(settings, flag), settings.image_size) for flag in ("pp_train", "pp_eval")}
    # A new run's data may have one label, or other pixels.
    of_its_data: tuple[str, ...] = ("multi_label", "loss") if settings.multi_label else ()
    if white_level := settings.white_level or config.records_white_level:
        suggested["white_level"] = white_level
        of_its_data += ("white_level",)
    tensors = read_checkpoint(prefix, averaged)
    weights = Pretrained(tensors, required, suggested, config.class_names, channels, prediction_only=of_its_data)
    if not calibration and config.rules.calibrates:
        step = re.search(r"ckpt-(\d+)$", prefix)
        calibration = logged_calibration(
            logdir, int(step[1]) if step else max([0, *checkpoints.saved_steps(logdir)]), averaged
        )
    return dataclasses.replace(weights, logdir=logdir, calibration=calibration or 1.0)
