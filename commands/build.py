"""`build`: images to shards."""

import contextlib
import dataclasses
import io
import os

from ..base.console import counted
from ..base.runtime import load_tensorflow
from ..datasets.building.exclusion import without_excluded
from ..datasets.sources.formats import TEXT, format_of
from ..datasets.sources.registry import read_source
from ..datasets.sources.source import Source
from ..settings.build import LOOKALIKE, BuildSettings, SourceFlags


@dataclasses.dataclass(frozen=True)
class Built:
    """Each dictionary has the splits that were built."""

    patterns: dict[str, str]
    examples: dict[str, int]
    class_names: list[str]


def build(settings: BuildSettings) -> Built:
    return build_from(open_source(settings), settings)


def open_source(settings: BuildSettings) -> Source:
    """It needs no TensorFlow, so a bad table is reported at once."""
    return without_excluded(read_source(settings), settings)


def refuse_bad_table(flags: SourceFlags) -> None:
    """For the commands that load TensorFlow and a model before they read their source. Its notices come then."""
    with contextlib.suppress(OSError), contextlib.redirect_stderr(io.StringIO()):
        if os.path.isfile(flags.source) and format_of(flags.source) == TEXT:
            read_source(BuildSettings.sharing(flags, output_directory=os.devnull))


def build_from(source: Source, settings: BuildSettings) -> Built:
    load_tensorflow()
    from ..datasets.building.builder import Grouping, build_records

    grouping: Grouping = list
    if settings.split_by == LOOKALIKE:
        from ..lookalikes.grouping import lookalike_grouping

        grouping = lookalike_grouping()
    examples, class_names = build_records(source, settings, grouping)
    patterns = {split: os.path.join(settings.output_directory, f"{split}-*") for split in examples}
    return Built(patterns, examples, class_names)


def run(settings: BuildSettings) -> None:
    built, labels = build(settings), os.path.join(settings.output_directory, "labels.txt")
    for split, pattern in built.patterns.items():
        print(f"{pattern}: {counted(built.examples[split], 'image')}")
    print(f"{labels}: {counted(len(built.class_names), 'class', 'classes')}")
