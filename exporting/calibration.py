"""The images that a quantised model is calibrated on, and others that it is then compared on."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..base.console import counted, notice
from ..base.errors import UserError, listing
from ..datasets.photos.finding import find_photos
from ..datasets.photos.photo import Photo
from ..datasets.records.contents import photos_in
from ..datasets.records.indexer import Indexer
from ..datasets.records.record_set import RecordSet
from ..datasets.sets.opening import open_run_data
from ..inference.crop_view import CropView
from ..inference.encoder import Encoder
from ..inference.model import TrainedModel
from ..settings.data_refs import names_real_data
from ..settings.export import NAME_IMAGES, ExportSettings
from ..settings.train import TrainFlags

_MOST_CALIBRATED, _MOST_COMPARED, _FEW = 200, 500, 50
_MOST = _MOST_CALIBRATED + _MOST_COMPARED


class Samples(NamedTuple):
    """uint8 RGB images, resized and cropped as a client of the model would."""

    calibration: np.ndarray
    compared: np.ndarray
    description: str  # Of the latter.


def samples_for(model: TrainedModel, settings: ExportSettings) -> Samples:
    """A model is surer of its training images than of new ones, so validation records give the truer comparison."""
    validation: Sequence[Photo] = []
    if settings.images:
        photos = find_photos(settings.images)
        images: Sequence[Photo] = model.levelled([photos[n] for n in _drawn(np.arange(len(photos)), _MOST)])
    else:
        images, validation = _of_run(model.settings)
    encoder = exported_pixels(model)
    first, second = _readable(encoder, images), _readable(encoder, validation)
    if len(second):
        samples = Samples(first, second, counted(len(second), "validation image"))
    else:
        count = min(_MOST_CALIBRATED, len(first) // 2)
        noun = "other photo" if settings.images else "other training image"
        samples = Samples(first[:count], first[count:], counted(len(first) - count, noun))
    if not len(samples.calibration):
        raise UserError(f"--quantize needs images to calibrate on, and others to compare on. {NAME_IMAGES}")
    if min(len(samples.calibration), len(samples.compared)) < _FEW:
        notice(f"{len(first) + len(second)} images are few to calibrate and compare on. {NAME_IMAGES}")
    return samples


def exported_pixels(model: TrainedModel) -> Encoder[Photo]:
    """Gives an export's `images`: what the model sees, before it is normalised."""
    black, white = model.preprocessing.value_range

    def as_rgb(images: tf.Tensor) -> tf.Tensor:
        shades = tf.saturate_cast(tf.round((images - black) * (255 / (white - black))), tf.uint8)
        return tf.repeat(shades, 3 // len(black), axis=-1)

    return CropView(model).encoder(as_rgb)


def _readable(encoder: Encoder[Photo], photos: Sequence[Photo]) -> np.ndarray:
    problems: dict[int, str] = {}
    images = np.array([image for _, image in encoder.readable(photos, problems)])
    if lines := [f"{photos[number].name}: {problem}" for number, problem in problems.items()]:
        notice(f"skipped {counted(len(lines), 'image')} that cannot be read:{listing(lines, 5)}")
    return images


def _of_run(flags: TrainFlags) -> tuple[list[Photo], list[Photo]]:
    if not names_real_data(flags):
        raise UserError(f"This run has no records to calibrate on. {NAME_IMAGES}")
    flags = dataclasses.replace(flags, extra_validation=(), query_file_pattern=(), index_file_pattern=())
    try:
        data = open_run_data(flags, Indexer())
        data.require_whole_shards()
    except UserError as error:
        raise UserError(f"--quantize cannot read the run's records. {NAME_IMAGES}{listing([str(error)])}") from None
    validation = _sample(data.validations[""], _MOST_COMPARED) if "" in data.validations else []
    return _sample(data.train, _MOST_CALIBRATED if validation else _MOST), validation


def _sample(records: RecordSet, most: int) -> list[Photo]:
    return photos_in(records, _drawn(np.delete(np.arange(len(records)), list(records.bad_records)), most).tolist())


def _drawn(numbers: np.ndarray, most: int) -> np.ndarray:
    """At random, since photos are often sorted by class, but the same each time."""
    return np.random.default_rng(0).permutation(numbers)[:most]
