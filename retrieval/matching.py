"""Verifies that two photos show the same thing: their local features must agree on one affine map."""

import dataclasses

import cv2
import numpy as np
from PIL import Image, ImageDraw

from ..inference.describer import LocalFeatures

_TRIALS = 1000
_MOST_STRETCH = 4  # A map that squeezes one direction more than this is a false match.
_DRAWN_SIDE, _DRAWN_MATCHES = 700, 200


@dataclasses.dataclass(frozen=True)
class Match:
    inliers: np.ndarray  # [matches, photo, x and y]
    affine: np.ndarray | None


def match(first: LocalFeatures, second: LocalFeatures) -> Match:
    """Takes mutual nearest neighbours, which unlike a threshold on distance suit any model."""
    pairs = cv2.BFMatcher(cv2.NORM_L2, crossCheck=True).match(first.descriptors, second.descriptors)
    points = np.array([(first.points[each.queryIdx], second.points[each.trainIdx]) for each in pairs], np.float32)
    nothing = Match(np.zeros((0, 2, 2), np.float32), None)
    if len(points) <= 3:
        return nothing
    sources, targets = map(np.ascontiguousarray, points.swapaxes(0, 1))
    residual = 0.625 * second.spacing  # DELG's 20 pixels at its spacing of 32.
    affine, fits = cv2.estimateAffine2D(sources, targets, ransacReprojThreshold=residual, maxIters=_TRIALS)
    if affine is None or not np.isfinite(affine).all() or np.linalg.cond(affine[:, :2]) > _MOST_STRETCH:
        return nothing
    return Match(points[fits.ravel() > 0], affine)


def draw_match(photos: tuple[Image.Image, Image.Image], found: Match) -> Image.Image:
    scales = [_DRAWN_SIDE / max(photo.size) for photo in photos]
    left, right = (
        photo.resize((max(1, round(photo.width * scale)), max(1, round(photo.height * scale))))
        for photo, scale in zip(photos, scales, strict=True)
    )
    picture = Image.new("RGB", (left.width + right.width, max(left.height, right.height)), "white")
    picture.paste(left)
    picture.paste(right, (left.width, 0))
    draw = ImageDraw.Draw(picture)
    ends = found.inliers * np.reshape(scales, (2, 1)) + np.array([[0, 0], [left.width, 0]])
    for line in ends[:: 1 + len(ends) // _DRAWN_MATCHES]:
        colour = f"hsl({int(300 * line[0, 1] / left.height) % 360}, 100%, 55%)"
        draw.line(line.ravel().tolist(), colour)
        for x, y in line:
            draw.ellipse((x - 3, y - 3, x + 3, y + 3), outline=colour)
    return picture
