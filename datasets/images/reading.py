"""The one rule that turns an image file into the upright RGB picture that a viewer shows."""

import contextlib
import dataclasses
import io
import os
import stat
import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from ...base.errors import reason
from .headers import MAX_PIXELS, MAX_RECORD_BYTES, OVER_MAX_BYTES, OVER_MAX_PIXELS

_JPEG_FORMATS = ("JPEG", "MPO")  # Phones write MPO: a JPEG with more pictures appended.
Image.init()
# Pillow knows more, but some of its other readers start external programs.
_READABLE_FORMATS: list[str] = [
    name for name in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF") if name in Image.OPEN
]
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PILLOW_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error),
    *(LookupError, ArithmeticError, AttributeError),
)
_PNG_SIGNATURE, _JPEG_SIGNATURE = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"

Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses twice this, before it allocates anything.
warnings.filterwarnings("ignore", module=r"PIL\.")  # They concern metadata, and name no file.


ImageInput = str | bytes | Image.Image | np.ndarray  # A path, a file's content, or an image in memory.


class UnreadableImage(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Picture:
    rgb: Image.Image
    content: bytes
    is_jpeg: bool
    is_as_stored: bool  # No EXIF orientation was applied, and the stored colours are RGB or grey.


def read_picture(image: ImageInput) -> Picture:
    if isinstance(image, str | bytes):
        return picture_of(read_image_bytes(image) if isinstance(image, str) else image)
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or not image.size or image.shape[2:] not in ((), (1,), (3,), (4,)) or image.ndim < 2:
            raise UnreadableImage(f"an array of {image.dtype} {image.shape}, not of uint8 [height, width, channels]")
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    try:
        turn = turn_of(image)
        rgb = _to_rgb(image.copy() if turn is None else image.transpose(turn))
    except PILLOW_ERRORS as error:
        raise UnreadableImage(reason(error)) from None
    return Picture(rgb, b"", is_jpeg=False, is_as_stored=turn is None)


def read_image_bytes(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImage("not a file")
        if status.st_size > MAX_RECORD_BYTES:
            raise UnreadableImage(f"{status.st_size:,} bytes, {OVER_MAX_BYTES}")
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        raise UnreadableImage(reason(error)) from None


def picture_of(content: bytes) -> Picture:
    """Takes the first frame, applies the EXIF orientation, scales to 8 bits and lays transparency over white."""
    try:
        image = _load_despite_metadata(content)
        turn = turn_of(image)
        rgb = _to_rgb(image if turn is None else image.transpose(turn))
    except Image.UnidentifiedImageError:
        raise UnreadableImage(_what_it_is(content)) from None
    except Image.DecompressionBombError:
        raise UnreadableImage(OVER_MAX_PIXELS) from None
    except PILLOW_ERRORS as error:
        raise UnreadableImage(reason(error)) from None
    return Picture(rgb, content, image.format in _JPEG_FORMATS, turn is None and image.mode in ("RGB", "L"))


def open_image(content: bytes) -> Image.Image:
    """Reads only the header. The format comes from the bytes."""
    return Image.open(io.BytesIO(content), formats=_READABLE_FORMATS)


def has_image_header(path: Path) -> bool:
    try:
        if not path.is_file():  # Opening a pipe would hang.
            return False
        Image.open(path, formats=_READABLE_FORMATS).close()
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


def _load_despite_metadata(content: bytes) -> Image.Image:
    """Pillow refuses an image for metadata that is large or malformed, which viewers pass over."""
    try:
        return _load(content)
    except PILLOW_ERRORS:
        if content[4:8] == b"ftyp":  # AVIF readers skip an item of unknown type, and find the orientation elsewhere.
            return _load(content.replace(b"Exif", b"skip", 1))
        if not content.startswith((_PNG_SIGNATURE, _JPEG_SIGNATURE)):
            raise
    essentials = _png_essentials if content.startswith(_PNG_SIGNATURE) else _jpeg_essentials
    with contextlib.suppress(*PILLOW_ERRORS):
        return _load(b"".join(essentials(content, keeps_appearance=True)))
    return _load(b"".join(essentials(content, keeps_appearance=False)))


def _load(content: bytes) -> Image.Image:
    image = open_image(content)
    _scale_transparent_colour(image)
    if not isinstance(image.info.get("xmp", b""), bytes):  # Some programs give this TIFF tag another type.
        del image.info["xmp"]
    image.load()
    return image


def _png_essentials(content: bytes, keeps_appearance: bool) -> Iterator[bytes]:
    """The chunks that hold the pixels and, if wanted and intact, those for transparency and orientation."""
    yield _PNG_SIGNATURE
    start = len(_PNG_SIGNATURE)
    while chunk := content[start : start + 12 + int.from_bytes(content[start : start + 4])]:
        start += len(chunk)
        kind, is_valid = chunk[4:8], zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if kind in (b"IHDR", b"PLTE", b"IDAT", b"IEND") or (
            keeps_appearance and is_valid and kind in (b"tRNS", b"eXIf")
        ):
            yield chunk
        if not kind.isalpha():  # Not a chunk, but for example the zeros of an incomplete download.
            return


def _jpeg_essentials(content: bytes, keeps_appearance: bool) -> Iterator[bytes]:
    """All but the application segments. Adobe's stays, as it names the colour space, and EXIF does if wanted."""
    yield _JPEG_SIGNATURE
    start = len(_JPEG_SIGNATURE)
    while b"\xff\xc0" <= (marker := content[start : start + 2]) < b"\xff\xff" and marker != b"\xff\xda":
        segment = content[start : start + 2 + int.from_bytes(content[start + 2 : start + 4])]
        start += len(segment)
        is_adobe = segment[4:9] == b"Adobe" and len(segment) >= 16
        if not b"\xff\xe0" <= marker <= b"\xff\xef" or is_adobe or (keeps_appearance and segment[4:8] == b"Exif"):
            yield segment
    yield content[start:]


def _scale_transparent_colour(image: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that it names as transparent."""
    if image.format != "PNG" or (colour := image.info.get("transparency")) is None:
        return
    stored_as = image.tile[0][3]  # type: ignore[attr-defined]
    if stored_as == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in colour)
    elif stored_as in ("L;2", "L;4") and colour < (levels := 2 ** int(stored_as[-1])):
        image.info["transparency"] = colour * 255 // (levels - 1)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns most 16-bit images white and float ones black."""
    values = np.asarray(image)
    if image.mode == "F":
        values = np.nan_to_num(values)
        return Image.fromarray((values * (255 if values.max() <= 1 else 1)).clip(0, 255).round().astype(np.uint8))
    grey = (values.clip(0, 2**16 - 1) >> 8).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _what_it_is(content: bytes) -> str:
    if content[4:8] == b"ftyp" and content[8:11] in (b"hei", b"hev", b"mif", b"msf"):
        return "a HEIC image; export it as JPEG"
    return "not a JPEG, PNG, WebP, BMP, GIF, TIFF, AVIF or PPM image" if content else "empty"
