"""Works out the settings that depend on the data, the devices or each other."""

import dataclasses
import re
from collections.abc import Collection

from base.console import counted, notice
from base.faults import FlagFault
from settings.options import STEPS
from settings.request import TrainRequest
from settings.train import LANDMARK_CLASSES, TASK_SETTINGS, TrainSettings

DELF_TRAIN = (
    'decode_jpeg_and_inception_crop({image_size}, area_min=8, ratio_max=1.3333, coverage=0.1, method="area")'
    "|{value_range}"
)
DELF_EVAL = "decode|resize({image_size})|{value_range}"
_SIZE_PLACEHOLDER = re.compile(r"\{image_size(?:/(\d*\.?\d*[1-9]\d*(?:\.0*)?))?\}")
_REMOTE_SHUFFLE_BLOCK = 32


def refuse_splits_without_dataset(settings: TrainSettings, typed: Collection[str]) -> None:
    for name in ("train_split", "validation_split"):
        if name in typed and not settings.dataset and getattr(settings, name) != "none":
            raise FlagFault(f"--{name} names a part of --dataset, which is not given. For record files, use a pattern.")


def resolve_landmark_classes(settings: TrainSettings) -> TrainSettings:
    return dataclasses.replace(
        settings, num_classes=LANDMARK_CLASSES.get(settings.dataset_version, settings.num_classes)
    )


def resolve_preprocessing(settings: TrainSettings) -> TrainSettings:
    pp_eval = settings.pp_eval or DELF_EVAL
    pp_train = (settings.pp_train or DELF_TRAIN) if settings.use_augmentation else pp_eval

    def filled(text: str) -> str:
        text = text.replace("{value_range}", settings.value_range)
        # The nudge keeps 224 / (224 / 256) from being rounded down to 255.
        return _SIZE_PLACEHOLDER.sub(lambda match: str(int(settings.image_size / float(match[1] or 1) + 1e-6)), text)

    return dataclasses.replace(settings, pp_train=filled(pp_train), pp_eval=filled(pp_eval))


def resolve_shuffle_block(settings: TrainSettings, data_is_local: bool) -> TrainSettings:
    default = 1 if data_is_local else _REMOTE_SHUFFLE_BLOCK
    return dataclasses.replace(settings, shuffle_block=settings.shuffle_block or default)


def examples_per_step(settings: TrainSettings) -> int:
    return settings.batch_size // settings.augment_repeats


def resolve_length(settings: TrainSettings, typed: Collection[str], examples: int) -> TrainSettings:
    steps = (
        max(1, round(min(settings.epochs, 1e30) * examples / examples_per_step(settings)))
        if settings.epochs
        else settings.max_iters
    )
    if not STEPS.holds(steps):
        raise FlagFault(f"--epochs={settings.epochs:g} makes {steps:.3g} steps, but a run must have {STEPS.wording}.")
    warmup = settings.warmup_steps
    if warmup >= steps:
        if "warmup_steps" in typed:
            raise FlagFault(f"--warmup_steps={warmup} must be less than the run's {counted(steps, 'step')}.")
        warmup = steps // 10
        notice(f"the warm-up shrinks from {settings.warmup_steps} to {warmup} steps to fit a run of {steps}.")
    return dataclasses.replace(settings, max_iters=steps, warmup_steps=warmup)


def resolve_micro_batch(settings: TrainSettings, typed: Collection[str], devices: int) -> TrainSettings:
    batch = settings.batch_size
    share, remainder = divmod(batch, devices)
    if remainder:
        raise FlagFault(
            f"--batch_size={batch} does not divide among {devices} devices. Use a multiple of {devices} such as "
            f"{(share + 1) * devices}, or --num_devices={_largest_divisor(batch, devices)}."
        )
    wanted = settings.micro_batch_size or share
    fitting = _largest_divisor(share, wanted)
    if fitting != wanted:
        misfit = f"does not divide a device's share of {share} (batch {batch} on {counted(devices, 'device')})"
        if "micro_batch_size" in typed:
            raise FlagFault(f"--micro_batch_size={wanted} {misfit}. Use {fitting}, or leave the flag out.")
        notice(
            f"the micro-batch size {wanted} {misfit}, so it falls to {fitting}. The examples and their order stay "
            "the same; BatchNorm statistics, dropout and mixing are per micro-batch, so the steps will differ."
        )
    return dataclasses.replace(settings, micro_batch_size=fitting)


def resolve_backbone_rate(settings: TrainSettings, request: TrainRequest, largest_rate: float) -> TrainSettings:
    """A recipe's rate suits its own weights, and could wreck the ones that the user has put in their place."""
    is_chosen = "initial_lr" in request.typed or "backbone_lr_scale" in {**request.typed, **request.from_recipe}
    is_swapped = request.from_recipe.get("init_from") not in (None, settings.init_from)
    if is_chosen or not is_swapped or settings.optimizer != "adamw" or settings.initial_lr <= largest_rate:
        return settings
    scale = float(f"{largest_rate / settings.initial_lr:.1g}")
    notice(f"the recipe's rate is too high for these weights, so --backbone_lr_scale is {scale}.")
    return dataclasses.replace(settings, backbone_lr_scale=scale)


def check_batch_augmentation(settings: TrainSettings) -> None:
    batch, micro, repeats = (
        settings.batch_size,
        settings.micro_batch_size or settings.batch_size,
        settings.augment_repeats,
    )
    if batch % repeats:
        raise FlagFault(
            f"--batch_size={batch} counts the copies, so it must be a multiple of --augment_repeats={repeats}, "
            f"such as {(batch // repeats + 1) * repeats}."
        )
    if (settings.mixup_alpha or settings.cutmix_alpha) and micro < 2 * repeats:
        raise FlagFault(
            f"MixUp and CutMix take partners from the same micro-batch, which must hold two examples: at least "
            f"{2 * repeats} images, not {micro}. Raise --micro_batch_size or --batch_size, or use fewer devices."
        )


def note_unused(settings: TrainSettings, typed: Collection[str]) -> None:
    """Tells the user of typed flags that this model does not read."""
    unused = {
        name: f"--task={settings.task}"
        for task, names in TASK_SETTINGS.items()
        if task != settings.task and settings.task in TASK_SETTINGS
        for name in names
    }
    if settings.task == "delf" and not settings.delg_global_features:
        names = [name for name in TASK_SETTINGS["delf"] if name.startswith("delg_") and name != "delg_global_features"]
        unused |= dict.fromkeys(names, "DELF; add --delg_global_features for DELG")
    if settings.lr_schedule != "step":
        unused["lr_drops"] = f"--lr_schedule={settings.lr_schedule}"
    for name in typed:
        if name in unused:
            notice(f"--{name} has no effect on {unused[name]}.")


def _largest_divisor(number: int, at_most: int) -> int:
    return next(size for size in range(min(number, at_most), 0, -1) if number % size == 0)
