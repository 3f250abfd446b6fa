"""Measures what the rules ask about the training photos, from their thumbnails and from the frozen network."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from ..base.parallel import in_threads
from ..datasets.images.reading import rgb_or_none
from ..datasets.photos.groups import firsts_of
from ..datasets.photos.photo import Photo
from ..datasets.preprocessing.chain import Preprocessing
from ..datasets.records.contents import photos_in
from ..datasets.records.conversion import conversion_for
from ..datasets.records.record_set import RecordSet
from ..inference.model import TrainedModel
from ..lookalikes.descriptors import Embedder
from ..models.backbones.registry import find_backbone
from ..models.tasks.registry import build_task
from ..models.weights.loading import load_weights
from ..models.weights.pretrained import Pretrained
from ..scoring.retrieval import summed_precision
from ..settings.options import Values
from ..settings.train import TrainFlags, TrainSettings
from ..trainer.distribute.devices import for_inference
from .rules import CENTRE, Fingerprint
from .sample import sample_of

_THUMBNAILS, _DESCRIBED, _PER_CLASS = 2048, 384, 12
_THUMBNAIL_SIDE, _DESCRIBED_SIDE = 16, 112


@dataclasses.dataclass(frozen=True)
class Sample:
    """Its photos are compared only with those of other groups, or a burst would make anything look easy."""

    labels: np.ndarray
    groups: np.ndarray
    sizes: np.ndarray  # Width and height.
    views: np.ndarray  # [views, photos, height, width, 3]

    def similarities(self, asking: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.where(self.groups[:, np.newaxis] == self.groups, -np.inf, asking @ rows.T)

    def precisions(self, rows: np.ndarray) -> np.ndarray:
        """The average precision of each photo that has another of its class to find."""
        similarities = self.similarities(rows, rows)
        is_right = (self.labels[:, np.newaxis] == self.labels) & np.isfinite(similarities)
        hits = np.take_along_axis(is_right, np.argsort(-similarities, axis=1, kind="stable"), axis=1)
        return np.array([summed_precision(each) / each.sum() for each in hits if each.any()])


def fingerprint_of(records: RecordSet, flags: TrainFlags, weights: Pretrained | None) -> Fingerprint:
    def sample(most: int, views: Callable[[Image.Image], list[np.ndarray]]) -> Sample:
        photos = photos_in(records, sample_of(records, most, _PER_CLASS, flags.seed).tolist())
        return read_sample(photos, views, white_level)

    white_level = conversion_for(records)[1]
    small = sample(_THUMBNAILS, lambda photo: [thumbnail(photo)])
    chance = pixels = whole = centre = np.zeros(0)
    if weights:
        embedder = _frozen(flags, weights)
        large = sample(_DESCRIBED, lambda photo: [embedder.prepare(photo), embedder.prepare(_centre_of(photo))])
        whole, centre = (large.precisions(embedder.embed(view, len(view))) for view in large.views)
        chance = large.precisions(np.random.RandomState(0).normal(size=(len(large.labels), 8)))
        pixels = large.precisions(_as_rows(np.array([thumbnail(Image.fromarray(each)) for each in large.views[0]])))
    class_sizes = [each for each in records.class_sizes().tolist() if each]
    mirrored = small.views[0][:, :, ::-1]  # Not for the network: flips have taught it to overlook a mirror.
    return Fingerprint(
        examples=len(records),
        classes=len(class_sizes),
        usual_class_size=int(np.median(class_sizes or [0])),
        side=float(np.median(np.sqrt(small.sizes.prod(axis=1)))),
        aspect=float(np.median(small.sizes[:, 0] / small.sizes[:, 1])),
        elongation=float(np.quantile(small.sizes.max(axis=1) / small.sizes.min(axis=1), 0.9)),
        recognised=recognised(small, small.views[0]),
        recognised_in_mirror=recognised(small, mirrored),
        judged=len(whole),
        by_chance=_mean(chance),
        by_thumbnails=_mean(pixels),
        by_network=_mean(whole),
        by_network_on_centres=_mean(centre),
    )


def read_sample(
    photos: Sequence[Photo], views: Callable[[Image.Image], list[np.ndarray]], white_level: float = 0
) -> Sample:
    def read(photo: Photo) -> tuple[tuple[int, int], list[np.ndarray]]:
        rgb = rgb_or_none(photo.origin, white_level) or Image.new("RGB", (1, 1))  # Training will say what is wrong.
        return rgb.size, views(rgb)

    sizes, seen = zip(*in_threads(read, photos), strict=True)
    labels, groups = (np.array(firsts_of(keys)) for keys in ([x.class_name for x in photos], [x.group for x in photos]))
    return Sample(labels, groups, np.array(sizes), np.stack(seen, axis=1))


def thumbnail(photo: Image.Image) -> np.ndarray:
    return np.asarray(photo.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=3))


def recognised(sample: Sample, asking: np.ndarray) -> list[int]:
    """For each class, how many of these thumbnails have one of that class for their nearest in the sample."""
    similarities = sample.similarities(_as_rows(asking), _as_rows(sample.views[0]))
    is_right = (sample.labels[similarities.argmax(axis=1)] == sample.labels) & np.isfinite(similarities.max(axis=1))
    return np.bincount(np.unique(sample.labels, return_inverse=True)[1], is_right).astype(int).tolist()


def _mean(precisions: np.ndarray) -> float:
    return float(precisions.sum() / max(1, len(precisions)))


def _as_rows(thumbnails: np.ndarray) -> np.ndarray:
    """Without their brightness and contrast."""
    rows = thumbnails.reshape(len(thumbnails), -1).astype(np.float64)
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)


def _centre_of(photo: Image.Image) -> Image.Image:
    side = max(1, round(CENTRE * min(photo.size)))
    left, top = (photo.width - side) // 2, (photo.height - side) // 2
    return photo.crop((left, top, left + side, top + side))


def _frozen(flags: TrainFlags, weights: Pretrained) -> Embedder:
    """The run's own backbone, on one device."""
    backbone, cluster = find_backbone(flags), for_inference(1)
    side = flags.image_size if backbone.has_one_size else min(flags.image_size, _DESCRIBED_SIDE)
    own: Values = {"task": "classify", "task_options": "", "num_classes": 1, "image_size": side}
    settings = TrainSettings(**{**vars(flags), **own})
    with cluster.strategy.scope():
        load_weights(task := build_task(settings, weights.channels), weights, flags.weight_source, [])
    preprocessing = Preprocessing(f"decode({weights.channels})|resize({side})|{flags.value_range}", "value_range", side)
    return Embedder(TrainedModel(flags.weight_source, settings, [], task, backbone, preprocessing, cluster))
