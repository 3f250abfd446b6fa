"""The images that an audit compares, from a source or from records."""

import dataclasses
import os
from collections.abc import Mapping

from ..base.console import counted, notice
from ..datasets.building.exclusion import WHOLE_SOURCE
from ..datasets.photos.photo import Photo
from ..datasets.photos.splits import TRAIN
from ..datasets.records.contents import photos_in
from ..datasets.records.record_set import RecordSet
from ..datasets.records.shard_names import SHARD_NAME
from ..datasets.sets.opening import RunData
from ..datasets.sources.source import Source


def of_source(source: Source) -> tuple[list[Photo], str]:
    """The photos, whose `split` names their set, and the name of the training set."""
    return [dataclasses.replace(each, split=each.split or WHOLE_SOURCE) for each in source.images], TRAIN


def of_records(data: RunData) -> tuple[list[Photo], str]:
    sets, photos = _distinct_sets(data), []
    names = _set_names(sets)
    for title, records in sets.items():
        own = photos_in(records, range(len(records)), names[title])
        photos += own if title in data.classified else [dataclasses.replace(each, class_name=None) for each in own]
    return photos, names["training"]


def _distinct_sets(data: RunData) -> dict[str, RecordSet]:
    """The same records may serve for validation, as queries and as the index, and the index may be training's."""
    sets = {"training": data.train}
    for title, records in data.by_title.items():
        others = (each for name, each in sets.items() if name != "training" or title == "index")
        if all(each.digest != records.digest for each in others):
            sets[title] = records
    return sets


def _set_names(sets: Mapping[str, RecordSet]) -> dict[str, str]:
    """What `build` called each set, if that tells them apart, so that --exclude finds its rows."""
    plain = {title: TRAIN if title == "training" else title.rpartition("/")[2] for title in sets}
    stems = {title: _stem_of(records) or plain[title] for title, records in sets.items()}
    if len(set(stems.values())) == len(stems):
        return stems
    notice(f"the shards' names do not tell the {counted(len(plain), 'set')} apart: {', '.join(plain.values())}.")
    return plain if len(set(plain.values())) == len(plain) else {title: title for title in plain}


def _stem_of(records: RecordSet) -> str:
    shards = [SHARD_NAME.fullmatch(os.path.basename(part.path)) for part in records.parts]
    stems = {shard["stem"] if shard and not shard["suffix"] else "" for shard in shards}
    return stems.pop() if len(stems) == 1 else ""
