"""Phones' HEIC photos, and images of more than 8 bits."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from evenstep.base.errors import UserError
from evenstep.datasets.images.reading import UnreadableImage, read_picture
from evenstep.datasets.photos.photo import Photo
from evenstep.datasets.photos.white_level import white_level_of
from tests.harness import evenstep
from tests.samples import encoded, read_examples

RAMP = np.array([[0, 1365, 2730, 4095]], np.uint16)
COLOURS = np.array([[[0, 0.2, 1], [1, 0.4, 0]]] * 2)


def tiff(values, **options):
    tifffile.imwrite(content := io.BytesIO(), values, **options)
    return content.getvalue()


def built(folder, content, **flags):
    (folder / "in/a").mkdir(parents=True, exist_ok=True)
    (folder / "in/a/0").write_bytes(content)
    result = evenstep("build", "--overwrite", source=folder / "in", output_directory=folder / "out", **flags)
    return Image.open(io.BytesIO(read_examples(folder / "out", "train")[0]["image/encoded"])), result.err


def test_a_heic_photo_becomes_an_upright_jpeg(tmp_path):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:, :32, 0] = 200
    image, _ = built(tmp_path, Path(__file__).with_name("turned.heic").read_bytes())  # These, with orientation 6.
    assert image.format == "JPEG" and np.abs(np.asarray(image, int) - np.rot90(pixels, -1)).mean() < 4


@pytest.mark.parametrize(
    "content",
    [encoded(RAMP), imagecodecs.png_encode(np.dstack([RAMP] * 3)), tiff(np.dstack([RAMP] * 3), photometric="rgb")],
    ids=["grey PNG", "colour PNG", "colour TIFF"],
)
def test_twelve_bits_get_their_whole_range_without_a_flag(tmp_path, content):
    image, notices = built(tmp_path, content)
    assert np.asarray(image)[0, :, 1].tolist() == [0, 85, 170, 255] and "4095 is taken for white" in notices
    image, notices = built(tmp_path, content, white_level=8190)
    assert np.asarray(image)[0, :, 1].tolist() == [0, 42, 85, 128] and not notices


def test_8_bits_ignore_the_level(tmp_path):
    assert np.max(built(tmp_path, encoded(np.full((2, 2), 99, np.uint8)), white_level=4095)[0]) == 99


@pytest.mark.parametrize(
    "content",
    [
        tiff(COLOURS.astype(np.float32), photometric="rgb"),
        tiff(COLOURS * 255, photometric="rgb", compression="lzw"),
        tiff(np.moveaxis(COLOURS, 2, 0).astype(np.float16), photometric="rgb", planarconfig="separate"),
        tiff((COLOURS * 65535).astype(np.uint16), photometric="minisblack", planarconfig="contig"),
    ],
    ids=["float32", "float64 to 255", "planes", "three grey bands"],
)
def test_a_tiff_of_three_bands_is_rgb(content):
    assert np.asarray(read_picture(content).rgb).tolist() == [[[0, 51, 255], [255, 102, 0]]] * 2


def test_a_tiff_of_five_bands_is_called_that():
    with pytest.raises(UnreadableImage, match="a TIFF with 5 bands of float32"):
        read_picture(tiff(np.ones((4, 4, 5), np.float32), photometric="minisblack", planarconfig="contig"))


def peaking_at(*peaks):
    return [Photo.of(tiff(np.array([[0, x]], np.float32 if isinstance(x, float) else np.uint16))) for x in peaks]


@pytest.mark.parametrize(
    ("peaks", "white"),
    [
        ([100, 4000], 4095),
        ([5000, 9], 16383),
        ([3000] * 12 + [65535], 4095),
        ([0.3, 1.01], 1),
        ([0.9, 240.0], 255),
        ([0.0, 3.5], 3.5),
        ([60000, 0.5], 0),
    ],
)
def test_a_set_has_one_scale(peaks, white):
    assert white_level_of(peaking_at(*peaks)) == white


def test_scales_that_disagree_are_refused():
    with pytest.raises(UserError, match="Save them on one scale"):
        white_level_of(peaking_at(4000, 0.5))


def test_a_second_build_takes_the_level_of_the_first(tmp_path):
    built(tmp_path, encoded(RAMP * 4))
    built(tmp_path, encoded(RAMP), split="test")
    assert np.max(Image.open(io.BytesIO(read_examples(tmp_path / "out", "test")[0]["image/encoded"]))) == 64


@pytest.mark.parametrize("values", [RAMP * 16 + 8, RAMP.astype(np.float32) / 4095])
def test_a_tiff_in_which_zero_is_white_is_no_negative(values):
    assert np.asarray(read_picture(tiff(values, photometric="miniswhite")).rgb)[0, :, 0].tolist() == [255, 170, 85, 0]


def test_a_tiff_that_pillow_has_opened_is_turned_once():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(pixels := np.arange(18, dtype=np.uint8).reshape(2, 3, 3), "TIFF", exif=exif)
    np.testing.assert_array_equal(read_picture(Image.open(io.BytesIO(content))).rgb, np.rot90(pixels, -1))


def test_hot_pixels_set_no_level_and_an_image_on_another_scale_is_refused():
    values = np.full((32, 32), 3000, np.uint16)
    values[5, 5] = 65535
    assert white_level_of([Photo.of(tiff(values))]) == 4095
    for other in (values * 16, values.astype(np.float32) / 65535):
        with pytest.raises(UnreadableImage, match="another scale than the white level 4095"):
            read_picture(tiff(other), 4095)
