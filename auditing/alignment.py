"""Tells a copy of a photo from another photo of the same thing, by laying one thumbnail over the other.

Descriptors cannot do that: a cropped copy is often less similar to its original than the next shot of a burst is.
"""

import contextlib

import cv2
import numpy as np
from PIL import Image

SIDE = 64
_ZOOMS = (1.0, 0.9, 1.11, 0.8, 1.25)
_COARSE, _TEMPLATE = 32, 20
_ROUGH_FIT = 0.5
_CELL = 8
_FLAT = 1.0  # Grey levels of detail, below which a cell tells nothing.
_SPARSE, _MOST_BENDING, _MAY_DIFFER_IF_SPARSE = 0.5, 0.02, 0.15  # The first is a share of cells with detail.
_OTHER_COLOUR = 12.0
_STEPS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)


def thumbnail_of(photo: Image.Image) -> np.ndarray:
    return np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3))


def agreement(one: np.ndarray, other: np.ndarray, may_differ: float) -> float:
    """How well the details of two thumbnails agree once they are aligned, up to 1. Either may be mirrored.

    `may_differ` is the share of their detailed parts that is ignored, as a watermark may have spoilt it.
    """
    grey, best = _grey(one), _compare(one, other, np.eye(2, 3, dtype=np.float32), may_differ)
    fits = [(*_rough_fit(grey, _grey(each)), each) for each in (other, np.ascontiguousarray(other[:, ::-1]))]
    fit, warp, other = max(fits, key=lambda each: each[0])
    with contextlib.suppress(cv2.error):  # It may not converge.
        if fit >= _ROUGH_FIT:
            refined = cv2.findTransformECC(grey, _grey(other), warp, cv2.MOTION_AFFINE, _STEPS, None, 3)[1]  # type: ignore
            best = max(best, _compare(one, other, refined, may_differ))
    return best


def _grey(thumbnail: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _rough_fit(one: np.ndarray, other: np.ndarray) -> tuple[float, np.ndarray]:
    """Looks for the middle of one in the other. Returns the correlation, and the map from one's pixels to other's."""
    start, best = (_COARSE - _TEMPLATE) // 2, (-1.0, np.eye(2, 3, dtype=np.float32))
    middle = cv2.resize(one, (_COARSE, _COARSE), interpolation=cv2.INTER_AREA)[start:-start, start:-start]
    for side in (round(_COARSE * zoom) for zoom in _ZOOMS):
        scaled = cv2.resize(other, (side, side), interpolation=cv2.INTER_AREA)
        _, fit, _, place = cv2.minMaxLoc(cv2.matchTemplate(scaled, middle, cv2.TM_CCOEFF_NORMED))
        if fit > best[0]:
            x, y = (np.array(place) - start) * SIDE / side + (_COARSE / side - 1) / 2
            best = fit, np.array([[_COARSE / side, 0, x], [0, _COARSE / side, y]], np.float32)
    return best


def _compare(one: np.ndarray, other: np.ndarray, warp: np.ndarray, may_differ: float) -> float:
    """Cell by cell, so that a watermark spoils only its own cells."""
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(other, warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    is_shared = cv2.warpAffine(np.ones((SIDE, SIDE), np.float32), warp, (SIDE, SIDE), flags=flags) > 0.5
    ours, theirs = _cells(_detail(one)), _cells(_detail(aligned))
    energy = (np.square(ours).mean(axis=1) + np.square(theirs).mean(axis=1)) / 2
    tells = _cells(is_shared).all(axis=1) & (energy > _FLAT**2)
    if is_shared.mean() < 0.5 or tells.sum() < 4:
        return 0.0
    # The same product in another colour is no copy. Brightness is left out, as editing often changes it.
    tints = np.ptp(_cells(one.astype(np.float32) - aligned).mean(axis=1), axis=1)
    matches = np.where(tints[tells] < _OTHER_COLOUR, (ours * theirs).mean(axis=1)[tells] / energy[tells], 0)
    if (energy > energy.max() / 100).mean() >= _SPARSE:
        return float(np.quantile(matches, may_differ))
    # A few strokes can be bent onto another drawing's, and a further stroke would pass for a watermark.
    is_bent = abs(warp[0, 1]) + abs(warp[1, 0]) + abs(warp[0, 0] - warp[1, 1]) > _MOST_BENDING
    return 0.0 if is_bent else float(np.quantile(matches, min(may_differ, _MAY_DIFFER_IF_SPARSE)))


def _detail(thumbnail: np.ndarray) -> np.ndarray:
    grey = _grey(thumbnail)
    return cv2.GaussianBlur(grey, (0, 0), 0.7) - cv2.GaussianBlur(grey, (0, 0), 2)


def _cells(image: np.ndarray) -> np.ndarray:
    """[cells, pixels, ...]"""
    count, rest = SIDE // _CELL, image.shape[2:]
    return image.reshape(count, _CELL, count, _CELL, *rest).swapaxes(1, 2).reshape(count**2, _CELL**2, *rest)
