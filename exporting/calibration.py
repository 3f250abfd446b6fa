"""The images that a quantised model is calibrated on, and others that it is then compared on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..base.console import counted, notice
from ..base.errors import UserError, listing, raise_together
from ..base.parallel import in_threads
from ..datasets.images.finding import find_photos, host_preprocessor, path_of
from ..datasets.images.reading import ImageInput
from ..datasets.pipeline.reader import RecordReader
from ..datasets.records.indexer import Indexer
from ..datasets.sets.locating import locate_all
from ..datasets.sets.opening import open_set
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
    validation: Sequence[ImageInput] = []
    if settings.images:
        paths = find_photos(settings.images)
        images: Sequence[ImageInput] = [paths[number] for number in _drawn(np.arange(len(paths)), _MOST)]
    else:
        images, validation = _of_run(model.settings)
    prepare = pixel_maker(model)
    first, second = _readable(prepare, images), _readable(prepare, validation)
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


def pixel_maker(model: TrainedModel) -> Callable[[ImageInput], np.ndarray | str]:
    """Gives an export's `images` for one image, or the reason why it cannot be read."""
    on_host = host_preprocessor(model.preprocessing, model.white_level)
    black, white = model.preprocessing.value_range

    def prepare(image: ImageInput) -> np.ndarray | str:
        if isinstance(sent := on_host(image), str):
            return sent
        values = model.preprocessing.preprocess_on_device(sent[tf.newaxis], tf.zeros([1, 3], tf.int32))[0].numpy()
        pixels = ((values - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))

    return prepare


def _readable(prepare: Callable[[ImageInput], np.ndarray | str], images: Sequence[ImageInput]) -> np.ndarray:
    outcomes = list(zip(images, in_threads(prepare, images), strict=True))
    if problems := [f"{path_of(image) or 'a record'}: {each}" for image, each in outcomes if isinstance(each, str)]:
        notice(f"skipped {counted(len(problems), 'image')} that cannot be read:{listing(problems, 5)}")
    return np.array([each for _, each in outcomes if not isinstance(each, str)])


def _of_run(flags: TrainFlags) -> tuple[list[bytes], list[bytes]]:
    if not names_real_data(flags):
        raise UserError(f"This run has no records to calibrate on. {NAME_IMAGES}")
    try:
        held_out = validation_refs(flags).get("")
        validation = _encoded(held_out, flags, _MOST_COMPARED) if held_out else []
        return _encoded(training_ref(flags), flags, _MOST_CALIBRATED if validation else _MOST), validation
    except UserError as error:
        raise UserError(f"--quantize cannot read the run's records. {NAME_IMAGES}{listing([str(error)])}") from None


def _encoded(ref: DataRef, flags: TrainFlags, most: int) -> list[bytes]:
    if not (located := locate_all([ref], flags)):
        return []
    damage: list[str] = []
    records = open_set(ref, located[ref], Indexer(), damage)
    raise_together(damage, "Some shards cannot be used")
    numbers = tf.constant(_drawn(np.delete(np.arange(len(records)), list(records.bad_records)), most), tf.int64)
    if not len(numbers):
        return []
    reader = RecordReader(records)
    return [reader.parse(*each)[0].numpy() for each in zip(reader.read(numbers), numbers, strict=True)]


def _drawn(numbers: np.ndarray, most: int) -> np.ndarray:
    """At random, since photos are often sorted by class, but the same each time."""
    return np.random.default_rng(0).permutation(numbers)[:most]
