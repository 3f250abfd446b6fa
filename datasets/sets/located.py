"""The files of a set, once they have been found."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..records.class_names import ClassNames
from ..records.schema import Keys


class Stretch(NamedTuple):
    path: str
    positions: slice = slice(None)
    records_in_shard: int | None = None  # If the data set's metadata tells.


@dataclasses.dataclass(frozen=True)
class LocatedSet:
    stretches: Sequence[Stretch]
    keys: Keys
    label_offset: int
    class_names: Mapping[str, ClassNames]  # By the path of each shard that has some.
