"""Exports a model's descriptor as a SavedModel and for ONNX, and compares both with `index` on awkward photos."""

import argparse
import io
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from evenstep import flags
from evenstep.base.runtime import load_tensorflow

_LEAST_COSINE = 0.999


def saved(photo: Image.Image, file_format: str = "JPEG", **options: Any) -> bytes:
    photo.save(content := io.BytesIO(), file_format, **options)
    return content.getvalue()


def forms_of(photo: Image.Image) -> Iterator[tuple[str, bytes]]:
    """Large forms get noise, as a sensor's, since an enlarged photo would be too easy to shrink."""
    large = Image.blend(photo.resize((4032, 3024)), Image.effect_noise((4032, 3024), 64).convert("RGB"), 0.15)
    on_its_side = Image.Exif()
    on_its_side[ExifTags.Base.Orientation] = 6
    translucent = photo.convert("RGBA")
    translucent.putalpha(Image.radial_gradient("L").resize(photo.size))
    yield "as it is", saved(photo)
    yield "12 megapixels, on its side", saved(large, exif=on_its_side)
    yield "panorama", saved(large.crop((0, 1300, 4032, 1700)))
    yield "tall strip", saved(large.crop((1900, 0, 2200, 3024)))
    yield "tiny", saved(photo.resize((13, 9)))
    yield "grey", saved(photo.convert("L"))
    yield "CMYK", saved(photo.convert("CMYK"))
    yield "PNG with alpha", saved(translucent, "PNG")
    yield "WebP with alpha", saved(translucent, "WEBP")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --init_from, go to `export`.")
    parser.add_argument("--photos", nargs="+", required=True)
    options, choice = parser.parse_known_args()
    load_tensorflow()
    import onnxruntime
    import tensorflow as tf

    from evenstep.commands.export import export
    from evenstep.datasets.images.reading import read_picture
    from evenstep.datasets.photos.photo import Photo
    from evenstep.inference.describer import Describer
    from evenstep.inference.model import open_model

    names, files = zip(*(form for path in options.photos for form in forms_of(read_picture(path).rgb)), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("saved", "model.onnx"):
            settings = flags.parse("export", [*choice, "--export_kind=global", f"--export_path={folder}/{name}"])
            print(export(settings), file=sys.stderr)
        loaded, session = tf.saved_model.load(f"{folder}/saved"), onnxruntime.InferenceSession(f"{folder}/model.onnx")
    expected = Describer(open_model(settings)).embed([*map(Photo.of, files)])
    in_onnx = [session.run(None, {"images": np.asarray(read_picture(each).rgb)[None]})[0][0] for each in files]
    in_saved_model = loaded.signatures["describe_bytes"](image_bytes=tf.constant(files))["descriptors"]
    cosines = np.sum(np.array([in_saved_model, in_onnx], np.float64) * expected, axis=-1)
    print(f"{'Least cosine with the index':<30}{'SavedModel':>12}{'ONNX':>12}")
    for name in dict.fromkeys(names):
        print(f"{name:<30}" + "".join(f"{each:12.6f}" for each in cosines[:, np.array(names) == name].min(axis=1)))
    sys.exit(bool(cosines.min() < _LEAST_COSINE))


if __name__ == "__main__":
    main()
