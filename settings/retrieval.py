"""The flags of `index`, `embed`, `search`, `match` and `score`."""

import dataclasses
import os

from ..base.errors import UsageError
from .build import SourceFlags
from .forms import parse_scales
from .inference import EXPAND_HELP, IMAGES_HELP, NEIGHBOURS, DeviceFlags, ModelChoice
from .options import NOT_NEGATIVE, POSITIVE, Bound, CommandSettings, Patterns, option, options_of

PROTOCOLS = ("gld_retrieval", "gld_recognition", "revisited")
_COSINE = Bound("from -1 to 1", lambda value: -1 <= value <= 1)


@dataclasses.dataclass(frozen=True)
class DescriptorFlags(DeviceFlags, ModelChoice):
    HEADING = "The descriptors"

    scales: str = option("", "Scales to pool the descriptor over. Default: 0.7071,1,1.4142.", validate=parse_scales)
    max_side: int = option(0, "Only shrink photos, to this side. Default: resize to the model's size.", bound=POSITIVE)

    def check(self) -> None:
        if self.origin or self.overrides:  # An index that exists knows its model.
            super().check()


@dataclasses.dataclass(frozen=True)
class _PhotoFlags(SourceFlags):
    HEADING = "The photos"

    images: Patterns = option((), IMAGES_HELP)
    # No flags here: a photo has one label and no group, and is passed over if unreadable.
    label_separator: str = ""
    group_column: str = ""
    allow_unreadable: bool = False

    def check_photos(self) -> None:
        if self.images and self.source:
            raise UsageError("Give --images, or --source for photos with labels, not both.")
        given = [name for name in options_of(SourceFlags) if getattr(self, name) and name != "white_level"]
        if given and not self.source:
            raise UsageError(f"--{given[0]} applies to a --source. Name the photos with that, in place of --images.")


@dataclasses.dataclass(frozen=True)
class IndexSettings(_PhotoFlags, DescriptorFlags):
    HEADING = "The index"

    index_path: str = option(
        "", "Folder of the index. If it holds one, that is brought up to date.", is_path=True, is_required=True
    )
    prune: bool = option(False, "Also follow edits and deletions of the photos that belong to no source.")
    remove: Patterns = option((), "Photos, folders or sources to drop for good. Their files are not touched.")

    def check(self) -> None:
        super().check()
        self.check_photos()
        if self.origin and not (self.images or self.source or self.prune or self.remove):
            raise UsageError("Name the photos with --images, or with --source if they have labels.")


@dataclasses.dataclass(frozen=True)
class EmbedSettings(DescriptorFlags):
    HEADING = "The photos"

    index_path: str = option("", "An index whose model to use. Without --images, its own descriptors.", is_path=True)
    images: Patterns = option((), IMAGES_HELP)
    output: str = option("", "NAME.npy, for the descriptors. NAME.txt gets the paths.", is_path=True, is_required=True)

    def check(self) -> None:
        if not self.origin and not self.index_path:
            raise UsageError("Name the model with --logdir, --init_from or --index_path.")
        super().check()
        if not self.images and not self.index_path:
            raise UsageError("Name the photos with --images.")
        if not self.output.endswith(".npy") or "://" in self.output:
            raise UsageError(f"--output={self.output} must be the name of a local .npy file.")


@dataclasses.dataclass(frozen=True)
class SearchSettings(DeviceFlags, _PhotoFlags, CommandSettings):
    HEADING = "The search"

    index_path: str = option("", "The folder that `index` made.", is_path=True, is_required=True)
    images: Patterns = option((), f"The queries. {IMAGES_HELP} With -, one path a line from standard input.")
    top_k: int = option(10, "Results for each query.", bound=POSITIVE)
    expand: int = option(0, EXPAND_HELP, bound=NEIGHBOURS)
    rerank: int = option(
        0, "Verify this many of the best with local features, and sort by inliers.", bound=NOT_NEGATIVE
    )
    min_score: float | None = option(
        None, "Below this score, a query's label is null. `eval --unknown` finds one.", bound=_COSINE
    )
    report: str = option("", "An HTML file to show the results in.", is_path=True)
    output: str = option("", "A CSV file for the labels, as `score --protocol=gld_recognition` reads it.", is_path=True)
    crops: str = option("", "Ground truth of Revisited Oxford or Paris: search with its query crops.", is_path=True)
    plugin: tuple[str, ...] = option(
        (), "A Python file that the model needs, or none. Default: the index's.", is_repeatable=True
    )

    white_level: float = 0.0  # No flag: a query is read as the index's photos were.

    @property
    def reads_input(self) -> bool:
        return "-" in self.images

    def check(self) -> None:
        self.check_photos()
        if not self.images and not self.source:
            raise UsageError("This command needs --images, or --source for queries with labels.")
        if self.reads_input and len(self.images) > 1:
            raise UsageError("--images=- reads every path from standard input, so it takes no others.")
        if self.crops and (self.reads_input or self.source):
            raise UsageError("--crops picks its queries from a folder. Name that with --images.")
        if self.report and not self.report.lower().endswith((".html", ".htm")):
            raise UsageError(f"--report={self.report} must be the name of an .html file.")
        if self.output and not self.output.lower().endswith(".csv"):
            raise UsageError(f"--output={self.output} must be the name of a .csv file.")


@dataclasses.dataclass(frozen=True)
class MatchSettings(ModelChoice):
    HEADING = "The photos"

    images: Patterns = option((), "The two photos, separated by a comma.")
    output: str = option("", "A .png or .jpg file for a picture of the matches.", is_path=True)
    max_side: int = option(1024, "Shrink larger photos to this side first.", bound=POSITIVE)

    def check(self) -> None:
        super().check()
        if len(self.images) != 2:
            raise UsageError("Name two photos, as in --images=a.jpg,b.jpg.")
        if self.output and os.path.realpath(self.output) in map(os.path.realpath, self.images):
            raise UsageError(f"--output={self.output} would replace one of the photos. Choose another name.")


@dataclasses.dataclass(frozen=True)
class ScoreSettings(CommandSettings):
    protocol: str = option("", "What to score.", choices=PROTOCOLS, is_required=True)
    predictions: str = option(
        "", "A CSV in Google Landmarks' form, or the output of `search`.", is_path=True, is_required=True
    )
    solution: str = option(
        "", "Google Landmarks' solution CSV, or a gnd_*.mat or .pkl file.", is_path=True, is_required=True
    )
