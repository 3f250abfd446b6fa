"""A picture of training examples as the model sees them, each with its label."""

import io
import math
import os
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from ...base.errors import UsageError
from ...base.files import outputs

SAMPLES = 48
_COLUMNS = 8
_TILE, _CAPTION, _GAP = 160, 34, 6
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
# The first that the system has. Pillow's built-in font lacks most letters outside English.
_FONTS = ("Arial Unicode.ttf", "NotoSansCJK-Regular.ttc", "DejaVuSans.ttf", "LiberationSans-Regular.ttf")


def check_path(path: str) -> None:
    if os.path.splitext(path)[1].lower() not in _FORMATS:
        raise UsageError(f"--output={path} must be the name of a .png or .jpg file.")
    outputs.check(path, "output")


def write_contact_sheet(path: str, images: Sequence[np.ndarray], captions: Sequence[str]) -> None:
    """Takes images with values from 0 to 1."""
    columns = min(_COLUMNS, len(images))
    size = (columns * (_TILE + _GAP) + _GAP, math.ceil(len(images) / columns) * (_TILE + _CAPTION + _GAP) + _GAP)
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), _font()
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        row, column = divmod(number, columns)
        left, top = _GAP + column * (_TILE + _GAP), _GAP + row * (_TILE + _CAPTION + _GAP)
        sheet.paste(_tile(image), (left, top))
        lines = [_fitted(line.replace("\n", ", "), font) for line in caption.split("\n", 1)]
        draw.multiline_text((left, top + _TILE + 2), "\n".join(lines), "black", font, spacing=2)
    write_picture(path, sheet)


def write_picture(path: str, picture: Image.Image, flag: str = "output") -> None:
    (text := PngImagePlugin.PngInfo()).add_text("Software", outputs.MARK)
    image_format = _FORMATS[os.path.splitext(path)[1].lower()]
    picture.save(content := io.BytesIO(), image_format, quality=85, comment=outputs.MARK, pnginfo=text)
    outputs.write(path, content.getvalue(), flag)


def _tile(image: np.ndarray) -> Image.Image:
    pixels = np.broadcast_to(np.round(image.clip(0, 1) * 255).astype(np.uint8), (*image.shape[:2], 3))
    method = Image.Resampling.NEAREST if len(pixels) < _TILE else Image.Resampling.LANCZOS  # Small images stay crisp.
    return Image.fromarray(np.ascontiguousarray(pixels)).resize((_TILE, _TILE), method)


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        try:
            return ImageFont.truetype(name, 12)
        except OSError:
            continue
    return ImageFont.load_default(12)


def _fitted(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> str:
    text = text[:100]
    while font.getlength(text) > _TILE:
        text = text.removesuffix("...")[:-1] + "..."
    return text
