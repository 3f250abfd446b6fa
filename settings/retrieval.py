"""The settings of the commands that score, export and search with a trained model."""

import dataclasses
import os
from typing import NamedTuple

from base.faults import FlagFault
from settings.options import BATCH, NOT_NEGATIVE, POSITIVE, Bound, Patterns, Values, option
from settings.predict import ModelChoice

CLASSIFIER, GLOBAL, LOCAL, BOTH = EXPORT_KINDS = ("classifier", "global", "local", "local_and_global")
PROTOCOLS = ("gld_retrieval", "gld_recognition", "revisited")
_SHARE = Bound("from 0 to 1", lambda value: 0 <= value <= 1)
_IMAGES = "Image files, folders or globs, separated by commas."
# The flags of `train` that `eval` takes: first those that name data, then those that describe it.
EVAL_SETS = (
    *("validation_file_pattern", "dataset", "validation_split", "extra_validation"),
    *("query_file_pattern", "index_file_pattern"),
)
EVAL_DATA_SETTINGS = (
    *EVAL_SETS,
    "data_dir",
    "image_key",
    "label_key",
    "label_offset",
    "max_bad_records",
    "num_devices",
)


@dataclasses.dataclass(frozen=True)
class EvalSettings(ModelChoice):
    batch_size: int = option(32, "Images at a time on each device.", bound=BATCH)
    output: str = option("", "Folder for per_class.csv and confusion.csv. Default: LOGDIR/eval.", is_path=True)


class EvalRequest(NamedTuple):
    own: EvalSettings
    data: Values


@dataclasses.dataclass(frozen=True)
class ExportSettings(ModelChoice):
    export_path: str = option("", "The folder of a SavedModel, or the file of a TFLite model.", is_path=True)
    export_kind: str = option("", "Default: classifier, or local_and_global for DELF.", choices=EXPORT_KINDS)
    export_format: str = option("", "Default: by the path's suffix.", choices=("saved_model", "tflite"))
    overwrite: bool = option(False, "Replace an earlier export at that path.")
    iou: float = option(1.0, "Local features: suppress boxes that overlap a better one more.", bound=_SHARE)
    input_scales_list: str = option("", "Global: scales to build in, such as 0.7071,1,1.4142.")
    multi_scale_pool_type: str = option("None", "Global: how to pool the scales.", choices=("None", "average", "sum"))
    normalize_global_descriptor: bool = option(False, "Global: L2-normalise, after any pooling.")

    @property
    def is_tflite(self) -> bool:
        return self.export_format == "tflite" or (not self.export_format and self.export_path.endswith(".tflite"))

    def check(self) -> None:
        super().check()
        if not self.export_path:
            raise FlagFault("Say where the model should go with --export_path.")
        if self.is_tflite and self.export_kind in (LOCAL, BOTH):
            raise FlagFault("TFLite takes --export_kind=classifier or global. Export local features as a SavedModel.")
        if self.input_scales_list:
            parse_scales(self.input_scales_list, "input_scales_list")


@dataclasses.dataclass(frozen=True)
class IndexSettings(ModelChoice):
    images: Patterns = option((), _IMAGES)
    index_path: str = option("", "Folder of the index. If it holds one, new photos are added.", is_path=True)
    scales: str = option("", "Scales to pool the descriptor over. Default: 0.7071,1,1.4142.")
    max_side: int = option(0, "Only shrink photos, to this side. Default: resize to the model's size.", bound=POSITIVE)

    def check(self) -> None:
        if self.logdir or self.init_from or self.overrides:  # An index that exists knows its model.
            super().check()
        _require(self, "images", "index_path")
        if self.scales:
            parse_scales(self.scales, "scales")


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    index_path: str = option("", "The folder that `index` made.", is_path=True)
    images: Patterns = option((), f"The queries. {_IMAGES}")
    top_k: int = option(10, "Results for each query.", bound=POSITIVE)
    rerank: int = option(
        0, "Verify this many of the best with local features, and sort by inliers.", bound=NOT_NEGATIVE
    )
    report: str = option("", "An HTML file to show the results in.", is_path=True)
    crops: str = option("", "Ground truth of Revisited Oxford or Paris: search with its query crops.", is_path=True)
    plugin: tuple[str, ...] = option(
        (), "A Python file that the model needs. Default: the index's.", is_repeatable=True
    )

    def check(self) -> None:
        _require(self, "images", "index_path")
        if self.report and not self.report.lower().endswith((".html", ".htm")):
            raise FlagFault(f"--report={self.report} must be the name of an .html file.")


@dataclasses.dataclass(frozen=True)
class MatchSettings(ModelChoice):
    images: Patterns = option((), "The two photos, separated by a comma.")
    output: str = option("", "A .png or .jpg file for a picture of the matches.", is_path=True)
    max_side: int = option(1024, "Shrink larger photos to this side first.", bound=POSITIVE)

    def check(self) -> None:
        super().check()
        if len(self.images) != 2:
            raise FlagFault("Name two photos, as in --images=a.jpg,b.jpg.")
        if self.output and os.path.realpath(self.output) in map(os.path.realpath, self.images):
            raise FlagFault(f"--output={self.output} would replace one of the photos. Choose another name.")


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    protocol: str = option("", "What to score.", choices=PROTOCOLS)
    predictions: str = option("", "A CSV in Google Landmarks' form, or the output of `search`.", is_path=True)
    solution: str = option("", "Google Landmarks' solution CSV, or a gnd_*.mat or .pkl file.", is_path=True)

    def check(self) -> None:
        _require(self, "protocol", "predictions", "solution")


def parse_scales(text: str, flag: str) -> list[float]:
    try:
        scales = [float(each) for each in text.split(",")]
        if all(0 < each <= 4 for each in scales):
            return scales
    except ValueError:
        pass
    raise FlagFault(f"--{flag}={text} must be numbers above 0 and up to 4, such as 0.7071,1,1.4142.")


def _require(settings: object, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not getattr(settings, name)]:
        raise FlagFault(f"This command needs {' and '.join(missing)}. --help lists its flags.")
