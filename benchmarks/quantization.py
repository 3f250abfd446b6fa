"""Exports a classifier to TFLite in float32 and in int8, and scores both files in LiteRT on labelled photos."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from evenstep.base.runtime import load_tensorflow
from evenstep.settings.export import CLASSIFIER, ExportSettings

_MOST_SIZE, _MOST_LOSS = 0.3, 0.01


def labelled_pixels(settings: ExportSettings, source: str) -> tuple[np.ndarray, np.ndarray]:
    from evenstep.datasets.photos.finding import find_photos
    from evenstep.exporting.calibration import exported_pixels
    from evenstep.inference.model import open_model

    model, photos = open_model(settings), find_photos([source])
    labels = [model.class_names.index(Path(each.name).parent.name) for each in photos]
    return np.stack([*exported_pixels(model).encode(photos)]), np.array(labels)


def measure(settings: ExportSettings, images: np.ndarray, labels: np.ndarray) -> tuple[int, float]:
    """The file's size and its top-1."""
    from evenstep.commands.export import export
    from evenstep.exporting.tflite import outputs_of

    print(export(settings), file=sys.stderr)
    content, started = Path(settings.export_path).read_bytes(), time.process_time()
    top1 = float((outputs_of(content, images).argmax(axis=1) == labels).mean())
    milliseconds = (time.process_time() - started) / len(images) * 1000
    print(
        f"{settings.quantize or 'float32':<8}{len(content) / 1e6:6.2f} MB, top-1 {top1:.2%} of {len(images):,} photos, "
        f"{milliseconds:.1f} ms of CPU time each"
    )
    return len(content), top1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logdir", required=True)
    parser.add_argument("--source", required=True, help="A folder of class folders. It plays no part in calibration.")
    options = parser.parse_args()
    load_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        both = [
            ExportSettings(
                logdir=options.logdir, export_path=f"{folder}/model{each}.tflite", export_kind=CLASSIFIER, quantize=each
            )
            for each in ("", "int8")
        ]
        images, labels = labelled_pixels(both[0], options.source)
        (size, top1), (small_size, small_top1) = (measure(each, images, labels) for each in both)
    print(f"int8 has {small_size / size:.1%} of the size, and a top-1 of {100 * (small_top1 - top1):+.2f} points")
    sys.exit(small_size > _MOST_SIZE * size or top1 - small_top1 > _MOST_LOSS)


if __name__ == "__main__":
    main()
