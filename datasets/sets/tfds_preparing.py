"""Downloads and prepares a data set with TFDS's own builder."""

import contextlib
import os
import sys
from collections.abc import Collection
from typing import Any

import tensorflow_datasets as tfds

from ...base.console import in_terminal
from ...base.errors import UserError, reason
from ...base.files import storage
from .tfds import builder_name, require_known

# For each split, the file that must be fetched by hand. Left to itself, TFDS would silently prepare ImageNet
# without a split whose file is missing. Its builder reads the validation file whichever split is wanted.
_TRAIN_TAR, _VALIDATION_TAR = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"
_MANUAL_FILES = {
    "imagenet2012": {"train": _TRAIN_TAR, "all": _TRAIN_TAR, "": _VALIDATION_TAR},
    "imagenet2012_real": {"": _VALIDATION_TAR},
}
_IMAGENET_SITE = "https://image-net.org/challenges/LSVRC/2012/2012-downloads.php"


def prepare_dataset(name: str, splits: Collection[str], data_dir: str, manual_dir: str) -> None:
    manual_dir = manual_dir or os.path.join(data_dir, "downloads", "manual")
    builder = _builder(name, data_dir)
    _require_manual_files(name, splits, manual_dir)
    if not in_terminal():
        tfds.disable_progress_bar()
    config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare(download_config=config)
    except Exception as error:  # A builder is other people's code, and may raise anything.
        raise UserError(
            f"{name} could not be prepared: {reason(error)} ({type(error).__name__}). {_remedy(builder, manual_dir)}"
        ) from None


def _builder(name: str, data_dir: str) -> Any:
    require_known(name, data_dir)
    try:
        return tfds.builder(name, data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, AssertionError, ValueError, ImportError) as error:
        raise UserError(f"TFDS cannot prepare {name}: {reason(error)}. Check the name, config and version.") from None


def _require_manual_files(name: str, splits: Collection[str], manual_dir: str) -> None:
    files = _MANUAL_FILES.get(builder_name(name), {})
    needed = sorted({file for split, file in files.items() if not split or split in splits})
    if missing := [file for file in needed if not storage.exists(os.path.join(manual_dir, file))]:
        raise UserError(
            f"{name} needs {' and '.join(missing)} in {manual_dir}. Log in at {_IMAGENET_SITE}, download what is "
            "missing, and put it there without unpacking it, or name its folder with --manual_dir."
        )


def _remedy(builder: Any, manual_dir: str) -> str:
    if builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
        instructions = " ".join(builder.MANUAL_DOWNLOAD_INSTRUCTIONS.split())
        return f"Check the network and the files in --manual_dir, which is {manual_dir}. TFDS says: {instructions}"
    return "Check the network and the free space, and run the command again; finished downloads are kept."
