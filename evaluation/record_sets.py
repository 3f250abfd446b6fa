"""Which records are scored, in training and by `eval`: those whose photos the model has not learnt."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ..base.console import counted, notice
from ..base.errors import UserError
from ..datasets.photos.learnt import Learnt
from ..datasets.photos.photo import Photo
from ..datasets.pipeline.order import fixed_subset
from ..datasets.records.contents import photos_in
from ..datasets.records.identities import identities_in, stored_identities
from ..datasets.records.record_set import RecordSet
from ..datasets.sets.opening import OpenedData
from ..lookalikes.grouping import with_lookalike_groups

Unlearnt = Mapping[RecordSet, np.ndarray]  # The numbers of each set's records that may be scored.


def left_out(what: str, learnt: int, total: int) -> None:
    """Says how many photos are not scored, or refuses if that is all of them."""
    if learnt == total:
        raise UserError(
            f"The model learns or has learnt every photo of {what} ({total:,}), so a score on them would flatter it. "
            "Name other photos. To train without validation, name none, or add --validation_split=none."
        )
    if learnt:
        notice(f"left out {learnt:,} of the {counted(total, 'photo')} of {what}, since the model has learnt them.")


def unlearnt_records(data: OpenedData, learnt: Learnt) -> Unlearnt:
    unlearnt = {}
    for title, records in _scored(data).items():
        numbers = records.labelled()
        is_learnt = learnt.has(identities_in(records).pairs[numbers])
        left_out(f"the {title} data", int(is_learnt.sum()), len(numbers))
        unlearnt[records] = numbers[~is_learnt]
    return unlearnt


def learnt_counts(data: OpenedData, unlearnt: Unlearnt) -> dict[str, int]:
    """By tag. The one without a set's name is about the queries if there are any, and else the validation data."""
    sets = data.validations | ({"": data.retrieval["query"]} if data.retrieval else {})
    return {
        f"{name}/learnt_examples".lstrip("/"): len(each.labelled()) - len(unlearnt[each]) for name, each in sets.items()
    }


def refuse_learnt_sets(data: OpenedData, train: RecordSet, learnt: Learnt) -> None:
    """Before a run begins, as far as that can be told without decoding anything."""
    for title, records in _scored(data).items():
        if records.digest == train.digest or ((known := stored_identities(records)) and learnt.has(known.pairs).all()):
            left_out(f"the {title} data", len(records), len(records))


def at_most(count: int, numbers: np.ndarray, among: int) -> np.ndarray:
    """Those in a fixed subset of all `among` records."""
    return np.intersect1d(fixed_subset(among, count), numbers) if count < among else numbers


def identified(records: RecordSet, numbers: np.ndarray) -> list[Photo]:
    pairs = zip(photos_in(records, numbers.tolist()), identities_in(records).pairs[numbers].tolist(), strict=True)
    return [dataclasses.replace(photo, identities=tuple(pair)) for photo, pair in pairs]


def with_groups(photos: list[Photo], by_lookalikes: bool) -> list[Photo]:
    return with_lookalike_groups(photos) if by_lookalikes and not any(each.group for each in photos) else photos


def named_search(
    data: OpenedData, unlearnt: Unlearnt, most: int, by_lookalikes: bool
) -> tuple[list[Photo], list[Photo]]:
    """The queries and the gallery that flags name. The gallery is always whole, so that scores compare."""
    asking, searched = data.retrieval.values()
    numbers, gallery = at_most(most, unlearnt[asking], len(asking)), identified(searched, searched.labelled())
    if asking.digest != searched.digest:
        return identified(asking, numbers), gallery
    gallery = with_groups(gallery, by_lookalikes)  # Otherwise each photo would find the rest of its burst.
    return [gallery[row] for row in searched.labelled().searchsorted(numbers)], gallery


def search_in_training(
    held_out: RecordSet, numbers: np.ndarray, train: RecordSet, most: int
) -> tuple[list[Photo], list[Photo]]:
    """`most` photos in all. Of more, a fixed sample of queries searches first among the photos of their classes."""
    rows = train.labelled()
    queries = identified(held_out, sample(numbers, max(1, most // 4, most - len(rows))))
    if len(rows) > (room := max(1, most - len(queries))):
        notice(
            f"validation searches in {room:,} of the {len(rows):,} training photos. Its mAP@100 picks the best "
            "weights, and is higher than that of `eval`, which searches in all."
        )
        labels, firsts = np.unique(train.labels[rows, 0], return_index=True)
        asked = {each.class_name for each in queries}
        is_wanted = np.isin(train.labels[rows, 0], labels[[train.class_names_of(n)[0] in asked for n in rows[firsts]]])
        wanted = sample(rows[is_wanted], room)
        rows = np.union1d(wanted, sample(rows[~is_wanted], room - len(wanted)))
    return queries, photos_in(train, rows.tolist())


def sample(numbers: np.ndarray, count: int) -> np.ndarray:
    return numbers[fixed_subset(len(numbers), count).numpy()]


def _scored(data: OpenedData) -> dict[str, RecordSet]:
    return {title: records for title, records in data.by_title.items() if title not in ("training", "index")}
