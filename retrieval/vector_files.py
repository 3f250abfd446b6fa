"""Descriptors for other programs: NAME.npy, and NAME.txt, whose line n is the path of row n."""

import os
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.files import outputs, storage

# The format has no place for a marker that all its readers accept, so ours is a header longer than anyone else's.
_HEADER_BYTES = 704
_START = np.lib.format.magic(1, 0) + struct.pack("<H", _HEADER_BYTES - 10)
_HEADER = _START + b"{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d), }"


def paths_file(output: str) -> str:
    return output.removesuffix(".npy") + ".txt"


def check_outputs(output: str) -> None:
    """Refuses files that are not ours. A list of paths can hold no marker, so its .npy file vouches for it."""
    outputs.check(output, "output")
    if storage.exists(text := paths_file(output)) and (content := storage.read_bytes(text)):
        header = storage.read_bytes(output, _HEADER_BYTES) if storage.exists(output) else b""
        if b"'shape': (%d, " % content.count(b"\n") not in header:
            raise UserError(f"{text} exists and is not as evenstep wrote it, so it stays. Choose another --output.")


def write_vectors(output: str, rows: Iterable[tuple[str, np.ndarray]]) -> tuple[int, int]:
    """Returns the shape. Without rows nothing is written. A kill may leave no NAME.txt, but never a wrong one."""
    folder, lines, width = os.path.dirname(output), [], 0
    with storage.failing_as(f"Cannot write {output}", "Choose an --output that you may write to and that has room."):
        storage.make_folder(folder)
        with storage.temporary_path(folder) as staged, storage.temporary_path(folder) as staged_paths:
            with open(staged, "wb") as file:
                file.seek(_HEADER_BYTES)
                for path, vector in rows:
                    lines.append(os.fsencode(path) + b"\n")
                    file.write(vector.astype("<f4").data)
                    width = len(vector)
                file.seek(0)
                file.write((_HEADER % (len(lines), width)).ljust(_HEADER_BYTES - 1) + b"\n")
            Path(staged_paths).write_bytes(b"".join(lines))
            if lines:
                check_outputs(output)
                storage.remove(paths_file(output))
                storage.publish(staged, output)
                storage.publish(staged_paths, paths_file(output))
    return len(lines), width
