"""What the logdirs of earlier releases mean by the keys that their config.json lacks. Defaults are thus free to change.

A new setting, or a new field of `RunConfig`, gets a line here with what the earlier formats did without it.
"""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Rules:
    """What a run keeps from the release that began it, and that no flag sets."""

    rounds_shapes: bool = True  # For search: see `inference.search_view`.
    validates_search: bool = True  # A run for retrieval searches with its validation photos, which picks best/.
    holds_out_unlearnt: bool = True  # Its --source's split holds out no photo that an ancestor has learnt.
    takes_best_teacher: bool = True  # Of a teacher that --patience stopped. Otherwise its newest weights.
    reads_layouts: bool = True  # Its --source is not read `as_in_0_3`.
    finds_white_level: bool = True  # It has one or has learnt no deep image, so new ones may bring their own.
    calibrates: bool = True  # Its validations fit a temperature for its probabilities.
    converts_records: bool = False  # Its records, by others, hold turned, transparent or deep images.
    start_competes: bool = False  # Its model at step 0 is whole, and is taken if training only makes it worse.


MEANT_BY_FORMAT: dict[int, dict[str, Any]] = {
    1: {
        # Releases 0.2 and 0.3 lack these.
        "other_classes": [],
        "rules": {},  # Those that a run does not name are off.
        # Release 0.2 lacks these too.
        **dict.fromkeys(("source", "exclude", "image_directory", "split_by", "label_separator", "csv_encoding"), ""),
        **dict.fromkeys(("path_column", "label_column", "split_column", "group_column"), ""),
        **dict.fromkeys(("task_options", "teacher", "teacher_digest", "weights_revision"), ""),
        **dict.fromkeys(("white_level", "validation_split_size", "drop_path", "class_balance"), 0.0),
        **{"allow_unreadable": False, "multi_label": False, "max_side": 0, "patience": 0},
        **{"layer_decay": 1.0, "cpu_threads": 4, "recipe_release": "0.1.0"},
    },
    2: {
        **{"label_pattern": "", "records_white_level": 0.0, "teacher_revision": "", "held_out_digest": ""},
        **{"descriptor_loss": "arcface", "sub_centers": 1, "class_sample_rate": 1.0, "images_per_class": 0},
        **{"adapt": "none", "fit_head": False, "chosen": []},
    },
    3: {"calibration": None},
}
