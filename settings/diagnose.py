"""The settings of `diagnose`, beside those of `train`."""

import dataclasses

from settings.options import POSITIVE, option
from settings.request import TrainRequest


@dataclasses.dataclass(frozen=True)
class DiagnoseSettings:
    seconds_per_stage: float = option(4.0, "How long to time each stage. Longer is steadier.", bound=POSITIVE)


@dataclasses.dataclass(frozen=True)
class DiagnoseRequest:
    training: TrainRequest
    own: DiagnoseSettings
