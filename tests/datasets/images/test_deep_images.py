"""Phones' HEIC photos, and images of more than 8 bits."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from evenstep.datasets.images.reading import UnreadableImage, picture_of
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
    exif = Image.Exif()
    exif[0x0112] = 6
    image, _ = built(tmp_path, encoded(pixels, "HEIF", exif=exif.tobytes(), quality=90))
    assert image.format == "JPEG" and np.abs(np.asarray(image, int) - np.rot90(pixels, -1)).mean() < 4


@pytest.mark.parametrize(
    "content",
    [encoded(RAMP), imagecodecs.png_encode(np.dstack([RAMP] * 3)), tiff(np.dstack([RAMP] * 3), photometric="rgb")],
    ids=["grey PNG", "colour PNG", "colour TIFF"],
)
def test_twelve_bits_get_a_notice_whose_flag_gives_the_whole_range(tmp_path, content):
    image, notices = built(tmp_path, content)
    assert np.max(image) == 15 and "--white_level=4095" in notices
    image, notices = built(tmp_path, content, white_level=4095)
    assert np.asarray(image)[0, :, 1].tolist() == [0, 85, 170, 255] and not notices


def test_images_that_use_their_range_get_no_notice_and_8_bits_ignore_the_level(tmp_path):
    assert not built(tmp_path, encoded(RAMP * 16))[1]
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
    assert np.asarray(picture_of(content).rgb).tolist() == [[[0, 51, 255], [255, 102, 0]]] * 2


def test_a_tiff_of_five_bands_is_called_that():
    with pytest.raises(UnreadableImage, match="a TIFF with 5 bands of float32"):
        picture_of(tiff(np.ones((4, 4, 5), np.float32), photometric="minisblack", planarconfig="contig"))
