"""The flags of `compare` and `replay`."""

import dataclasses

from ..base.errors import UsageError
from .inference import DeviceFlags, ScoredFlags
from .layers import TrainRequest
from .options import STEPS, CommandSettings, option


@dataclasses.dataclass(frozen=True)
class CompareSettings(ScoredFlags, CommandSettings):
    HEADING = "The comparison"

    runs: tuple[str, ...] = option(
        (), "Two or more logdirs, or whatever --init_from takes. They may follow the command.", is_repeatable=True
    )
    output: str = option("compare", "Folder for report.html and photos.csv.", is_path=True)
    plugin: tuple[str, ...] = option(
        (), "A Python file that a model needs, or none. Default: each run's.", is_repeatable=True
    )

    def check(self) -> None:
        if len(self.runs) < 2:
            raise UsageError("Name two or more runs, as in `compare runs/a runs/b`. `eval` scores one.")
        self.check_scored()


@dataclasses.dataclass(frozen=True)
class ReplaySettings(DeviceFlags, CommandSettings):
    HEADING = "The step"

    request: TrainRequest = dataclasses.field(default_factory=TrainRequest)
    logdir: str = option("", "The run, which is only read.", is_path=True, is_required=True)
    step: int = option(0, "The step to take again.", bound=STEPS, is_required=True)
    output: str = option("replay", "Folder for batch.csv and batch.png.", is_path=True)
