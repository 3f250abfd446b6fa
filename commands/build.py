"""`build`: images to shards."""

import os
from typing import TYPE_CHECKING

from ..base.console import counted
from ..base.runtime import load_tensorflow
from ..datasets.building.exclusion import open_source
from ..settings.build import BuildSettings

if TYPE_CHECKING:
    from ..datasets.building.builder import Built


def build(settings: BuildSettings) -> "Built":
    source = open_source(settings)
    load_tensorflow()  # Only now, so that a bad table is reported at once.
    from ..datasets.building.builder import build_records
    from ..lookalikes.grouping import with_lookalike_groups

    return build_records(source, settings, with_lookalike_groups)


def run(settings: BuildSettings) -> None:
    built, labels = build(settings), os.path.join(settings.output_directory, "labels.txt")
    for split, pattern in built.patterns.items():
        print(f"{pattern}: {counted(built.examples[split], 'image')}")
    print(f"{labels}: {counted(len(built.class_names), 'class', 'classes')}")
