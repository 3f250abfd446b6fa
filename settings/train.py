"""The flags of `train`. Those of the data and the model have files of their own."""

import dataclasses

from . import forms
from .build import RecordFlags, SourceFlags
from .data import DataFlags, PreprocessingFlags
from .model import ClassifierFlags, DelfFlags, ModelFlags
from .options import (
    ANNOUNCED,
    BATCH,
    DEVICES,
    FACTOR,
    FIXED,
    FORGOTTEN,
    FRACTION,
    FREE,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    SHARE,
    STEPS,
    STEPS_OR_NONE,
    option,
)

STRATEGIES = ("auto", "mirrored", "multi_worker", "tpu")
PRECISIONS = ("auto", "float32", "mixed_bfloat16", "mixed_float16")
OPTIMIZERS = ("sgd", "adamw", "lamb", "lars")
SPEED, ACCURACY = "speed", "accuracy"
SCHEDULES = ("linear", "cosine", "constant", "step")


@dataclasses.dataclass(frozen=True)
class RunFlags:
    HEADING = "The run"

    logdir: str = option("", "Folder of the run. If it holds one, training resumes.", FORGOTTEN, is_path=True)
    recipe: str = option("", "A recipe's name, such as demo, or the path of a file of flags.", FREE, is_path=True)
    adapt: str = option(
        forms.NONE,
        "What to aim for in choosing a new run's weights, crops, flips and length from its training photos.",
        FREE,
        choices=(forms.NONE, SPEED, ACCURACY),
    )
    debug: bool = option(False, "Run eagerly. A new run also gets batch 4, 100 steps and short intervals.", ANNOUNCED)
    seed: int = option(0, "Seeds the initial weights, the order of the data and all augmentation.", FIXED, SEED)


@dataclasses.dataclass(frozen=True)
class OptimizerFlags:
    HEADING = "Optimiser"

    batch_size: int = option(32, "Examples per step, over all devices.", FIXED, BATCH, debug=4)
    optimizer: str = option("sgd", "SGD and LARS have momentum 0.9.", choices=OPTIMIZERS)
    initial_lr: float = option(0.01, "Learning rate at the start, or after the warm-up.", ANNOUNCED, NOT_NEGATIVE)
    lr_schedule: str = option("linear", "How the learning rate falls.", ANNOUNCED, choices=SCHEDULES)
    lr_drops: str = option(
        "0.33,0.67,0.89",
        "Fractions of the run at which `step` divides the learning rate by ten.",
        ANNOUNCED,
        validate=forms.drop_shares,
        needs=("lr_schedule", "step"),
    )
    backbone_lr_scale: float = option(1.0, "Multiplies the learning rate for the backbone.", ANNOUNCED, NOT_NEGATIVE)
    warmup_steps: int = option(0, "Steps over which the learning rate rises from zero.", ANNOUNCED, STEPS_OR_NONE)
    weight_decay: float = option(
        0.0, "An L2 penalty for SGD and LARS; decoupled for AdamW and LAMB.", ANNOUNCED, NOT_NEGATIVE
    )
    weight_decay_mask: str = option(
        "(kernel|cosine_weights)$",
        "Regular expression for the weights that decay.",
        ANNOUNCED,
        validate=forms.check_regular_expression,
    )
    clip_norm: float = option(10.0, "Largest global norm of the gradient; 0 for no limit.", ANNOUNCED, NOT_NEGATIVE)
    label_smoothing: float = option(0.0, "Share of each label spread over all classes.", ANNOUNCED, FRACTION)
    ema_decay: float = option(0.0, "Keep a moving average of the weights, and validate it too.", FIXED, FRACTION)
    layer_decay: float = option(
        1.0, "Multiplies the learning rate once for each block from the top of the backbone down.", ANNOUNCED, FACTOR
    )
    class_balance: float = option(
        0.0, "Draw rare classes more often: 0 takes the data as it is, and 1 all classes equally.", ANNOUNCED, SHARE
    )
    images_per_class: int = option(
        0, "Each batch has this many photos of each of its classes. Default: 4 for a pair loss.", FIXED, BATCH
    )


@dataclasses.dataclass(frozen=True)
class LengthFlags:
    HEADING = "Length, logging and saving"

    max_iters: int = option(500_000, "Length of the run in steps.", ANNOUNCED, STEPS, excludes="epochs", debug=100)
    epochs: float = option(
        0.0, "Length of the run in passes over the data, in place of steps.", FREE, POSITIVE, excludes="max_iters"
    )
    stop_at: int = option(0, "Save and stop at this step without changing the schedule.", FORGOTTEN, STEPS)
    report_interval: int = option(100, "Steps between reports.", FREE, STEPS, debug=10)
    eval_interval: int = option(1000, "Steps between validations.", FREE, STEPS, debug=10)
    save_interval: int = option(1000, "Steps between checkpoints.", FREE, STEPS, debug=1)
    layer_norms: bool = option(False, "Also report each layer's gradient, update and weight norm.", FREE)
    profile_steps: str = option(
        "", "FIRST,LAST: capture a TensorBoard profile of these steps.", FORGOTTEN, validate=forms.profiled_steps
    )
    patience: int = option(0, "Stop after this many validations without gain; 0 for never.", ANNOUNCED, STEPS_OR_NONE)


@dataclasses.dataclass(frozen=True)
class HardwareFlags:
    HEADING = "Hardware"

    strategy: str = option("auto", "How to distribute the work.", FORGOTTEN, choices=STRATEGIES, per_host=True)
    tpu: str = option("", "`local` on a TPU VM, or the name of a pod.", FORGOTTEN)
    worker_timeout: float = option(
        120.0, "Seconds to wait for the other workers to arrive.", FORGOTTEN, POSITIVE, per_host=True
    )
    num_devices: int = option(
        0, "Use the first N GPUs or, without GPUs, N logical CPUs.", FORGOTTEN, DEVICES, per_host=True
    )
    micro_batch_size: int = option(
        0, "Examples per forward pass, for gradient accumulation. Default: a device's share.", ANNOUNCED, BATCH
    )
    precision: str = option(
        "float32",
        "The type that layers compute in. `auto`: 16 bits on hardware that has them.",
        ANNOUNCED,
        choices=PRECISIONS,
    )
    jit_compile: bool | None = option(None, "Compile the step with XLA. Default: on GPUs.", FREE)
    deterministic: bool = option(False, "Give the same bits on any number of devices and cores.", ANNOUNCED)
    cpu_threads: int = option(
        4, "Threads for each op on a CPU. The bits depend on it.", ANNOUNCED, DEVICES, needs=("deterministic", True)
    )


@dataclasses.dataclass(frozen=True)
class TrainFlags(
    HardwareFlags,
    LengthFlags,
    OptimizerFlags,
    DelfFlags,
    ClassifierFlags,
    ModelFlags,
    PreprocessingFlags,
    RecordFlags,
    SourceFlags,
    DataFlags,
    RunFlags,
):
    """All flags, as they were given. A dataclass lists the fields of its last base first."""


@dataclasses.dataclass(frozen=True)
class TrainSettings(TrainFlags):
    """All flags, resolved: what depends on the data, the devices or the weights has its final value.

    `planning.plan.plan_run` makes them, config.json records them, and the trainer and the tasks read them.
    """

    @property
    def is_head_alone(self) -> bool:
        """Whether its one step serves only to save the fitted head."""
        return self.fit_head and self.max_iters == 1 and not self.initial_lr
