"""The flags of `predict` and `eval`, and those that choose a trained model."""

import dataclasses
import re

from ..base.errors import UsageError
from .build import LOOKALIKE, RANDOM, SourceFlags
from .layers import TrainRequest
from .options import BATCH, DEVICES, POSITIVE, SHARE, CommandSettings, Patterns, Values, option, options_of, up_to
from .train import TrainFlags

NEWEST, BEST = "newest", "best"
IMAGES_HELP = "Image files, folders or globs, separated by commas."
EXPAND_HELP = "Retrieval: centre the descriptors, and blend each with this many neighbours, such as 7."
NEIGHBOURS = up_to(100, least=0)


@dataclasses.dataclass(frozen=True)
class DeviceFlags:
    HEADING = "Hardware"

    num_devices: int = option(
        0, "Use the first N GPUs or, without GPUs, N logical CPUs. Default: all GPUs.", bound=DEVICES
    )


@dataclasses.dataclass(frozen=True)
class ModelChoice(CommandSettings):
    HEADING = "The model"

    logdir: str = option("", "The run whose model to use.", is_path=True)
    init_from: str = option(
        "", "In place of a run: hf:OWNER/NAME, a folder of such files, or a weights file.", is_path=True
    )
    ckpt_path: str = option("", "The same as --init_from, as DELF's exporters call it.", is_path=True)
    checkpoint: str = option("", "newest, best, or a step. Default: best if --patience stopped the run, else newest.")
    ema: bool | None = option(
        None, "Use the moving average of the weights. Default: only for `best`, if the average scored best."
    )
    plugin: tuple[str, ...] = option(
        (), "A Python file that the model needs, or none. Default: the run's.", is_repeatable=True
    )
    white_level: float = option(
        0.0, "In images of more than 8 bits, the value that becomes white. Default: the run's.", bound=POSITIVE
    )
    request: TrainRequest = dataclasses.field(default_factory=TrainRequest)  # The flags of `train` it also takes.

    @property
    def origin(self) -> str:
        return self.logdir or self.init_from or self.ckpt_path

    @property
    def overrides(self) -> Values:
        """The typed flags that replace the settings that the weights suggest."""
        return {name: v for name, v in self.request.typed.items() if options_of(TrainFlags)[name].overrides_weights}

    @property
    def choice_of_weights(self) -> list[str]:
        """The given flags that choose among a run's weights."""
        return ["checkpoint"] * bool(self.checkpoint) + ["ema"] * bool(self.ema)

    def check(self) -> None:
        if sum(map(bool, (self.logdir, self.init_from, self.ckpt_path))) != 1:
            raise UsageError("Name the model with either --logdir or --init_from.")
        if not re.fullmatch(rf"{NEWEST}|{BEST}|[0-9]*", self.checkpoint):
            raise UsageError(f"--checkpoint={self.checkpoint} must be {NEWEST}, {BEST} or a step.")
        if not self.logdir and (self.ema or self.checkpoint not in ("", NEWEST)):
            raise UsageError("--checkpoint and --ema choose among a run's weights. Name the run with --logdir.")
        if self.logdir and self.overrides:
            raise UsageError(
                f"--{min(self.overrides)} goes with --init_from. A run's config.json has its own settings."
            )


@dataclasses.dataclass(frozen=True)
class PredictSettings(DeviceFlags, ModelChoice):
    HEADING = "The images"

    images: Patterns = option((), IMAGES_HELP, is_required=True)
    batch_size: int = option(32, "Images at a time on each device.", bound=BATCH)
    top_k: int = option(1, "Also list this many likeliest classes, under `top`.", bound=POSITIVE)
    heat_maps: str = option("", "Folder for a PNG of each photo that shows where the model looked.", is_path=True)
    min_score: float | None = option(
        None, "The least score that gives a label. Default: 0, or 0.5 for a multi-label model.", bound=SHARE
    )


@dataclasses.dataclass(frozen=True)
class ScoredFlags(DeviceFlags, SourceFlags):
    """What `eval` and `compare` have in common."""

    HEADING = "Scoring"

    request: TrainRequest = dataclasses.field(default_factory=TrainRequest)
    batch_size: int = option(32, "Images at a time on each device.", bound=BATCH)
    expand: int = option(0, EXPAND_HELP, bound=NEIGHBOURS)
    retrieval: bool | None = option(
        None, "Score --source as `search` would. Default: unless the model is a plain classifier of its classes."
    )
    split_by: str = option(
        "",
        "`random` counts each photo as unrelated to the others. Default: look-alikes count as one scene.",
        choices=(RANDOM, LOOKALIKE),
    )

    def check_scored(self) -> None:
        self.require_source()
        named = [name for name in self.request.typed if options_of(TrainFlags)[name].names_scored_set]
        if self.source and named:
            raise UsageError(f"Give --source or --{named[0]}, not both.")
        if self.retrieval and not self.source:
            raise UsageError("--retrieval needs --source. For records, name a query and an index pattern instead.")
        if self.expand and self.retrieval is False:
            raise UsageError("--expand is for retrieval, which --noretrieval turns off. Drop one of the two.")


@dataclasses.dataclass(frozen=True)
class EvalSettings(ScoredFlags, ModelChoice):
    HEADING = "Scoring"

    unknown: Patterns = option((), f"Photos of no known class, to find a --min_score with. {IMAGES_HELP}")
    keep_known: float = option(0.95, "The share of the known photos that reach that --min_score.", bound=SHARE)
    output: str = option(
        "", "Folder for the report. Default: LOGDIR/eval, or one in it if that is about other data.", is_path=True
    )

    def check(self) -> None:
        super().check()
        self.check_scored()
        if self.keep_known != EvalSettings.keep_known and not self.unknown:
            raise UsageError("--keep_known sets the threshold against unknown photos. Name those with --unknown.")
