"""The images that an audit compares, from a source or from records."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from PIL import Image

from ..base.console import counted, notice
from ..base.errors import raise_together
from ..datasets.building.exclusion import WHOLE_SOURCE
from ..datasets.images.origins import Origin
from ..datasets.images.reading import read_picture
from ..datasets.records.contents import numbered_frames, stored_in
from ..datasets.records.patterns import SHARD_NAME
from ..datasets.records.record_set import RecordSet
from ..datasets.sets.opening import RunData
from ..datasets.sources.source import Source
from ..datasets.sources.split_names import TRAIN

Loader = Callable[[], Image.Image]  # Raises `UnreadableImage`.


@dataclasses.dataclass(frozen=True, slots=True)
class Photo:
    set: str
    id: str
    labels: tuple[str, ...]
    load: Loader

    @property
    def label(self) -> str:
        return "; ".join(self.labels)


@dataclasses.dataclass(frozen=True)
class Collection:
    photos: Iterator[tuple[Photo, Loader]]  # Each with a way to load it now, which may be cheaper than its own.
    count: int
    training_set: str


def of_source(source: Source) -> Collection:
    photos = (
        Photo(each.split or WHOLE_SOURCE, each.name, tuple(sorted(each.classes)), functools.partial(_rgb, each.origin))
        for each in source.images
    )
    return Collection(((photo, photo.load) for photo in photos), len(source.images), TRAIN)


def of_records(data: RunData) -> Collection:
    sets = _distinct_sets(data)
    names = _set_names(sets)
    photos = (
        each
        for title, records in sets.items()
        for each in _photos_in(records, names[title], data.classes.names if title in data.classified else ())
    )
    return Collection(photos, sum(map(len, sets.values())), names["training"])


def _distinct_sets(data: RunData) -> dict[str, RecordSet]:
    """The same records may serve for validation, as queries and as the index, and the index may be training's."""
    sets = {"training": data.train}
    for title, records in data.by_title.items():
        others = (each for name, each in sets.items() if name != "training" or title == "index")
        if all(each.digest != records.digest for each in others):
            sets[title] = records
    return sets


def _photos_in(records: RecordSet, name: str, class_names: Sequence[str]) -> Iterator[tuple[Photo, Loader]]:
    def load(number: int) -> Image.Image:
        return _rgb(stored_in(records, number).image)

    damage: list[str] = []
    for number, frame, _ in numbered_frames(records, damage):
        stored = stored_in(records, number, frame)
        labels = sorted(class_names[each] for each in records.labels[number] if 0 <= each < len(class_names))
        photo = Photo(name, stored.id, tuple(labels), functools.partial(load, number))
        yield photo, functools.partial(_rgb, stored.image)
    raise_together(damage, "Some shards cannot be used")


def _rgb(image: Origin | bytes) -> Image.Image:
    return read_picture(image).rgb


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
