"""Small data sets that need no download. They are built into the cache and then read like any records."""

import os

import numpy as np

from ...base.console import say
from ...base.errors import UserError
from ...base.files import storage
from ...base.files.locking import locked
from ...settings.build import BuildSettings
from ...settings.data_refs import DataRef
from ...settings.forms import BUILTIN_PREFIX
from ..building.builder import build_records
from ..records.class_names import LABELS_FILE, write_class_names
from ..sources.idx import read_idx
from ..sources.source import from_arrays

FASHION_MNIST_FOLDER = "/usr/share/datasets/fashion-mnist"
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def builtin_pattern(ref: DataRef) -> str:
    """The pattern of a split's shards, which are built on first use."""
    builders = {"digits": _build_digits, "fashion_mnist": _build_fashion_mnist}
    dataset, name = ref.dataset, ref.dataset.removeprefix(BUILTIN_PREFIX)
    if name not in builders:
        raise UserError(f"There is no {dataset}, only {' and '.join(BUILTIN_PREFIX + each for each in builders)}.")
    if ref.split not in ("train", "validation"):
        raise UserError(
            f"--{ref.flag}: {dataset} has the splits train and validation, and no slices such as {ref.split}."
        )
    cache = storage.cache_folder("builtin")
    folder = os.path.join(cache, name)
    with storage.failing_as(f"Cannot keep {dataset} in {cache}", "Set EVENSTEP_CACHE_DIR to a writable folder."):
        if not storage.exists(folder):
            storage.make_folder(cache)
            with locked(cache, wait=True):
                if not storage.exists(folder):  # Another process may have built it meanwhile.
                    storage.discard_temporaries(cache)
                    with storage.publishing(folder) as staged:
                        builders[name](staged)
    return os.path.join(folder, f"{ref.split}-*")


def _build_digits(folder: str) -> None:
    """The 1,797 digits of E. Alpaydin and C. Kaynak (UCI, CC BY 4.0) that scikit-learn ships; a fifth is held out."""
    from sklearn.datasets import load_digits  # Slow to import, and rarely needed.

    digits = load_digits()
    pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)
    build_records(from_arrays(pixels, digits.target), BuildSettings(output_directory=folder, validation_split_size=0.2))


def _build_fashion_mnist(folder: str) -> None:
    """Zalando Research's 60,000 training images, with its 10,000 test images for validation."""
    if not os.path.isdir(FASHION_MNIST_FOLDER):
        raise UserError(
            f"Fashion-MNIST is not in {FASHION_MNIST_FOLDER}. On Debian or Ubuntu: apt install dataset-fashion-mnist. "
            "Elsewhere, run `build` on its IDX files and add --train_file_pattern and --validation_file_pattern."
        )
    say("Building Fashion-MNIST's records (once).")
    for split, prefix in (("train", "train"), ("validation", "t10k")):
        path = os.path.join(FASHION_MNIST_FOLDER, f"{prefix}-images-idx3-ubyte.gz")
        with storage.failing_as(f"Cannot read {path}", "Install dataset-fashion-mnist again."):
            source = read_idx(path)
        build_records(source, BuildSettings(output_directory=folder, split=split))
    write_class_names(os.path.join(folder, LABELS_FILE), _FASHION_CLASSES)
