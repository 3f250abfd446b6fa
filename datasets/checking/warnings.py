"""What does not stop training, but makes its scores misleading or its model worse."""

from collections.abc import Iterator

import numpy as np

from ...base.console import counted
from ...base.errors import listing
from ..sets.opening import RunData
from .inspection import Inspection, Inspections

_SHOWN = 5
_IMBALANCE = 10  # The largest class over the smallest.


def warnings(data: RunData, inspections: Inspections) -> list[str]:
    train = inspections["training"]
    return [*_shared_groups(inspections), *_conflicts(data, train), *_gaps(data), *_imbalance(data)]


def leaks(data: RunData, inspections: Inspections) -> Iterator[str]:
    """Held-out images whose pixels are also in the training data. An index may hold training photos."""
    train = inspections["training"]
    known = np.flatnonzero(train.identities)
    identities, firsts = np.unique(train.identities[known], return_index=True)
    for title, found in ((title, each) for title, each in inspections.items() if title not in ("training", "index")):
        if len(shared := found.valid[np.isin(found.identities[found.valid], identities)]):
            twins = known[firsts[np.searchsorted(identities, found.identities[shared[:_SHOWN]])]]
            pairs = zip(map(data.by_title[title].describe, shared), map(data.train.describe, twins), strict=False)
            yield (
                f"Leak: training also has {len(shared):,} of the {counted(len(found.valid), 'image')} of {title} "
                f"({len(shared) / len(found.valid):.0%}), which no score can count. `audit` lists all, near copies "
                f"too, and `build --exclude` drops them:{listing([*map(' = '.join, pairs)], total=len(shared))}"
            )


def _shared_groups(inspections: Inspections) -> Iterator[str]:
    (_, train), *others = inspections.items()
    for title, found in others:
        if title != "index" and (count := int(np.isin(found.groups[found.groups != 0], train.groups).sum())):
            yield f"Leak: training has other images of the groups of {counted(count, 'image')} of {title}."


def _conflicts(data: RunData, train: Inspection) -> Iterator[str]:
    numbers = train.valid[np.argsort(train.identities[train.valid], kind="stable")]
    identities, labels = train.identities[numbers], data.train.labels[numbers]
    differs = np.flatnonzero((identities[1:] == identities[:-1]) & (labels[1:] != labels[:-1]).any(axis=1))
    if len(places := differs[np.unique(identities[differs], return_index=True)[1]]):
        pairs = [" = ".join(map(data.train.describe, numbers[place : place + 2])) for place in places[:_SHOWN]]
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
