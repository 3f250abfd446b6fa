"""`build`: images to shards."""

import os

from ..base.console import counted
from ..settings.build import BuildSettings
from ..workflows.building import build


def run(settings: BuildSettings) -> None:
    built, labels = build(settings), os.path.join(settings.output_directory, "labels.txt")
    for split, pattern in built.patterns.items():
        print(f"{pattern}: {counted(built.examples[split], 'image')}")
    print(f"{labels}: {counted(len(built.class_names), 'class', 'classes')}")
