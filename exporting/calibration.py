"""The images that a quantised model is calibrated on, and others that it is then compared on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..base.console import counted, notice
from ..base.errors import UserError, listing, raise_together
from ..datasets.photos.finding import find_photos
from ..datasets.photos.photo import Photo
from ..datasets.records.contents import photos_in
from ..datasets.records.indexer import Indexer
from ..datasets.sets.locating import locate_all
from ..datasets.sets.opening import open_set
from ..inference.crop_view import CropView
from ..inference.encoder import Encoder
from ..inference.model import TrainedModel
from ..settings.data_refs import DataRef, names_real_data, training_ref, validation_refs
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
    view, (black, white) = CropView(model), model.preprocessing.value_range

    def as_rgb(pixels: tf.Tensor) -> tf.Tensor:
        shades = tf.saturate_cast(tf.round((view.normalised(pixels) - black) * (255 / (white - black))), tf.uint8)
        return tf.repeat(shades, 3 // len(black), axis=-1)

    return Encoder(model.cluster, lambda photo: (view.pixels(photo.origin),), as_rgb)


def _readable(encoder: Encoder[Photo], photos: Sequence[Photo]) -> np.ndarray:
    outcomes = list(zip(photos, encoder.encode(photos), strict=True))
    if problems := [f"{photo.name}: {each}" for photo, each in outcomes if isinstance(each, str)]:
        notice(f"skipped {counted(len(problems), 'image')} that cannot be read:{listing(problems, 5)}")
    return np.array([each for _, each in outcomes if not isinstance(each, str)])


def _of_run(flags: TrainFlags) -> tuple[list[Photo], list[Photo]]:
    if not names_real_data(flags):
        raise UserError(f"This run has no records to calibrate on. {NAME_IMAGES}")
    try:
        held_out = validation_refs(flags).get("")
        validation = _sample(held_out, flags, _MOST_COMPARED) if held_out else []
        return _sample(training_ref(flags), flags, _MOST_CALIBRATED if validation else _MOST), validation
    except UserError as error:
        raise UserError(f"--quantize cannot read the run's records. {NAME_IMAGES}{listing([str(error)])}") from None


def _sample(ref: DataRef, flags: TrainFlags, most: int) -> list[Photo]:
    if not (located := locate_all([ref], flags)):
        return []
    damage: list[str] = []
    records = open_set(ref, located[ref], Indexer(), damage)
    raise_together(damage, "Some shards cannot be used")
    return photos_in(records, _drawn(np.delete(np.arange(len(records)), list(records.bad_records)), most).tolist())


def _drawn(numbers: np.ndarray, most: int) -> np.ndarray:
    """At random, since photos are often sorted by class, but the same each time."""
    return np.random.default_rng(0).permutation(numbers)[:most]
