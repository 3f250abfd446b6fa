"""Images of more than 8 bits a value. Pillow clips grey ones, cuts colour ones to 8 bits and lacks many TIFFs."""

import io
from typing import NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from .headers import MAX_PIXELS, OVER_MAX_PIXELS

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_OF_16_BITS = 2**16 - 1
_FEW_PIXELS, _PIXELS_FOR_A_HOT_ONE = 255, 20_000


class Levels(NamedTuple):
    peak: float  # The largest stored value.
    bright: float  # The largest but for a few hot pixels.
    is_float: bool = False

    @classmethod
    def of(cls, values: np.ndarray) -> "Levels":
        rank = -1 - (values.size > _FEW_PIXELS) * (3 + values.size // _PIXELS_FOR_A_HOT_ONE)
        return cls(float(values.max()), float(np.partition(values, rank, axis=None)[rank]), values.dtype.kind == "f")


def has_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow would keep only the high bytes. It can tell only before the image is loaded."""
    if image.format == "TIFF":
        return image.mode in ("RGB", "RGBA") and 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())  # type: ignore[attr-defined]
    return image.format == "PNG" and image.tile[0][3] in ("RGB;16B", "RGBA;16B", "LA;16B")  # type: ignore[attr-defined]


def is_misread(image: Image.Image) -> bool:
    """Of some TIFFs, Pillow shows the first band alone, and of deep ones in which zero is white, the negative."""
    if not isinstance(image, TiffImageFile) or len(image.getbands()) > 1:
        return False
    is_negative = image.mode[0] in "IF" and image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == 0
    return is_negative or image.tag_v2.get(ExifTags.Base.SamplesPerPixel, 1) > 1


def read_deep(content: bytes, white_level: float) -> tuple[Image.Image, Levels | None]:
    """A TIFF or a PNG, from all its bits."""
    is_tiff = content.startswith(TIFF_SIGNATURES)
    values, orientation, is_negative = _tiff_values(content) if is_tiff else (imagecodecs.png_decode(content), 1, False)
    values = np.atleast_3d(values)
    bands = 1 if values.shape[2] < 3 else 3
    colour, levels = to_eight_bits(values[..., :bands], white_level)
    colour = 255 - colour if is_negative else colour
    if values.shape[2] > bands:
        colour = np.dstack([colour, to_eight_bits(values[..., bands], 0)[0]])
    image = Image.fromarray(colour[..., 0] if colour.shape[2] == 1 else colour)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return image, levels


def to_eight_bits(values: np.ndarray, white_level: float) -> tuple[np.ndarray, Levels | None]:
    if values.dtype == np.uint8:
        return values, None
    values = np.nan_to_num(values)
    peak, _, is_float = levels = Levels.of(values)
    is_blank = white_level != 0 and peak > 2 * white_level and np.median(values) > 2 * white_level
    if white_level and (is_blank or (is_float and 0 < peak < 2 < 255 <= white_level)):
        raise ValueError(f"its values, up to {peak:g}, are on another scale than the white level {white_level:g}")
    if not is_float and not white_level:
        high_bytes = np.minimum(values.clip(0).astype(np.uint64), _WHITE_OF_16_BITS) >> 8
        return high_bytes.astype(np.uint8), levels
    white = white_level or (1 if peak <= 1 else 255)
    scaled = values.astype(np.float32).clip(0, white) * (255 / white)
    return scaled.round().astype(np.uint8), levels


def _tiff_values(content: bytes) -> tuple[np.ndarray, int, bool]:
    """The first page as [height, width, bands], its orientation, and whether zero is white."""
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page = tiff.pages.first
        has_alpha = tuple(page.extrasamples) == (tifffile.EXTRASAMPLE.UNASSALPHA,)
        if (bands := page.samplesperpixel - has_alpha) not in (1, 3):
            raise ValueError(f"a TIFF with {bands} bands of {page.dtype}; save one of them, or three as RGB")
        is_negative = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        is_plain = is_negative or page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        if not is_plain or page.dtype is None or page.dtype.kind not in "uif" or page.imagedepth > 1:
            raise ValueError("a TIFF whose values are neither grey nor RGB; save it as one of those")
        if max(page.imagewidth * page.imagelength, page.tilewidth * page.tilelength) > MAX_PIXELS:
            raise ValueError(OVER_MAX_PIXELS)
        values = page.asarray(maxworkers=1)
        orientation = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
        return np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values, orientation, is_negative
