"""Decodes the image of a record with TensorFlow ops: the pixels as stored, without EXIF orientation or alpha."""

import functools
import io
from collections.abc import Callable, Sequence

import tensorflow as tf
from PIL import Image

_MOST_JPEG_SAMPLES = 2**29  # TensorFlow's limit, which a phone's photo of 200 megapixels exceeds.
Image.new("L", (1, 1)).save(_ANY_JPEG := io.BytesIO(), "JPEG")


def decode_image(encoded: tf.Tensor, channels: int, precise: bool = False) -> tf.Tensor:
    """A uint8 image of 1 or 3 channels."""
    dct_method = "INTEGER_ACCURATE" if precise else ""
    image = decode_by_format(
        encoded, lambda _: tf.io.decode_jpeg(encoded, 3, dct_method=dct_method), lambda whole: whole
    )
    return image if channels == 3 else luminance(image)


def decode_by_format(
    encoded: tf.Tensor, from_jpeg: Callable[[tf.Tensor], tf.Tensor], from_whole: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """`from_jpeg` gets the shape of a JPEG and decodes what it needs. `from_whole` gets any other image, decoded.

    A JPEG too large for the decoder is decoded at half its size, and then goes to `from_whole` too.
    """
    start = tf.strings.substr(encoded, 0, 3)
    is_jpeg = start == b"\xff\xd8\xff"
    # Other formats get a dummy JPEG here, since one more tf.cond would slow every start-up.
    shape = tf.image.extract_jpeg_shape(tf.where(is_jpeg, encoded, _ANY_JPEG.getvalue()))
    fits = shape[0] * shape[1] * tf.maximum(shape[2], 3) < _MOST_JPEG_SAMPLES
    decoders = [
        lambda: tf.io.decode_image(encoded, 3, expand_animations=False),
        lambda: tf.io.decode_image(encoded, 0, expand_animations=False)[:, :, :3],  # WebP keeps its alpha otherwise.
        lambda: tf.io.decode_jpeg(encoded, 3, ratio=2),
    ]

    def from_other() -> tf.Tensor:
        whole = tf.switch_case(tf.where(is_jpeg, 2, tf.cast(start == b"RIF", tf.int32)), decoders)
        return from_whole(tf.ensure_shape(whole, [None, None, 3]))

    return tf.cond(is_jpeg & fits, lambda: from_jpeg(shape), from_other)


def decode_scaled_crop(jpeg: tf.Tensor, window: tf.Tensor, least_sides: Sequence[int]) -> tf.Tensor:
    """Decodes the window (top, left, height, width) at the smallest scale that still gives `least_sides` pixels."""

    def at(ratio: int) -> tf.Tensor:
        return tf.image.decode_and_crop_jpeg(jpeg, window // ratio, channels=3, ratio=ratio)

    room = tf.reduce_min(window[2:] // least_sides)
    halvings = tf.reduce_sum(tf.cast(room >= [2, 4, 8], tf.int32))
    return tf.switch_case(halvings, [functools.partial(at, ratio) for ratio in (1, 2, 4, 8)])


def luminance(images: tf.Tensor) -> tf.Tensor:
    """ITU-R 601 grey in Pillow's integer arithmetic, which leaves grey pixels as they are."""
    red, green, blue = tf.split(tf.cast(images, tf.int32), 3, axis=-1)
    return tf.cast(tf.bitwise.right_shift(red * 19595 + green * 38470 + blue * 7471 + 0x8000, 16), tf.uint8)
