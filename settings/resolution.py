"""The rules for settings that depend on the data, the devices or each other. `planning.plan` applies them."""

import math
import re
from collections.abc import Collection

from ..base.console import counted, notice
from ..base.errors import UsageError
from .build import SOURCE_OPTIONS
from .forms import NONE
from .options import STEPS, Values, options_of
from .train import TrainFlags

DELF_TRAIN = (
    'decode_jpeg_and_inception_crop({image_size}, area_min=8, ratio_max=1.3333, coverage=0.1, method="area")'
    "|{value_range}"
)
DELF_EVAL = "decode|resize({image_size})|{value_range}"
REMOTE_SHUFFLE_BLOCK = 32
_MOST_VALIDATIONS = 100
_SIZE_PLACEHOLDER = re.compile(r"\{image_size(?:/(\d*\.?\d*[1-9]\d*(?:\.0*)?))?\}")


def refuse_splits_without_dataset(flags: TrainFlags, typed: Collection[str]) -> None:
    for name in ("train_split", "validation_split"):
        if name in typed and not flags.dataset and getattr(flags, name) != NONE:
            raise UsageError(
                f"--{name} names a part of --dataset, which is not given. For record files, use a pattern."
            )


def preprocessing_strings(flags: TrainFlags) -> Values:
    """`pp_train` and `pp_eval`, with their defaults and placeholders filled in."""
    pp_eval = flags.pp_eval or DELF_EVAL
    pp_train = (flags.pp_train or DELF_TRAIN) if flags.use_augmentation else pp_eval

    def filled(text: str) -> str:
        text = text.replace("{value_range}", flags.value_range)
        # The epsilon keeps 224 / (224 / 256) from being rounded down to 255.
        return _SIZE_PLACEHOLDER.sub(lambda match: str(int(flags.image_size / float(match[1] or 1) + 1e-6)), text)

    return {"pp_train": filled(pp_train), "pp_eval": filled(pp_eval)}


def examples_per_step(flags: TrainFlags) -> int:
    return flags.batch_size // flags.augment_repeats


def run_length(flags: TrainFlags, typed: Collection[str], examples: int) -> Values:
    """`max_iters` and `warmup_steps`."""
    steps, warmup = flags.max_iters, flags.warmup_steps
    if flags.epochs:
        steps = max(1, round(min(flags.epochs, 1e30) * examples / examples_per_step(flags)))
    if not STEPS.holds(steps):
        raise UsageError(f"--epochs={flags.epochs:g} makes too many steps: a run must have {STEPS.wording}.")
    if warmup >= steps:
        if "warmup_steps" in typed:
            raise UsageError(f"--warmup_steps={warmup} must be less than the run's {counted(steps, 'step')}.")
        warmup = steps // 10
        notice(f"the warm-up shrinks from {flags.warmup_steps} to {warmup} steps to fit a run of {steps}.")
    return {"max_iters": steps, "warmup_steps": warmup}


def eval_interval(flags: TrainFlags, steps: int, examples: int, searched: int = 0) -> int:
    """Every epoch if that is sooner, but not so often that the run does little else.

    `searched` is the number of photos that a validation describes for search, each as dear as one or two in training.
    """
    epoch, search = (-(-count // examples_per_step(flags)) for count in (examples, 2 * searched))
    return max(search, min(flags.eval_interval, max(epoch, steps // _MOST_VALIDATIONS)))


def micro_batch_size(flags: TrainFlags, typed: Collection[str], devices: int) -> int:
    batch = flags.batch_size
    share, remainder = divmod(batch, devices)
    if remainder:
        raise UsageError(
            f"--batch_size={batch} does not divide among {devices} devices. Use a multiple of {devices} such as "
            f"{(share + 1) * devices}, or --num_devices={largest_divisor(batch, devices)}."
        )
    wanted = flags.micro_batch_size or share
    fitting = largest_divisor(share, wanted)
    if fitting != wanted:
        problem = f"does not divide a device's share of {share} (batch {batch} on {counted(devices, 'device')})"
        if "micro_batch_size" in typed:
            raise UsageError(f"--micro_batch_size={wanted} {problem}. Use {fitting}, or leave the flag out.")
        if flags.deterministic:
            raise UsageError(
                f"The micro-batch size {wanted} {problem}, and with another a deterministic run has other bits. Use "
                f"--num_devices={largest_divisor(batch // math.gcd(batch, wanted), devices)}, or accept other bits "
                f"with --micro_batch_size={fitting}."
            )
        notice(
            f"the micro-batch size {wanted} {problem}, so it falls to {fitting}. The examples and their order stay "
            "the same; BatchNorm statistics, dropout and mixing are per micro-batch, so the steps will differ."
        )
    return fitting


def multi_label_settings(flags: TrainFlags, typed: Values, suits_task: bool) -> Values:
    """For a run whose images have any number of labels."""
    if not suits_task:
        raise UsageError(
            f"--task={flags.task} needs one label an image, but this run has several. Set --task=classify."
        )
    if flags.images_per_class:
        raise UsageError("--images_per_class needs one label an image, but this run has several. Leave the flag out.")
    if typed.get("loss") == "softmax" or typed.get("multi_label") is False:
        flag = "--loss=softmax" if typed.get("loss") == "softmax" else "--nomulti_label"
        raise UsageError(f"{flag} needs one label an image, but this run has several. Leave the flag out.")
    return {"multi_label": True, "loss": "sigmoid"}


def prior_bias(examples_per_class: float, examples: int) -> float:
    """The log-odds of a yes. From a bias of 0, the first steps would bend the backbone towards saying no."""
    return round(math.log((examples_per_class + 1) / (examples - examples_per_class + 1)), 1)


def check_batch_augmentation(flags: TrainFlags, micro_batch: int) -> None:
    batch, repeats = flags.batch_size, flags.augment_repeats
    if batch % repeats:
        raise UsageError(
            f"--batch_size={batch} counts the copies, so it must be a multiple of --augment_repeats={repeats}, "
            f"such as {(batch // repeats + 1) * repeats}."
        )
    if (flags.mixup_alpha or flags.cutmix_alpha) and micro_batch < 2 * repeats:
        raise UsageError(
            f"MixUp and CutMix take partners from the same micro-batch, which must hold two examples: at least "
            f"{2 * repeats} images, not {micro_batch}. Raise --micro_batch_size or --batch_size, or use fewer devices."
        )


def usual_images_per_class(flags: TrainFlags) -> int:
    """For a pair loss. Four if that divides the batch and leaves it two classes."""
    examples = examples_per_step(flags)
    return next((k for k in (4, 3, 5, 2) if examples % k == 0 and examples >= 2 * k), 2)


def check_pairs(flags: TrainFlags, typed: Values, has_batch_loss: bool) -> None:
    if flags.delg_global_features and typed.get("delg_global_features") is False:
        raise UsageError(
            "Pair losses and sub-centres are DELG's. For plain DELF, add --descriptor_loss=arcface --sub_centers=1."
        )
    examples, each = examples_per_step(flags), flags.images_per_class
    if each and (examples % each or examples < 2 * each):
        size = max(2, -(-examples // each)) * each * flags.augment_repeats
        raise UsageError(
            f"--batch_size={flags.batch_size} must hold two or more classes of {each} photos each "
            f"(--images_per_class), and no rest. Use one such as --batch_size={size}."
        )
    if each and flags.class_balance:
        raise UsageError(
            f"--images_per_class={each}, which a pair loss turns on, draws all classes equally often, and does not go "
            "with --class_balance. Leave one of them out."
        )
    if has_batch_loss and (flags.mixup_alpha or flags.cutmix_alpha):
        raise UsageError(
            "A loss over the batch needs one class for each image, so it does not go with --mixup_alpha or "
            "--cutmix_alpha. Set them to 0."
        )
    if flags.descriptor_loss != "arcface" and each == 1 and flags.augment_repeats == 1:
        raise UsageError("With --images_per_class=1, a pair loss has no pair of one class. Use 2 or more.")


def check_fit_head(flags: TrainFlags, classes_with_photos: int) -> None:
    if flags.task != "classify" or flags.loss != "softmax" or not flags.weight_source or classes_with_photos < 2:
        raise UsageError(
            "--fit_head needs --task=classify, the softmax loss, photos of two or more classes and --init_from. "
            "Leave it out."
        )


def check_patience(flags: TrainFlags, typed: Collection[str], has_validation: bool) -> None:
    if flags.patience and not has_validation:
        problem = f"--patience={flags.patience} counts validations, but the run has no validation data"
        if "patience" in typed:
            raise UsageError(f"{problem}. Add --validation_file_pattern, or leave the flag out.")
        notice(f"{problem}, so it goes on to its end.")


def note_unused(flags: TrainFlags, typed: Collection[str], of_other_tasks: Collection[str]) -> None:
    """Tells the user of typed flags that this run does not read."""
    for name in typed:
        needs = options_of(TrainFlags)[name].needs
        if name in of_other_tasks:
            notice(f"--{name} has no effect on --task={flags.task}.")
        elif needs and getattr(flags, needs[0]) != needs[1]:
            notice(f"--{name} has no effect without --{needs[0]}={needs[1]}.")
    note_needing_source(flags, typed)


def note_needing_source(flags: TrainFlags, typed: Collection[str]) -> None:
    for name in typed:
        if name in SOURCE_OPTIONS and not flags.source:
            notice(f"--{name} has no effect without --source.")


def largest_divisor(number: int, at_most: int) -> int:
    return next(size for size in range(min(number, at_most), 0, -1) if number % size == 0)
