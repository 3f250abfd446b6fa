"""The one rule that turns an image file into the upright RGB picture that a viewer shows."""

import dataclasses
import os
import stat
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from ...base.errors import reason
from .deep_pixels import TIFF_SIGNATURES, Levels, is_misread, read_deep, to_eight_bits
from .headers import MAX_PIXELS, MAX_RECORD_BYTES, OVER_MAX_BYTES, OVER_MAX_PIXELS
from .opening import DEEP_COLOUR, PILLOW_ERRORS, READABLE_FORMATS, load_despite_metadata
from .origins import Origin, StoredImage, WithWhiteLevel

_JPEG_FORMATS = ("JPEG", "MPO")  # Phones write MPO: a JPEG with more pictures appended.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NO_IMAGE = "not a JPEG, PNG, WebP, HEIC, BMP, GIF, TIFF, AVIF or PPM image"


class UnreadableImage(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Picture:
    rgb: Image.Image
    content: bytes
    is_jpeg: bool
    is_as_stored: bool  # No EXIF orientation was applied, and the stored colours are RGB or grey.
    is_heic: bool = False
    levels: Levels | None = None  # If it is stored with more than 8 bits.


def read_picture(image: Origin, white_level: float = 0) -> Picture:
    """Takes the first frame, applies the EXIF orientation, scales to 8 bits and lays transparency over white."""
    if isinstance(image, WithWhiteLevel):
        return read_picture(image.image, image.white_level)
    if isinstance(image, str | StoredImage):
        image = read_image_bytes(image)
    try:
        return _from_file(image, white_level) if isinstance(image, bytes) else _from_pixels(image, white_level)
    except Image.UnidentifiedImageError:
        raise UnreadableImage(_NO_IMAGE if image else "empty") from None
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)  # A program that uses evenstep may have a lower one.
        raise UnreadableImage(OVER_MAX_PIXELS if limit >= MAX_PIXELS else f"{reason(error)} (Pillow's limit)") from None
    except PILLOW_ERRORS as error:
        raise UnreadableImage(reason(error)) from None


def rgb_or_none(image: Origin, white_level: float = 0) -> Image.Image | None:
    """For a page, which shows a gap where an image cannot be read."""
    try:
        return read_picture(image, white_level).rgb
    except UnreadableImage:
        return None


def read_image_bytes(image: str | StoredImage, most: int = MAX_RECORD_BYTES + 1) -> bytes:
    try:
        content = _read_file(image, most) if isinstance(image, str) else image.read(most)
    except (OSError, ValueError) as error:
        raise UnreadableImage(reason(error)) from None
    if len(content) > MAX_RECORD_BYTES:
        raise UnreadableImage(OVER_MAX_BYTES)
    return content


def has_image_header(path: Path) -> bool:
    try:
        if not path.is_file():  # Opening a pipe would hang.
            return False
        with open(path, "rb") as file:
            if not file.read(4).startswith(TIFF_SIGNATURES):
                Image.open(file, formats=READABLE_FORMATS)
    except Image.DecompressionBombError:
        return True
    except PILLOW_ERRORS:
        return False
    return True


def turn_of(image: Image.Image) -> Image.Transpose | None:
    """What the EXIF orientation asks for. Viewers show an image with damaged EXIF data as it is."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except PILLOW_ERRORS:
        return None


def _read_file(path: str, most: int) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise UnreadableImage("not a file")
    if status.st_size > MAX_RECORD_BYTES:
        raise UnreadableImage(f"{status.st_size:,} bytes, {OVER_MAX_BYTES}")
    with open(path, "rb") as file:
        return file.read(min(most, status.st_size + 1))


def _from_file(content: bytes, white_level: float) -> Picture:
    image, turn, levels = _decode(content, white_level)
    rgb, grey_levels = _to_rgb(image if turn is None else image.transpose(turn), white_level)
    is_jpeg, is_as_stored = image.format in _JPEG_FORMATS, turn is None and image.mode in ("RGB", "L")
    return Picture(rgb, content, is_jpeg, is_as_stored, image.format == "HEIF", levels or grey_levels)


def _from_pixels(image: Image.Image | np.ndarray, white_level: float) -> Picture:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or not image.size or image.shape[2:] not in ((), (1,), (3,), (4,)) or image.ndim < 2:
            raise UnreadableImage(f"an array of {image.dtype} {image.shape}, not of uint8 [height, width, channels]")
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    image.load()  # Pillow turns a TIFF as it loads it.
    turn = turn_of(image)
    rgb, levels = _to_rgb(image.copy() if turn is None else image.transpose(turn), white_level)
    return Picture(rgb, b"", is_jpeg=False, is_as_stored=turn is None, levels=levels)


def _decode(content: bytes, white_level: float) -> tuple[Image.Image, Image.Transpose | None, Levels | None]:
    """Pillow reads whatever it can read rightly. The levels are those of an image that is already cut to 8 bits."""
    try:
        image = load_despite_metadata(content)
    except Image.UnidentifiedImageError:
        if not content.startswith(TIFF_SIGNATURES):
            raise
        image = None
    if image and not is_misread(image):
        if not image.info[DEEP_COLOUR]:
            return image, turn_of(image), None
        if not white_level:
            return image, turn_of(image), Levels.of(np.asarray(image)[..., :3].astype(np.uint16) << 8 | 0xFF)
    deep, levels = read_deep(content, white_level)
    return deep, turn_of(image if image and image.format == "PNG" else deep), levels


def _to_rgb(image: Image.Image, white_level: float) -> tuple[Image.Image, Levels | None]:
    levels = None
    if image.mode.startswith(("I", "F")):  # Pillow clips at 255, which turns most 16-bit images white and floats black.
        grey, levels = to_eight_bits(values := np.asarray(image), white_level)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB"), levels
