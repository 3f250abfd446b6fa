"""Makes the image of a record: a valid, upright JPEG without its metadata, and anything else encoded anew."""

import dataclasses
import io
import math
from collections.abc import Collection, Sequence

import tensorflow as tf
from PIL import Image

from ...base.console import counted, notice, progress_bar
from ...base.errors import UserError, listing
from ...base.parallel import in_threads
from ..images.headers import UnusableImage, read_header
from ..images.opening import jpeg_essentials
from ..images.origins import SpooledImage, StoredImage, bare
from ..images.reading import Picture, UnreadableImage, read_image_bytes, read_picture
from ..photos.photo import Photo, identity_of
from ..records.schema import EncodedImage


@dataclasses.dataclass(frozen=True, slots=True)
class ValidImage:
    source: Photo  # With its identities.
    size_bytes: int  # An estimate of its record's size.
    keeps_bytes: bool
    side: int = 0  # Its longest, if it comes from a shard, which an earlier `build` may have shrunk.


def survey(
    images: Sequence[Photo], max_side: int, allow_unreadable: bool, sides: Collection[int] = (), verb: str = "built"
) -> list[ValidImage]:
    """Reads every image before any work is done, so as to name all unreadable ones at once. `sides` are `Learnt`'s."""
    valid, unreadable = [], []
    with progress_bar("Reading images", len(images), unit=" images") as bar:
        for outcome in in_threads(lambda image: _examine(image, max_side, sides), images):
            if isinstance(outcome, str):
                unreadable.append(outcome)
            else:
                valid.append(outcome)
            bar.update()
    what, lines = counted(len(unreadable), "file"), listing(unreadable, most=len(unreadable))
    if not valid:
        raise UserError(f"Nothing was {verb}, because no image can be read. Check the paths:{listing(unreadable)}")
    if unreadable and not allow_unreadable:
        raise UserError(
            f"Nothing was {verb}, because {what} cannot be read as an image. "
            f"Mend or remove what is listed, or leave it out with --allow_unreadable:{lines}"
        )
    if unreadable:
        notice(f"left out {what} that cannot be read as an image:{lines}")
    return valid


def encode(image: ValidImage, max_side: int, keeps_metadata: bool = False) -> EncodedImage:
    try:
        if image.keeps_bytes and isinstance(file := bare(image.source.origin), str | StoredImage):
            content = read_image_bytes(file)
            content = content if keeps_metadata else b"".join(jpeg_essentials(content))
            header = read_header(content)
            return EncodedImage(content, "JPEG", header.height, header.width)
        picture = read_picture(image.source.origin)
    except (UnreadableImage, UnusableImage) as error:
        raise UserError(f"{image.source.origin!s} changed during the build ({error}). Run it again.") from None
    return _converted(picture, max_side)


def forms_of(picture: Picture, sides: Collection[int]) -> tuple[int, ...]:
    """The photo's identity, and those that it would have in records that were built with these values of --max_side."""
    is_converted = _is_photo(picture) and not (picture.is_jpeg and picture.is_as_stored)
    changed = [side for side in sides if is_converted or side < max(picture.rgb.size)]
    return (
        *_at_any_white_level(picture),
        identity_of(picture.rgb),
        *(identity_of(read_picture(_converted(picture, side).content).rgb) for side in changed),
    )


def _at_any_white_level(picture: Picture) -> list[int]:
    """An image of more than 8 bits is first of all known as it looks at the range of its own bits."""
    if not (picture.levels and picture.content):
        return []
    white = 1 if picture.levels.peak <= 1 else max(255, 2 ** math.ceil(math.log2(picture.levels.peak + 1)) - 1)
    return [identity_of(read_picture(picture.content, white).rgb)]


def _converted(picture: Picture, max_side: int) -> EncodedImage:
    return encode_rgb(picture.rgb.resize(_capped(picture.rgb, max_side), Image.Resampling.LANCZOS), _is_photo(picture))


def encode_rgb(image: Image.Image, as_jpeg: bool = False) -> EncodedImage:
    content, image_format = io.BytesIO(), "JPEG" if as_jpeg else "PNG"
    image.info.clear()
    image.save(content, image_format, **({"quality": 95, "subsampling": 0} if as_jpeg else {}))
    return EncodedImage(content.getvalue(), image_format, image.height, image.width)


def is_usable_as_it_is(picture: Picture) -> bool:
    return picture.is_jpeg and picture.is_as_stored and _decodes(picture.content)


def _examine(image: Photo, max_side: int, sides: Collection[int]) -> ValidImage | str:
    try:
        picture = read_picture(image.origin)
    except UnreadableImage as error:
        return f"{image.origin!s}{f' (line {image.line})' if image.line else ''}: {error}"
    width, height = size = _capped(picture.rgb, max_side)
    keeps_bytes = size == picture.rgb.size and is_usable_as_it_is(picture)
    size_bytes = len(picture.content) if keeps_bytes else width * height * (1 if _is_photo(picture) else 2)
    side = max(picture.rgb.size) if isinstance(bare(image.origin), SpooledImage) else 0
    return ValidImage(dataclasses.replace(image, identities=forms_of(picture, sides)), size_bytes, keeps_bytes, side)


def _is_photo(picture: Picture) -> bool:
    """As a PNG, it would be several times as large."""
    return picture.is_jpeg or picture.is_heic


def _capped(image: Image.Image, max_side: int) -> tuple[int, int]:
    scale = min(1.0, max_side / max(image.size)) if max_side else 1.0
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def _decodes(jpeg: bytes) -> bool:
    """TensorFlow is stricter than viewers. At an eighth of the size it still reads every byte."""
    try:
        read_header(jpeg)
        tf.io.decode_jpeg(jpeg, 3, ratio=8)
    except (tf.errors.InvalidArgumentError, UnusableImage):
        return False
    return True
