"""The flags of `check`, `audit` and `diagnose`, which look at a run without training it and take its flags too."""

import dataclasses

from ..base.errors import UsageError
from .forms import NONE
from .inference import DeviceFlags
from .layers import TrainRequest
from .options import IMAGE_SIDE, POSITIVE, CommandSettings, option, options_of
from .train import TrainFlags

_NO_SET = (NONE, (NONE,))


@dataclasses.dataclass(frozen=True)
class CheckSettings(CommandSettings):
    request: TrainRequest
    output: str = option("", "A .png or .jpg file for a contact sheet of augmented training examples.", is_path=True)
    strict: bool = option(False, "Fail on warnings too: shared groups, classes that a set lacks, and imbalance.")


@dataclasses.dataclass(frozen=True)
class AuditSettings(DeviceFlags, CommandSettings):
    HEADING = "The audit"

    request: TrainRequest = dataclasses.field(default_factory=TrainRequest)
    output: str = option("audit", "Folder for findings.csv and report.html.", is_path=True)
    init_from: str = option("", "Weights or a run to compare the images with. Default: a ResNet-18.", is_path=True)
    image_size: int = option(0, "Side at which those weights see the images. Default: theirs.", bound=IMAGE_SIDE)
    plugin: tuple[str, ...] = option((), "A Python file that those weights need.", is_repeatable=True)

    def check(self) -> None:
        if not (self.request.names_training_data or self.request.flags.logdir):
            raise UsageError("Name the images with --source, --train_file_pattern, --dataset or a run's --logdir.")
        self.request.flags.require_source()
        if self.request.flags.source and (records := self._typed_sets()):
            raise UsageError(
                f"--source cannot be compared with the records of --{records[0]}. Give a source that has all the "
                "splits, or `build` it and name the records with --train_file_pattern."
            )

    def _typed_sets(self) -> list[str]:
        typed = self.request.typed
        return [name for name in typed if options_of(TrainFlags)[name].names_scored_set and typed[name] not in _NO_SET]


@dataclasses.dataclass(frozen=True)
class DiagnoseSettings(CommandSettings):
    request: TrainRequest
    seconds_per_stage: float = option(4.0, "How long to time each stage. Longer is steadier.", bound=POSITIVE)
