"""An export reads and resizes a photo as `index` does with Pillow."""

import functools
import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

from evenstep.datasets.images.in_graph.orientation import orientation_of
from evenstep.datasets.images.in_graph.reading import read_upright
from evenstep.datasets.images.reading import read_picture
from evenstep.inference.search_view import SearchView
from tests.harness import SHARED_DATA, needs_shared_data

XMP = '<x:xmpmeta><rdf:Description tiff:Orientation="8"/></x:xmpmeta>'


@functools.cache
def traced(function):
    return tf.function(function, input_signature=[tf.TensorSpec([], tf.string)], autograph=False)


def noise(width=9, height=6, channels=3):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8))


def saved(image, kind, **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def exif(orientation, order=">", kind=3):
    value = struct.pack(f"{order}HH", orientation, 0) if kind == 3 else struct.pack(f"{order}I", orientation)
    entries = struct.pack(f"{order}HHI4sHHI", 0x010F, 2, 4, b"Cam\0", 0x0112, kind, 1) + value
    return b"Exif\0\0" + (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, 2) + entries + bytes(4)


def assert_read_alike(content, tolerance=0):
    np.testing.assert_allclose(
        traced(read_upright)(content).numpy().astype(int), read_picture(content).rgb, rtol=0, atol=tolerance
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_every_orientation_is_applied(kind):
    for orientation in range(10):
        assert_read_alike(saved(noise(), kind, exif=exif(orientation, "<>"[orientation % 2])))
    assert traced(read_upright)(saved(noise(), kind, exif=exif(6, kind=4))).shape == (9, 6, 3)


def test_xmp_counts_only_where_exif_is_silent():
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", XMP)
    for kind, options in {
        "JPEG": {"xmp": XMP.encode()},
        "WEBP": {"xmp": XMP.encode()},
        "PNG": {"pnginfo": text},
    }.items():
        for more, expected in (({}, 8), ({"exif": exif(1)}, 1)):
            content = saved(noise(), kind, **options, **more)
            assert traced(orientation_of)(content) == expected
            assert_read_alike(content)


def test_only_the_photos_own_intact_exif_counts():
    plain, turned = saved(noise(), "JPEG"), saved(noise(), "JPEG", exif=exif(6))
    assert traced(orientation_of)(turned.replace(b"\xff\xe1", b"\xff\xff\xff\xe1", 1)) == 6
    for content in (
        plain + turned,
        saved(noise(), "JPEG", comment=turned),
        saved(noise(), "JPEG", exif=exif(6)[:30]),
        saved(noise(), "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff"),
        *(turned[:length] for length in (0, 3, 5, 25)),
    ):
        assert traced(orientation_of)(content) == 1


def test_colours_and_transparency_come_out_as_in_pillow():
    rgba = noise(channels=4)
    for image, kind in ((rgba, "WEBP"), (rgba, "BMP"), *((rgba.convert(mode), "PNG") for mode in ("RGBA", "LA", "P"))):
        assert_read_alike(saved(image, kind), 1)
    for mode, kind in (("L", "JPEG"), ("CMYK", "JPEG"), ("L", "BMP"), ("P", "GIF"), ("1", "PNG")):
        assert_read_alike(saved(noise().convert(mode), kind), 1)


def test_transparency_in_a_gifs_later_frames_does_not_count():
    first, second = noise().quantize(8), noise().quantize(8)
    for corner in ((0, 0), (8, 5)):  # Pillow stores the unchanged pixels between them as transparent.
        second.putpixel(corner, (first.getpixel(corner) + 1) % 8)
    content = saved(first, "GIF", save_all=True, append_images=[second], duration=50)
    assert b"\x21\xf9\x04\x01" in content
    assert_read_alike(content)


def test_what_tensorflow_would_misread_is_refused():
    animation = saved(noise(), "WEBP", save_all=True, append_images=[noise().rotate(180)])
    for content in (animation, saved(noise().convert("P"), "BMP"), saved(noise().quantize(8), "GIF", transparency=2)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Send a JPEG or a PNG"):
            traced(read_upright)(content)


@needs_shared_data
def test_files_of_other_programs_are_read_alike():
    paths = [*SHARED_DATA.glob("wild/png/*.png"), *SHARED_DATA.glob("wild/exif/*.jpg")]
    assert len(paths) > 40
    for path in paths:
        assert_read_alike(path.read_bytes(), 1)


@pytest.mark.parametrize("max_side", [0, 40])
@pytest.mark.parametrize("rounds_shapes", [False, True])
def test_photos_of_any_shape_are_resized_as_in_pillow(max_side, rounds_shapes):
    for size in (
        (1, 1),
        (5, 3),
        (24, 24),
        (50, 37),
        (151, 233),
        (310, 230),
        (1003, 757),
        (2001, 43),
        (2, 150),
        (90, 700),
    ):
        view = SearchView(24, max_side=max_side, rounds_shapes=rounds_shapes)
        expected = view.pixels(photo := noise(*size))
        [actual] = view.in_graph(tf.constant(np.asarray(photo)[None])).numpy()
        differences = np.abs(actual.astype(int) - expected)
        assert differences.max() <= 1 and differences.mean() < 0.01, size


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_white_level_applies_to_16_bit_pngs_alone(channels):
    values = np.random.default_rng(0).integers(0, 5000, (6, 9, channels), np.uint16)
    values[..., -1] *= 1 if channels % 2 else 13
    for content in (tf.io.encode_png(values).numpy(), tf.io.encode_png(values.astype(np.uint8)).numpy()):
        np.testing.assert_array_equal(read_upright(tf.constant(content), 4095), read_picture(content, 4095).rgb)
