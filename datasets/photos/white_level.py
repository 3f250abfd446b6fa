"""One scale for all the images of a set that have more than 8 bits. Sensors often store 12 or 14 in a file of 16."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...base.console import notice, progress_bar
from ...base.errors import UsageError
from ...base.parallel import in_threads
from ..images.deep_pixels import TIFF_SIGNATURES, Levels
from ..images.origins import Origin, StoredImage, WithWhiteLevel
from ..images.reading import UnreadableImage, read_image_bytes, read_picture
from .photo import Photo

_WHITE_OF_INTEGERS = (255, 1023, 4095, 16383, 65535)
_WHITE_OF_FLOATS = (1, 255)
_OVERSHOOT = 1.25  # As resampling and calibration leave it.
_PNG_DEPTH_AT = 24


def levelled(photos: Sequence[Photo], white_level: float) -> list[Photo]:
    if not white_level:
        return list(photos)
    return [dataclasses.replace(each, origin=WithWhiteLevel(each.origin, white_level)) for each in photos]


def white_level_of(photos: Sequence[Photo]) -> float:
    """0 if they need none."""
    deep: dict[bool, dict[str, float]] = {}
    origins = [each.origin for each in photos]
    with progress_bar("Reading headers", len(photos), hidden=len(photos) < 2, unit=" images") as bar:
        for number, levels in enumerate(in_threads(_levels_of, origins) if origins[1:] else map(_levels_of, origins)):
            if levels:
                deep.setdefault(levels.is_float, {})[photos[number].name or f"image {number}"] = levels.bright
            bar.update()
    whites = {is_float: _white_for([*peaks.values()], is_float) for is_float, peaks in deep.items()}
    if not whites or (whites.get(False) == _WHITE_OF_INTEGERS[-1] and whites.get(True) in _WHITE_OF_FLOATS):
        return 0.0  # Each is read by the usual range of its type.
    if len(set(whites.values())) > 1:
        raise UsageError(
            f"Integer images such as {min(deep[False])} run to {whites[False]:g}, and float images such as "
            f"{min(deep[True])} to {whites[True]:g}. Save them on one scale, or name white with --white_level."
        )
    white = float(max(whites.values()))
    notice(f"in images of more than 8 bits, {white:g} is taken for white. --white_level sets another value.")
    return white


def _white_for(peaks: list[float], is_float: bool) -> float:
    peak = sorted(peaks)[-1 - (len(peaks) + 90) // 100]  # A stray image among ten or more must not blacken them.
    if is_float:
        return next((white for white in _WHITE_OF_FLOATS if white / 4 < peak <= white * _OVERSHOOT), max(peak, 0) or 1)
    return next((white for white in _WHITE_OF_INTEGERS if peak <= white), peak)


def _levels_of(origin: Origin) -> Levels | None:
    with contextlib.suppress(UnreadableImage):  # Whatever reads it next will say so.
        return read_picture(origin).levels if _may_be_deep(origin) else None
    return None


def _may_be_deep(origin: Origin) -> bool:
    if isinstance(origin, np.ndarray | WithWhiteLevel):
        return False
    if isinstance(origin, Image.Image):
        return origin.mode[0] in "IF"
    head = read_image_bytes(origin, _PNG_DEPTH_AT + 1) if isinstance(origin, str | StoredImage) else origin
    is_deep_png = head.startswith(b"\x89PNG") and head[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 1] == b"\x10"
    return is_deep_png or head.startswith((*TIFF_SIGNATURES, b"P2", b"P5", b"Pf"))
