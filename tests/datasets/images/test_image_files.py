"""Every kind of image becomes what Pillow shows, both as a file and in a record."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from evenstep.datasets.building.encoding import encode, survey
from evenstep.datasets.images.decoding import decode_image
from evenstep.datasets.images.headers import UnusableImage, read_header
from evenstep.datasets.images.reading import UnreadableImage, read_picture
from evenstep.datasets.photos.photo import Photo
from evenstep.datasets.preprocessing.chain import Preprocessing
from tests.harness import SHARED_DATA, finish, fork, needs_shared_data
from tests.samples import encoded, example, raw_png, write_shard

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)).resize((64, 48))
KINDS = {
    "JPEG": ("RGB", "L", "CMYK"),
    "PNG": ("RGB", "RGBA", "L", "LA", "P", "1"),
    "WEBP": ("RGB", "RGBA"),
    "BMP": ("RGB", "L", "P", "1"),
    "GIF": ("P", "L"),
    "TIFF": ("RGB", "RGBA", "L", "CMYK", "P"),
}
PRIVATE = {"exif": b"Exif\0\0garbage", "comment": b"\xff\xd9", "xmp": b"<gps/>", "icc_profile": b"x"}
EVERY_KIND = [(image_format, mode) for image_format, modes in KINDS.items() for mode in modes]


def saved(image, image_format, **options):
    image.save(content := io.BytesIO(), image_format, **options)
    return content.getvalue()


def in_mode(mode):
    image = PHOTO.convert(mode)
    if "A" in mode:
        image.putalpha(PHOTO.getchannel("G"))
    return image


def shown_by_pillow(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"), int)


@pytest.fixture
def built(tmp_path):
    def build(content):
        (tmp_path / "wrong.gif").write_bytes(content)
        return encode(survey([Photo("", "", str(tmp_path / "wrong.gif"))], 0, False)[0], 0).content

    return build


def trained_on(content):
    return decode_image(tf.constant(content), 3, precise=True).numpy().astype(int)


@pytest.mark.parametrize("size", [(64, 48), (1, 1)])
@pytest.mark.parametrize(("image_format", "mode"), EVERY_KIND)
def test_files_are_trained_on_as_a_viewer_shows_them(built, image_format, mode, size):
    content = saved(in_mode(mode).resize(size), image_format)
    assert np.abs(trained_on(built(content)) - shown_by_pillow(content)).mean() <= (2 if mode == "CMYK" else 0)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_comes_out_upright(built, image_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(PHOTO, image_format, exif=exif)
    assert np.abs(trained_on(built(content)) - shown_by_pillow(content)).mean() < 2
    assert (built(content) == saved(PHOTO, "JPEG")) == (image_format == "JPEG" and orientation in (0, 1, 9))


def test_jpegs_are_kept_only_if_tensorflow_reads_them(built):
    for options in ({}, {"progressive": True}, {"restart_marker_blocks": 1}, {"keep_rgb": True}):
        clean, private = (saved(PHOTO, "JPEG", **options, **each) for each in ({}, PRIVATE))
        assert built(clean) == built(private) == built(private[:-2] + b"\xff\xfe\0\4me\xff\xd9" + private) == clean
    without_end = saved(PHOTO, "JPEG")[:-2] + bytes(300)
    assert np.abs(trained_on(built(without_end)) - shown_by_pillow(without_end)).mean() < 2


@pytest.mark.parametrize(
    ("content", "greys"),
    [
        (encoded(np.array([[0x8000, 0x00FF]], np.uint16)), [128, 0]),
        (encoded(np.array([[0x8000, 0xFFFF]], np.uint16), "TIFF"), [128, 255]),
        (encoded(np.array([[0.2, 1.0]], np.float32), "TIFF"), [51, 255]),
        (raw_png(2, 1, 4, 0, b"\0\x53", transparent=b"\0\5"), [255, 51]),
        (raw_png(2, 1, 16, 0, b"\0\x12\x34\x12\x35", transparent=b"\x12\x34"), [255, 18]),
        (raw_png(2, 1, 16, 2, b"\0" + b"\x12\x34" * 3 + b"\x34\0" * 3, transparent=b"\x12\x34" * 3), [255, 52]),
    ],
    ids=["16-bit PNG", "16-bit TIFF", "float TIFF", "4-bit key", "16-bit grey key", "16-bit colour key"],
)
def test_depths_that_pillow_alone_gets_wrong(content, greys):
    assert np.asarray(read_picture(content).rgb).tolist() == [[[grey] * 3 for grey in greys]]


@pytest.mark.parametrize(("image_format", "mode"), EVERY_KIND)
def test_an_image_in_a_record_is_refused_or_decoded_rightly(image_format, mode):
    content = saved(in_mode(mode), image_format)
    if image_format == "TIFF" or (image_format, mode) in (("BMP", "P"), ("BMP", "1")):
        with pytest.raises(UnusableImage):
            read_header(content)
        return
    assert read_header(content)[1:] == PHOTO.size
    stored = Image.open(io.BytesIO(content)).convert("RGB")
    assert np.abs(trained_on(content) - stored).mean() < 1
    assert np.abs(decode_image(tf.constant(content), 1)[..., 0].numpy().astype(int) - stored.convert("L")).mean() < 1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_damaged_files_are_read_or_refused_but_never_crash(seed):
    random, outcomes = np.random.default_rng(seed), set()
    for image_format, mode in EVERY_KIND * 6:
        content = np.frombuffer(saved(in_mode(mode), image_format), np.uint8).copy()
        content[random.integers(0, min(len(content), 150), 2)] = random.integers(0, 4, 2)
        damaged = content[: random.choice([len(content), random.integers(len(content))])].tobytes()
        for read in (read_picture, read_header):
            try:
                outcomes.add(type(read(damaged)).__name__)
            except (UnreadableImage, UnusableImage):
                outcomes.add("refused")
    assert outcomes == {"Picture", "Header", "refused"}


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


METADATA = {
    "large text": ("PNG", 33, chunk(b"zTXt", b"workflow\0\0" + zlib.compress(bytes(2**21)))),
    "large text at the end": ("PNG", -12, chunk(b"iTXt", b"xmp\0\1\0\0\0" + zlib.compress(bytes(2**21)))),
    "large profile": ("PNG", 33, chunk(b"iCCP", b"icc\0\0" + zlib.compress(bytes(2**21)))),
    "wrong checksum": ("PNG", 33, chunk(b"tEXt", b"a\0b")[:-4] + bytes(4)),
    "short resolution": ("PNG", 33, chunk(b"pHYs", b"\0")),
    "short JFIF": ("JPEG", 2, segment(0xE0, b"JFIF\0")),
    "short profile": ("JPEG", 2, segment(0xE2, b"ICC_PROFILE\0")),
    "short Photoshop block": ("JPEG", 2, segment(0xED, b"Photoshop 3.0\x008BIM\4\4")),
    "short Adobe block": ("JPEG", 2, segment(0xEE, b"Adobe")),
}


@pytest.mark.parametrize(("image_format", "position", "metadata"), METADATA.values(), ids=METADATA)
def test_metadata_never_makes_a_valid_image_unreadable(built, image_format, position, metadata):
    exif = Image.Exif()
    exif[0x0112] = 6
    plain = saved(PHOTO, image_format, exif=exif, transparency=PHOTO.getpixel((0, 0)))
    content = plain[:position] + metadata + plain[position:]
    assert np.array_equal(read_picture(content).rgb, shown_by_pillow(plain))
    assert np.abs(trained_on(built(content)) - shown_by_pillow(plain)).mean() < 2
    with pytest.raises(UnreadableImage):
        read_picture(content.replace(plain[-200:-100], b"")[:-20])


def test_nor_does_metadata_of_the_wrong_type_in_a_tiff_or_an_avif():
    tiff = saved(PHOTO, "TIFF", tiffinfo={65000: "<xmp/>"}).replace(struct.pack("<H", 65000), struct.pack("<H", 700), 1)
    assert read_picture(tiff).rgb.tobytes() == PHOTO.tobytes()
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Canon"})
    avif = saved(PHOTO, "AVIF", exif=exif)
    assert np.array_equal(read_picture(avif.replace(b"MM\0*", b"????")).rgb, shown_by_pillow(avif))


def test_a_phones_200_megapixels_can_be_trained_on():
    content = saved(Image.new("L", (16_320, 12_240), 90), "JPEG")
    assert read_header(content).width == 16_320
    crop = Preprocessing("decode_jpeg_and_inception_crop(4)", "flag", 4)(tf.constant(content), tf.zeros([3], tf.int32))
    np.testing.assert_allclose(crop, np.full((4, 4, 3), 90), atol=1)


@needs_shared_data
def test_pngsuite_matches_libpng_and_real_exif_photos_match_pillow(built):
    paths = sorted(SHARED_DATA.glob("wild/png/*.png"))
    assert len(paths) > 40
    for path in paths:
        has_alpha = Image.open(path).has_transparency_data
        pixels = tf.io.decode_png(path.read_bytes(), 4 if has_alpha else 3).numpy().astype(float)
        opacity = pixels[..., 3:] / 255 if has_alpha else 1
        expected = pixels[..., :3] * opacity + 255 * (1 - opacity)
        np.testing.assert_allclose(trained_on(built(path.read_bytes())), expected, atol=1, err_msg=path.name)
    photos = [path.read_bytes() for path in sorted(SHARED_DATA.glob("wild/exif/*.jpg"))]
    differences = [np.abs(trained_on(built(photo)) - shown_by_pillow(photo)).mean() for photo in photos]
    assert len(differences) == 3 and max(differences) < 2


@pytest.mark.slow
def test_a_run_ends_cleanly_while_a_huge_photo_is_being_decoded(tmp_path):
    huge = encoded(np.asarray(Image.new("L", (16_320, 12_240), 90)), "JPEG")
    shard = write_shard(tmp_path / "shard", [example(image=huge, label=label) for label in (0, 1)])
    flags = {"train_file_pattern": shard, "backbone": "mlp", "image_size": 8, "batch_size": 2, "max_iters": 1}
    assert finish(fork(flags | {"logdir": tmp_path / "run"}))[0].status == 0
