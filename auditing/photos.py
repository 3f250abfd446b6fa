"""The images that an audit compares, from a source or from records."""

import dataclasses
import os
from collections.abc import Mapping

from ..base.console import counted, notice
from ..datasets.building.exclusion import WHOLE_SOURCE, open_source
from ..datasets.photos.photo import Photo
from ..datasets.photos.splits import TRAIN
from ..datasets.photos.white_level import levelled, white_level_of
from ..datasets.records.contents import photos_in
from ..datasets.records.indexer import Indexer
from ..datasets.records.record_set import RecordSet
from ..datasets.records.shard_names import SHARD_NAME
from ..datasets.sets.opening import RunData, open_run_data
from ..planning.plan import earlier_run, given_flags
from ..planning.source_records import with_unused_splits
from ..settings.build import BuildSettings
from ..settings.layers import TrainRequest


def photos_to_audit(request: TrainRequest) -> tuple[list[Photo], str]:
    """The photos, whose `split` names their set, and the name of the training set."""
    if request.flags.source:
        source = open_source(BuildSettings.sharing(request.flags, output_directory=os.devnull))
        photos = [dataclasses.replace(each, split=each.split or WHOLE_SOURCE) for each in source.images]
        return levelled(photos, request.flags.white_level or white_level_of(photos)), TRAIN
    flags = with_unused_splits(given_flags(request, earlier_run(request, trains=False)))
    data = open_run_data(flags, Indexer(flags.cache_records))
    data.require_whole_shards()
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
