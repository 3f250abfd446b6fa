"""Which images of its --source a run trained on and which it held out, so that no score is taken on seen ones."""

import contextlib
import itertools
import os
from collections.abc import Iterator

from ..base.console import counted, notice
from ..base.files import storage
from ..datasets.building.output_folder import shards_in
from ..datasets.images.origins import StoredImage
from ..datasets.images.reading import UnreadableImage, read_image_bytes
from ..datasets.records import schema, tfrecord
from ..datasets.sources.source import Source
from ..datasets.sources.split_names import TRAIN, VALIDATION
from ..models.weights import hub
from ..retrieval.staleness import digest_of
from ..settings.data_refs import SOURCE_RECORDS
from ..settings.train import TrainFlags

_SAMPLE = 32  # Records are shuffled, so the first ones stand for all.


def was_trained_on(logdir: str, source: Source) -> bool:
    """Recognises a moved or copied source. Names alone would not do, since test folders often repeat them."""
    sample, same = dict(itertools.islice(_images(logdir, TRAIN), _SAMPLE)), 0
    for image in (each for each in source.images if each.name in sample):
        with contextlib.suppress(UnreadableImage):
            same += isinstance(image.origin, str | StoredImage) and read_image_bytes(image.origin) == sample[image.name]
    return same > len(sample) / 2


def held_out_ids(logdir: str) -> set[str]:
    return {name for name, _ in _images(logdir, VALIDATION)}


def note_seen_images(flags: TrainFlags) -> None:
    """Each run draws its own split, so the run behind its weights or teacher may have learnt what it holds out."""
    named = {"init_from": flags.init_from, "teacher": flags.teacher}
    origins = {flag: weights for flag, weights in named.items() if weights and not hub.is_on_hub(weights)}
    # By content, since a class may have been renamed.
    held_out = [digest_of(image) for _, image in _images(flags.logdir, VALIDATION)] if origins else []
    if not held_out:
        return
    for flag, weights in origins.items():
        learnt = (digest_of(image) for logdir in _logdirs_around(weights) for _, image in _images(logdir, TRAIN))
        shared = set(held_out).intersection(learnt)
        if seen := sum(digest in shared for digest in held_out):
            notice(
                f"--{flag}={weights} was trained on {seen:,} of this run's "
                f"{counted(len(held_out), 'validation image')}, which flatters the scores. Score new photos with "
                "`eval --source`, or keep one split for all runs, as the folders train and val of the source."
            )


def _logdirs_around(weights: str) -> list[str]:
    """Weights are named by a logdir, by a file or folder in it, or by a checkpoint in such a folder."""
    path = weights.rstrip("/")
    return [path, os.path.dirname(path), os.path.dirname(os.path.dirname(path))]


def _images(logdir: str, split: str) -> Iterator[tuple[str, bytes]]:
    """Ids and files, as far as they can be read. A run's weights are of use without its records."""
    folder = os.path.join(logdir, SOURCE_RECORDS)
    with contextlib.suppress(tfrecord.BrokenShard, schema.BadRecord, *storage.FILE_ERRORS):
        for shard in (name for name, own in shards_in(folder).items() if own == split):
            for frame in tfrecord.frames(storage.read_chunks(os.path.join(folder, shard))):
                features = schema.features_of(frame)
                yield schema.name_in(features), schema.image_of(features, schema.Keys(schema.IMAGE_KEY))
