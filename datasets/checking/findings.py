"""The text that `check` prints: what the data holds, its faults, and warnings."""

import collections
import re
from collections.abc import Iterator

import numpy as np

from ...base.console import counted, ranges
from ...base.errors import listing
from ..records.record_set import RecordSet
from ..records.shard_index import NO_LABEL
from ..sets.opening import RunData
from .inspection import Inspection, Inspections

_MOST_CLASSES, _CLASSES_AT_EACH_END = 100, 10
_MOST_OF_A_KIND, _SHOWN = 20, 5
_IMBALANCE = 10  # The largest class over the smallest.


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


def describe_set(title: str, found: Inspection) -> Iterator[str]:
    records = found.records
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
        records = found.records
        outside = data.classes.outside(records).tolist() if title in data.classified else ()
        defects = {number: data.classes.describe_outside(records, number) for number in outside} | found.bad_records
        for number, defect in sorted(defects.items()):
            part, position = records.locate(number)
            if (part.path, position, defect) not in seen:
                seen.add((part.path, position, defect))
                by_kind[re.sub(r"\d+", "", defect)].append((records, number, defect))
    lines, leaks = [line for alike in by_kind.values() for line in _describe_alike(alike)], [*_leaks(inspections)]
    return len(damage) + len(seen) + len(leaks), [*damage, *lines, *leaks]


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


def _leaks(inspections: Inspections) -> Iterator[str]:
    """Held-out images whose pixels are also in the training data. An index may hold training photos."""
    train = inspections["training"]
    known = np.flatnonzero(train.identities)
    identities, firsts = np.unique(train.identities[known], return_index=True)
    for title, found in ((title, each) for title, each in inspections.items() if title not in ("training", "index")):
        if len(shared := found.valid[np.isin(found.identities[found.valid], identities)]):
            twins = known[firsts[np.searchsorted(identities, found.identities[shared[:_SHOWN]])]]
            pairs = zip(map(found.records.describe, shared), map(train.records.describe, twins), strict=False)
            yield (
                f"Leak: training also has {len(shared):,} of the {counted(len(found.valid), 'image')} of {title} "
                f"({len(shared) / len(found.valid):.0%}), which no score can count. `audit` lists all, near copies "
                f"too, and `build --exclude` drops them:{listing([*map(' = '.join, pairs)], total=len(shared))}"
            )


def remedies(data: RunData, inspections: Inspections) -> Iterator[str]:
    for title, records in data.classified.items():
        if len(data.classes.outside(records)):
            yield f"Labels of {title}: {data.classes.remedy(records)}"
    if bad := {found.records.key_of(number) for found in inspections.values() for number in found.bad_records}:
        yield f"Mend the bad records, or mask them with --max_bad_records={len(bad)}."


def warnings(data: RunData, inspections: Inspections) -> list[str]:
    """What does not stop training, but makes its scores misleading or its model worse."""
    return [*_shared_groups(inspections), *_conflicts(inspections["training"]), *_gaps(data), *_imbalance(data)]


def _shared_groups(inspections: Inspections) -> Iterator[str]:
    (_, train), *others = inspections.items()
    for title, found in others:
        if title != "index" and (count := int(np.isin(found.groups[found.groups != 0], train.groups).sum())):
            yield f"Leak: training has other images of the groups of {counted(count, 'image')} of {title}."


def _conflicts(train: Inspection) -> Iterator[str]:
    numbers = train.valid[np.argsort(train.identities[train.valid], kind="stable")]
    identities, labels = train.identities[numbers], train.records.labels[numbers]
    differs = np.flatnonzero((identities[1:] == identities[:-1]) & (labels[1:] != labels[:-1]).any(axis=1))
    if len(places := differs[np.unique(identities[differs], return_index=True)[1]]):
        pairs = [" = ".join(map(train.records.describe, numbers[place : place + 2])) for place in places[:_SHOWN]]
        what = counted(len(places), "training image")
        yield f"Conflict: the copies of {what} have different labels:{listing(pairs, total=len(places))}"


def _gaps(data: RunData) -> Iterator[str]:
    for title, records in data.classified.items():
        if len(empty := np.flatnonzero(data.classes.examples_in(records) == 0)):
            names = ", ".join(data.classes.names[number] for number in empty[: 2 * _SHOWN])
            more = f" and {len(empty) - 2 * _SHOWN:,} more" * (len(empty) > 2 * _SHOWN)
            yield f"Missing: {title} has no example of {counted(len(empty), 'class', 'classes')}: {names}{more}"


def _imbalance(data: RunData) -> Iterator[str]:
    counts = data.classes.examples_in(data.train)
    most, least = counts.argmax(), np.where(counts, counts, counts.max()).argmin()
    if counts[most] and counts[most] >= _IMBALANCE * counts[least]:
        score = "macro_f1" if data.train.has_label_sets else "macro_top1"
        yield (
            f"Imbalance: {data.classes.names[most]} has {counts[most]:,} training examples, and "
            f"{data.classes.names[least]} has {counts[least]:,}. Judge the model by the {score} of `eval`, and try "
            "--class_balance."
        )
