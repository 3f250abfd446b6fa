"""The settings of commands that use a trained model."""

import dataclasses
import re

from base.faults import FlagFault
from settings.options import BATCH, IMAGE_SIDE, POSITIVE, WIDTH, Patterns, Values, option

NEWEST, BEST = "newest", "best"
_OVERRIDES = (
    *("image_size", "pp_eval", "value_range", "loss", "delg_gem_power", "block3_strides", "delg_global_features"),
    *("delg_embedding_layer_dim", "use_autoencoder", "autoencoder_dimensions", "local_feature_map_channels"),
)


@dataclasses.dataclass(frozen=True)
class ModelChoice:
    logdir: str = option("", "The run whose model to use.", is_path=True)
    init_from: str = option(
        "", "In place of a run: hf:OWNER/NAME, a folder of such files, or a weights file.", is_path=True
    )
    checkpoint: str = option(NEWEST, "Which of the run's checkpoints: newest, best, or a step.")
    ema: bool | None = option(None, "Use the averaged weights. Default: only if they are what made `best` the best.")
    plugin: tuple[str, ...] = option(
        (), "A Python file that the model needs. Default: the run's. Or none.", is_repeatable=True
    )
    ckpt_path: str = option("", "The name that DELF's exporters give to --init_from.", is_path=True)
    image_size: int = option(0, "With --init_from: side of the images that the model sees.", bound=IMAGE_SIDE)
    pp_eval: str = option("", "With --init_from: the preprocessing string.")
    value_range: str = option("", "With --init_from: the op that normalises, if the weights do not state it.")
    loss: str = option("", "With --init_from: how logits become scores.", choices=("softmax", "sigmoid"))
    delg_gem_power: float = option(0.0, "With --init_from: the power that DELG was trained with.", bound=POSITIVE)
    block3_strides: bool | None = option(None, "With --init_from: whether DELF was trained with this flag.")
    delg_global_features: bool | None = option(None, "With --init_from: as in DELF's exporters; the weights tell.")
    delg_embedding_layer_dim: int = option(0, "With --init_from: the same.", bound=WIDTH)
    use_autoencoder: bool | None = option(None, "With --init_from: the same.")
    autoencoder_dimensions: int = option(0, "With --init_from: the same.", bound=WIDTH)
    local_feature_map_channels: int = option(0, "With --init_from: the same.", bound=WIDTH)

    def __post_init__(self) -> None:
        if self.ckpt_path and self.init_from:
            raise FlagFault("--ckpt_path is another name for --init_from. Give one of them.")
        object.__setattr__(self, "init_from", self.init_from or self.ckpt_path)

    @property
    def overrides(self) -> Values:
        """The settings of `train` that were given, in place of what weights suggest."""
        values = {name: getattr(self, name) for name in _OVERRIDES}
        return {name: value for name, value in values.items() if value != getattr(ModelChoice, name)}

    def check(self) -> None:
        if self.overrides and not self.init_from:
            raise FlagFault(f"--{min(self.overrides)} goes with --init_from. A run's config.json has its own settings.")
        if bool(self.logdir) == bool(self.init_from):
            raise FlagFault("Name the model with either --logdir or --init_from.")
        if not re.fullmatch(rf"{NEWEST}|{BEST}|[0-9]+", self.checkpoint):
            raise FlagFault(f"--checkpoint={self.checkpoint} must be {NEWEST}, {BEST} or a step.")
        if self.init_from and (self.checkpoint != NEWEST or self.ema):
            raise FlagFault("--checkpoint and --ema choose among a run's weights. Name the run with --logdir.")


@dataclasses.dataclass(frozen=True)
class PredictSettings(ModelChoice):
    images: Patterns = option((), "Image files, folders or globs, separated by commas.")
    batch_size: int = option(32, "Images at a time.", bound=BATCH)
    top_k: int = option(1, "Also list this many likeliest classes, under `top`.", bound=POSITIVE)

    def check(self) -> None:
        super().check()
        if not self.images:
            raise FlagFault("Name the images with --images: files, folders or globs, separated by commas.")
