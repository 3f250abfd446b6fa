"""The text that `check` prints."""

import collections
import re
from collections.abc import Iterator, Mapping

import numpy as np

from ...base.console import counted, ranges
from ..records.record_set import RecordSet
from ..records.shard_index import NO_LABEL
from ..sets.opening import RunData
from .inspection import Inspection, Inspections

_MOST_CLASSES, _CLASSES_AT_EACH_END = 100, 10
_MOST_OF_A_KIND = 20


def class_table(data: RunData) -> Iterator[str]:
    """Omits classes with no example in any set, which a warning names."""
    counts = {title: data.classes.examples_in(records) for title, records in data.classified.items()}
    shown, which = np.flatnonzero(sum(counts.values())), "each"
    if len(shown) > _MOST_CLASSES:
        by_size, end = shown[np.argsort(-counts["training"][shown], kind="stable")], _CLASSES_AT_EACH_END
        shown, which = np.concatenate([by_size[:end], by_size[-end:]]), f"the {end} largest and {end} smallest"
    yield f"Examples in {which} of the {data.classes.count:,} classes of {data.classes.origin}"
    yield "  " + "  ".join([f"{'class':>7}", *counts, "name"])
    for number in shown:
        cells = [f"{column[number]:>{len(title)},}" for title, column in counts.items()]
        yield "  " + "  ".join([f"{number:>7}", *cells, data.classes.names[number]])


def describe_set(title: str, records: RecordSet, found: Inspection) -> Iterator[str]:
    shards = len({part.path for part in records.parts})
    keys = sorted({f"{part.keys.image} and {part.keys.label}" for part in records.parts if part.positions})
    yield f"{title[0].upper()}{title[1:]}: {counted(len(records), 'record')} in {counted(shards, 'shard')}"
    yield f"  Keys     {'; '.join(keys)}"
    if found.kinds:
        yield "  Formats  " + ", ".join(f"{count:,} {kind}" for kind, count in found.kinds.most_common())
        for name, sides in zip(("Widths ", "Heights"), found.sides[found.valid].T, strict=True):
            yield f"  {name}  {sides.min():,} to {sides.max():,}, median {np.median(sides):,.0f}"
    if records.is_multi_label:
        unlabelled = np.count_nonzero(records.labels[:, 0] == NO_LABEL) - len(records.bad_records)
        fate = "show none of the classes" if records.has_label_sets else "have none and are not scored"
        yield f"  Labels   up to {records.labels.shape[1]} an image; {unlabelled:,} {fate}"
    if found.turned:
        yield f"  EXIF     {found.turned:,} with an orientation, applied by `build`, or if it is common"
    if found.transparent:
        yield f"  Alpha    {found.transparent:,} with transparency, laid over white by `build`, or if it is common"


def faults(data: RunData, inspections: Inspections) -> tuple[int, list[str]]:
    """Their number, and lines that name them all. Sets may overlap, and a record counts once."""
    damage = dict.fromkeys([*data.damage, *(line for found in inspections.values() for line in found.damage)])
    seen, by_kind = set(), collections.defaultdict(list)
    for title, found in inspections.items():
        records = data.by_title[title]
        for number, defect in sorted({**_labels_outside(data, title), **found.bad_records}.items()):
            part, position = records.locate(number)
            if (part.path, position, defect) not in seen:
                seen.add((part.path, position, defect))
                by_kind[re.sub(r"\d+", "", defect)].append((records, number, defect))
    return len(damage) + len(seen), [*damage, *(line for alike in by_kind.values() for line in _describe_alike(alike))]


def _labels_outside(data: RunData, title: str) -> Mapping[int, str]:
    records = data.by_title[title]
    numbers = data.classes.outside(records) if title in data.classified else ()
    return {int(number): data.classes.describe_outside(records, number) for number in numbers}


def _describe_alike(alike: list[tuple[RecordSet, int, str]]) -> Iterator[str]:
    """The first in full, and the others by their positions."""
    yield from (f"{records.describe(number)} {defect}" for records, number, defect in alike[:_MOST_OF_A_KIND])
    by_shard = collections.defaultdict(list)
    for records, number, _ in alike[_MOST_OF_A_KIND:]:
        part, position = records.locate(number)
        by_shard[part.path].append(position)
    if by_shard:
        places = "; ".join(f"{path}, records {ranges(positions)}" for path, positions in by_shard.items())
        yield f"and {len(alike) - _MOST_OF_A_KIND:,} more like that: {places}"


def remedies(data: RunData, inspections: Inspections) -> Iterator[str]:
    for title, records in data.classified.items():
        if len(data.classes.outside(records)):
            yield f"Labels of {title}: {data.classes.remedy(records)}"
    if bad := {
        data.by_title[title].key_of(number) for title, found in inspections.items() for number in found.bad_records
    }:
        yield f"Mend the bad records, or mask them with --max_bad_records={len(bad)}."
