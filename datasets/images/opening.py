"""Opens an image with Pillow, in the formats that are safe to read, and whatever its metadata."""

import contextlib
import io
import re
import struct
import zlib
from collections.abc import Iterator

import pi_heif
from PIL import Image

from .deep_pixels import has_deep_colour
from .headers import MAX_PIXELS, OVER_MAX_PIXELS

Image.init()
pi_heif.register_heif_opener()
# Pillow knows more, but some of its other readers start external programs.
READABLE_FORMATS: list[str] = [
    name for name in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF") if name in Image.OPEN
]
PILLOW_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error),
    *(LookupError, ArithmeticError, AttributeError),
)
_PNG_SIGNATURE, _JPEG_SIGNATURE = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # All but the restart markers within the pixels.
_END_OF_IMAGE, _START_OF_SCAN, _COMMENT = b"\xff\xd9", b"\xff\xda", b"\xff\xfe"
_PLAIN_JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"  # Without a thumbnail.
DEEP_COLOUR = "deep_colour"  # A key of our own in an image's info.


def open_image(content: bytes) -> Image.Image:
    """Reads only the header. The format comes from the bytes."""
    image = Image.open(io.BytesIO(content), formats=READABLE_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError(OVER_MAX_PIXELS)
    return image


def load_despite_metadata(content: bytes) -> Image.Image:
    """Pillow refuses an image for metadata that is large or malformed, which viewers pass over."""
    try:
        return _load(content)
    except PILLOW_ERRORS:
        if content[4:8] == b"ftyp":  # AVIF readers skip an item of unknown type, and find the orientation elsewhere.
            return _load(content.replace(b"Exif", b"skip", 1))
        if not content.startswith((_PNG_SIGNATURE, _JPEG_SIGNATURE)):
            raise
    essentials = _png_essentials if content.startswith(_PNG_SIGNATURE) else jpeg_essentials
    with contextlib.suppress(*PILLOW_ERRORS):
        return _load(b"".join(essentials(content, keeps_appearance=True)))
    return _load(b"".join(essentials(content, keeps_appearance=False)))


def _load(content: bytes) -> Image.Image:
    image = open_image(content)
    _scale_transparent_colour(image)
    image.info[DEEP_COLOUR] = has_deep_colour(image)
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


def jpeg_essentials(content: bytes, keeps_appearance: bool = False) -> Iterator[bytes]:
    """The same pixels without metadata, comments or appended pictures. EXIF stays if the orientation is wanted.

    The segments of JFIF and Adobe tell the colour space.
    """
    yield _JPEG_SIGNATURE
    start, marker = len(_JPEG_SIGNATURE), b""
    while marker != _END_OF_IMAGE:
        found = _JPEG_MARKER.search(content, start)
        if marker == _START_OF_SCAN:
            yield content[start : found.start() if found else None]
        if not found:
            return
        marker, after = found[0], found.end()
        start = after + (0 if marker == _END_OF_IMAGE else int.from_bytes(content[after : after + 2]))
        segment = content[found.start() : start]
        is_metadata = b"\xff\xe0" <= marker <= b"\xff\xef" or marker == _COMMENT
        if segment.startswith(b"JFIF\0", 4) and marker == _PLAIN_JFIF[:2] and len(segment) >= len(_PLAIN_JFIF):
            yield _PLAIN_JFIF
        elif segment.startswith(b"Adobe", 4) and marker == b"\xff\xee" and len(segment) >= 16:
            yield marker + b"\0\x0e" + segment[4:16]
        elif not is_metadata or (keeps_appearance and segment.startswith(b"Exif", 4)):
            yield segment


def _scale_transparent_colour(image: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that it names as transparent."""
    if image.format != "PNG" or (colour := image.info.get("transparency")) is None:
        return
    stored_as = image.tile[0][3]  # type: ignore[attr-defined]
    if stored_as == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in colour)
    elif stored_as in ("L;2", "L;4") and colour < (levels := 2 ** int(stored_as[-1])):
        image.info["transparency"] = colour * 255 // (levels - 1)
