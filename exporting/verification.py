"""Compares an export, loaded again, with the model that it was made from. Each check returns what it found."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

from ..base.errors import UserError
from ..datasets.photos.photo import Photo
from ..inference.crop_view import CropView
from ..inference.describer import Describer
from ..inference.model import TrainedModel
from ..settings.export import CLASSIFIER, GLOBAL
from .signatures import BYTES, DEFAULT, answers

_TOLERANCE = 1e-3  # Relative to the largest value.
_LEAST_COSINE = 0.999
_LONGEST_SAMPLE = 3000


def check_on_pixels(run: Callable[[np.ndarray], np.ndarray], model: TrainedModel, kind: str) -> str:
    images = np.stack([image := _sample(model), 255 - image])
    [expected] = answers(model, kind, model.normalise(images)).values()
    return _compared(run(images), expected)


def check_descriptors(name: str, describe_files: Callable[[list[bytes]], Any], describer: Describer) -> str:
    photos = sample_photos(describer.view.max_side or describer.view.image_size)
    # From the distance, which for unit vectors says the same, and also holds for a descriptor of zeros.
    cosine = 1 - np.square(describe_files(photos) - describer.embed([*map(Photo.of, photos)])).sum(axis=1).max() / 2
    if not cosine >= _LEAST_COSINE:
        raise UserError(
            f"The export's {name} has a cosine of only {cosine:.4f} with what `index` stores, so it was not kept. "
            "Use `embed` or the Python API for this model's descriptors."
        )
    return f"{name} agrees with `index` to a cosine of {cosine:.5f}, on {len(photos)} photos of different shapes"


def sample_photos(size: int) -> list[bytes]:
    """Files that take every path: a large JPEG on its side, a panorama, a PNG with alpha and a tiny grey JPEG."""
    large, on_its_side = min(9 * size + 1, _LONGEST_SAMPLE), Image.Exif()
    on_its_side[ExifTags.Base.Orientation] = 6
    return [
        _photo(large, large * 3 // 4, "RGB", "JPEG", exif=on_its_side),
        _photo(large, large // 12 + 1, "RGB", "JPEG"),
        _photo(size + 5, size * 2 // 3 + 1, "RGBA", "PNG"),
        _photo(11, 7, "L", "JPEG"),
    ]


def check_saved_model(loaded: Any, made: dict[str, Any], model: TrainedModel, kind: str) -> str:
    """Each signature against what was saved, and one output against the model."""
    image, has_local = _sample(model), kind not in (CLASSIFIER, GLOBAL)
    encoded = tf.io.encode_png(image)
    known = {
        **{"images": image[np.newaxis], "input_image": image, "input_scales": [1.0], "input_global_scales_ind": [0]},
        **{"input_max_feature_num": 1, "input_abs_thres": 0.0},
        "image_bytes": encoded if has_local else encoded[tf.newaxis],
    }
    results = {}
    for name in (DEFAULT, BYTES):
        inputs = {key: tf.constant(known[key]) for key in made[name].structured_input_signature[1]}
        results[name], before = loaded.signatures[name](**inputs), made[name](**inputs)
        for key in (key for key in before if before[key].dtype.is_floating):
            _compared(results[name][key], before[key])
    if has_local:
        attention = model.task.describe_images(model.normalise(image[np.newaxis])).attention
        return _compared(results[DEFAULT]["scores"], tf.reduce_max(attention))
    view = CropView(model)
    [(name, expected)] = answers(model, kind, view.normalised(view.pixels(encoded.numpy())[np.newaxis])).items()
    return _compared(results[BYTES][name], expected)


def _sample(model: TrainedModel) -> np.ndarray:
    coarse = np.random.default_rng(0).uniform(0, 255, (9, 9, 3))
    return tf.image.resize(coarse, [model.settings.image_size] * 2).numpy().astype(np.uint8)


def _photo(width: int, height: int, mode: str, file_format: str, **options: Any) -> bytes:
    """Noise with detail at every scale, as a photo has."""
    random, photo = np.random.default_rng(0), Image.new("RGBA", (1, 1), "grey")
    for halvings in range(8, -1, -2):
        sides = (max(width >> halvings, 2), max(height >> halvings, 2))
        noise = Image.fromarray(random.integers(0, 256, (*sides[::-1], 4), np.uint8))
        photo = Image.blend(photo.resize(sides, Image.Resampling.BILINEAR), noise, 0.25)
    photo.convert(mode).save(content := io.BytesIO(), file_format, **options)
    return content.getvalue()


def _compared(actual: Any, expected: Any) -> str:
    difference = float(np.abs(np.subtract(actual, expected)).max() / max(np.abs(expected).max(), 1e-12))
    if not difference <= _TOLERANCE:
        raise UserError(
            f"The export differs from the model by {difference:.1e}, so it was not kept. Try another format."
        )
    return f"loaded again and equal to the model within {difference:.0e}"
