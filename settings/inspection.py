"""The flags of `check` and `diagnose`, which look at a run without training it and take all its flags too."""

import dataclasses

from .layers import TrainRequest
from .options import POSITIVE, CommandSettings, option


@dataclasses.dataclass(frozen=True)
class CheckSettings(CommandSettings):
    request: TrainRequest
    output: str = option("", "A .png or .jpg file for a contact sheet of augmented training examples.", is_path=True)


@dataclasses.dataclass(frozen=True)
class DiagnoseSettings(CommandSettings):
    request: TrainRequest
    seconds_per_stage: float = option(4.0, "How long to time each stage. Longer is steadier.", bound=POSITIVE)
