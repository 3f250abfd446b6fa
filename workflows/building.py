"""Turns a source of images into records."""

import dataclasses
import os

from ..datasets.building.builder import build_records
from ..datasets.sources.registry import read_source
from ..settings.build import BuildSettings


@dataclasses.dataclass(frozen=True)
class Built:
    """Each dictionary has the splits that were built."""

    patterns: dict[str, str]
    examples: dict[str, int]
    class_names: list[str]


def build(settings: BuildSettings) -> Built:
    examples, class_names = build_records(read_source(settings), settings)
    patterns = {split: os.path.join(settings.output_directory, f"{split}-*") for split in examples}
    return Built(patterns, examples, class_names)
