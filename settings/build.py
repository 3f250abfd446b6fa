"""The settings of `build`. Other commands share those that say how to read a source."""

import dataclasses
import re

from ..base.errors import UsageError
from ..base.files.paths import absolute
from .options import FRACTION, FREE, POSITIVE, SEED, CommandSettings, Values, option, options_of

DEFAULT_VALIDATION_SHARE = 0.2
MOST_HELD_OUT = 10_000  # Enough to know a score to within a point.
RANDOM, LOOKALIKE, CLASS = "random", "lookalike", "class"


def held_out_share(photos: int, wanted: float = DEFAULT_VALIDATION_SHARE) -> float:
    return float(f"{min(wanted, DEFAULT_VALIDATION_SHARE, MOST_HELD_OUT / photos):.2g}")


def parse_label_pattern(text: str) -> tuple[re.Pattern[str], int]:
    """The pattern, and the number of its group that holds the label."""
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError) as error:
        raise ValueError(f"is no regular expression: {error}") from None
    if not (groups := [n for n in range(1, pattern.groups + 1) if n != pattern.groupindex.get("group")]):
        raise ValueError(r"needs parentheses around the label, as in '^(.+)_\d+'")
    return pattern, groups[0]


@dataclasses.dataclass(frozen=True)
class TableFlags:
    HEADING = "For a table, or any source with named fields"

    image_directory: str = option("", "Folder that its paths are relative to. Default: the table's.", is_path=True)
    path_column: str = option("", "Name or number (from 1) of the column of paths or images, if that is unclear.")
    label_column: str = option("", "The column of labels, if that is unclear; or one-hot columns, as A,B,C.")
    split_column: str = option("", "The column that says train, val or test, if that is unclear; none to ignore it.")
    group_column: str = option("", "A column, such as patient, whose equal values stay in one split.")
    label_separator: str = option("", "What parts several labels in a cell: a character, or the word space.")
    csv_encoding: str = option("", "Its encoding, such as cp932, if not Unicode or Windows-1252.")


@dataclasses.dataclass(frozen=True)
class PixelFlags:
    HEADING = "For 16-bit and floating-point images"

    white_level: float = option(
        0.0, "The value that becomes white, if the images' own range is not right.", bound=POSITIVE
    )


@dataclasses.dataclass(frozen=True)
class LandmarkFlags:
    HEADING = "For Google Landmarks, in place of --source"

    train_directory: str = option("", "The training images.", is_path=True)
    train_csv_path: str = option("", "train.csv.", is_path=True)
    train_clean_csv_path: str = option("", "train_clean.csv, for the clean subset.", is_path=True)
    test_directory: str = option("", "Images for test-* shards, without labels.", is_path=True)
    test_csv_path: str = option("", "Asks for test-* shards; the file is not read.", is_path=True)


@dataclasses.dataclass(frozen=True)
class _ImageFlags:
    HEADING = "Labelled images"

    source: str = option(
        "",
        "A folder of class folders or of split folders, a table, or a Parquet, tar, IDX or record file.",
        FREE,
        is_path=True,
        displaces=("train_file_pattern", "dataset", "train_split"),
        anchor=absolute,
    )
    exclude: str = option("", "Images to leave out: the findings.csv of `audit`, or one id a line.", is_path=True)
    label_pattern: str = option(
        "", "A regular expression whose first group, in a file's name, is its label.", validate=parse_label_pattern
    )
    allow_unreadable: bool = option(False, "List unreadable images and leave them out, rather than stop.")


@dataclasses.dataclass(frozen=True)
class SourceFlags(PixelFlags, TableFlags, _ImageFlags):
    """How to read a source."""

    def require_source(self) -> None:
        """For commands that take records too. An --exclude that was ignored would leave its leaks in the scores."""
        if not self.source and (given := [name for name in options_of(SourceFlags) if getattr(self, name)]):
            raise UsageError(f"--{given[0]} applies to a --source, not to records. Name the images with --source.")


@dataclasses.dataclass(frozen=True)
class RecordFlags:
    HEADING = "The records made from the images"

    validation_split_size: float = option(
        0.0,
        "Share of each class to hold out, in whole groups. Default: none in `build`, a fifth in `train`.",
        bound=FRACTION,
    )
    split_by: str = option(
        "",
        "`lookalike` keeps similar photos on one side, and `class` holds out whole classes, for retrieval. "
        "Default: lookalike, but random with --group_column.",
        choices=(RANDOM, LOOKALIKE, CLASS),
    )
    max_side: int = option(0, "Shrink images whose longest side has more pixels than this.", bound=POSITIVE)


READING_OPTIONS = (*options_of(TableFlags), "label_pattern")  # Those that give a source's photos their labels.
SOURCE_OPTIONS = options_of(SourceFlags) | options_of(RecordFlags)  # What `train` has in common with `build`.


@dataclasses.dataclass(frozen=True)
class _OutputFlags:
    HEADING = "The output"

    output_directory: str = option("", "Folder for the shards, their index and labels.txt.", is_path=True)
    split: str = option("train", "Name that the shards start with, unless the source has splits of its own.")
    labels: str = option("", "A labels.txt to take the class numbers from.", is_path=True)
    num_shards: int = option(0, "Shards per split. Default: one per 128 MB.", bound=POSITIVE)
    generate_train_validation_splits: bool = option(False, "Hold out a fifth, or --validation_split_size.")
    seed: int = option(0, "Seeds the split and the shuffle.", bound=SEED)
    overwrite: bool = option(False, "Replace shards of the same split in the output folder.")


@dataclasses.dataclass(frozen=True)
class BuildSettings(LandmarkFlags, RecordFlags, _OutputFlags, SourceFlags, CommandSettings):
    as_in_0_3: bool = False  # No flag: the source of a run that an earlier release began is read as it was then.

    @property
    def groups_lookalikes(self) -> bool:
        """By default not beside the user's own groups, which they would chain together."""
        has_groups = self.group_column or "<group>" in self.label_pattern
        return self.split_by == LOOKALIKE or not (self.split_by == RANDOM or has_groups)

    @classmethod
    def sharing(cls, flags: SourceFlags, **own: object) -> "BuildSettings":
        """For another command that builds, from the flags that it has in common with `build`."""
        return cls.from_flags({name: value for name, value in vars(flags).items() if name in SOURCE_OPTIONS} | own)

    @classmethod
    def from_flags(cls, given: Values) -> "BuildSettings":
        splits = given.get("generate_train_validation_splits")
        if given.get("validation_split_size") and splits is False:
            raise UsageError("--validation_split_size contradicts --generate_train_validation_splits=false. Drop one.")
        is_asked = splits or (splits is None and given.get("split_by") == CLASS)
        return super().from_flags(
            {**({"validation_split_size": DEFAULT_VALIDATION_SHARE} if is_asked else {}), **given}
        )

    def check(self) -> None:
        _check_source(self)
        if not re.fullmatch(r"\w[\w.-]*", self.split):
            raise UsageError(f"--split={self.split} must be a plain name: letters, digits, '_', '-' and '.'.")
        if self.validation_split_size and self.split == "validation":
            raise UsageError(
                "--split=validation cannot have a validation split of its own. Drop --validation_split_size."
            )
        try:
            "".encode(self.csv_encoding or "utf-8")
        except LookupError:
            raise UsageError(f"--csv_encoding={self.csv_encoding} is unknown. Names look like cp1251 or gbk.") from None


def _check_source(settings: BuildSettings) -> None:
    landmark_flags = [name for name in options_of(LandmarkFlags) if getattr(settings, name)]
    for name in ("output_directory",) if landmark_flags else ("source", "output_directory"):
        if not getattr(settings, name):
            raise UsageError(f"build needs --{name}, as in: build --source=photos --output_directory=data/photos")
    if not landmark_flags:
        return
    foreign = ("source", "label_pattern", *(name for name in options_of(TableFlags) if name != "csv_encoding"))
    if others := [name for name in foreign if getattr(settings, name)]:
        raise UsageError(
            f"--{landmark_flags[0]} is for Google Landmarks' own files, and does not go with --{others[0]}."
        )
    if not settings.train_directory or not (settings.train_csv_path or settings.train_clean_csv_path):
        raise UsageError("Google Landmarks needs --train_directory, and --train_csv_path or --train_clean_csv_path.")
    if settings.test_csv_path and not settings.test_directory:
        raise UsageError("--test_csv_path asks for test shards. Name their images with --test_directory.")
    if settings.test_directory and settings.split == "test":
        raise UsageError("--test_directory makes the test-* shards, so --split must be another name.")
