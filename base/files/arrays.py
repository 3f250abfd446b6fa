"""NumPy arrays in an .npz file, on any file system."""

import io
import os
import threading
import zipfile
import zlib
from typing import Any

import numpy as np

from . import storage

DAMAGE = (ValueError, KeyError, TypeError, AttributeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
_PARSING = threading.Lock()  # NumPy parses headers with `ast`, which can fail on several threads in Python 3.11.


def write_arrays(path: str, version: int, compresses: bool = False, **arrays: Any) -> None:
    (np.savez_compressed if compresses else np.savez)(content := io.BytesIO(), format_version=version, **arrays)
    storage.make_folder(os.path.dirname(path))
    storage.write_atomically(path, content.getvalue())


def read_arrays(path: str, version: int) -> dict[str, np.ndarray]:
    """A damaged file, or one of another version, raises one of `DAMAGE`."""
    content = io.BytesIO(storage.read_bytes(path))
    with _PARSING, np.load(content, allow_pickle=False) as stored:
        if stored["format_version"] != version:
            raise ValueError(f"it has format {stored['format_version']}")
        return dict(stored)
