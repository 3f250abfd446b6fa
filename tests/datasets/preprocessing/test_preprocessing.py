import functools

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from evenstep.base import randomness
from evenstep.base.errors import UsageError
from evenstep.datasets.preprocessing.chain import Preprocessing
from evenstep.settings.train import TrainSettings
from tests.harness import assert_identical_runs, quick_run, resolved, user_error
from tests.samples import encoded

DELF = resolved(TrainSettings(image_size=16))
# Red counts the columns and green the rows, so a crop shows where it came from.
RAMPS = np.stack([*np.meshgrid(np.arange(240), np.arange(240)), np.zeros((240, 240))], axis=-1).astype(np.uint8)


traced_once = functools.cache(Preprocessing)


def apply(text, content, count=1, size=16, on_device=False):
    preprocessing, seeds = traced_once(text, "pp_train", size, on_device), randomness.seeds_at(0, tf.range(count))
    on_host = tf.function(preprocessing, autograph=False)
    return preprocessing.preprocess_on_device(
        tf.stack([on_host(tf.constant(content), seed) for seed in seeds]), seeds
    ).numpy()


def test_validation_preprocessing_is_delfs():
    expected = tf.image.resize((RAMPS[:100].astype(np.float32) - 128) / 128, (16, 16))
    np.testing.assert_allclose(apply(DELF.pp_eval, encoded(RAMPS[:100]))[0], expected, atol=1.001 / 128)


def test_training_crops_cover_delfs_range_and_never_flip():
    crops = apply(DELF.pp_train, encoded(RAMPS), 300) * 128 + 128
    widths = (crops[:, 0, -1, 0] - crops[:, 0, 0, 0]) * 16 / 15
    heights = (crops[:, -1, 0, 1] - crops[:, 0, 0, 1]) * 16 / 15
    areas, ratios = widths * heights / 240**2, widths / heights
    assert 0.095 < areas.min() < 0.12 and areas.max() > 0.9
    assert 0.72 < ratios.min() < 0.8 and 1.27 < ratios.max() < 1.38


def test_decoding_only_the_crop_gives_the_crop_of_the_whole():
    from_jpeg = apply(DELF.pp_train, encoded(RAMPS, "JPEG", quality=100, subsampling=0), 10)
    np.testing.assert_allclose(from_jpeg, apply(DELF.pp_train, encoded(RAMPS), 10), atol=4 / 128)


@pytest.mark.parametrize("text", [DELF.pp_train, DELF.pp_eval, "decode(precise=True)|inception_crop(16)"])
@pytest.mark.parametrize(
    ("shape", "image_format"), [((9, 9), "JPEG"), ((1, 1, 3), "JPEG"), ((9, 9, 4), "PNG"), ((9, 9), "GIF")]
)
def test_any_image_becomes_three_channels(text, shape, image_format):
    assert apply(text, encoded(np.zeros(shape, np.uint8), image_format)).shape == (1, 16, 16, 3)


def test_ops_draw_independently_for_each_image():
    def flipped(text):
        images = apply(text, encoded(RAMPS[:16, :16]), 400)
        return images[:, 0, 0, 0] > images[:, 0, -1, 0]

    once = flipped("decode|resize(16)|flip_lr")
    assert 0.42 < once.mean() < 0.58
    assert 0.42 < flipped("decode|resize(16)|flip_lr|flip_lr").mean() < 0.58
    assert once.tolist() == flipped("decode||resize(20)|flip_lr|resize(16)").tolist()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("decode|resiez(16)", "Did you mean resize?"),
        ("decode|resize(16, metod='area')", "Did you mean method?"),
        ("decode|resize(16.5)", "whole number"),
        ("decode|resize(None)", "whole number"),
        ("decode|resize(16)|value_range('a', 'b')", "vmin must be a number"),
        ("decode|resize(16)|value_range(-1, 1)|randaug(2, 10)", "Move it before the op that normalises"),
        ("decode|resize(16)|value_range|vgg_value_range", "Normalise only once"),
        ("decode(1)|resize(16)|vgg_value_range", "3 means for 1 channels"),
        ("decode|resize(16)|vgg_value_range((.5, .5, .5), (.2, .2, .2))", "multiply"),
        ("decode|resize(16)|randaug(ops=['rotat'])", "Did you mean rotate?"),
        ("decode|resize(16)|randaug(ops='rotate')", "a list in brackets"),
        ("decode|resize(16)|gridmask(fill='nois')", "fill must be"),
        ("decode|resize(16)|cutout(4, fill=0.5)", "whole number from 0 to 255"),
        ("decode|resize(16)|rotate(1e999)", "must be a number"),
        ("decode|inception_crop(16, 0.08, 1)", "percentages"),
        ("decode|resize(8)|random_crop(16)", "smaller than the crop"),
        ("decode|resize(16, key='mask')", "--image_key"),
        ("decode|resize(16)|keep('labels')", 'must keep "image"'),
        ("decode|resize(16)|onehot(3, on=0.9)", "--label_smoothing"),
        ("resize(16)|decode", "must decode"),
        ("decode|resize(__import__('os').getpid())", "plain numbers"),
        ("decode|resize(16", "name(arguments)"),
        ("decode|resize(20)", "20 x 20 images, but --image_size is 16"),
        ("decode", "any size"),
        ("|", "names no op"),
    ],
)
def test_bad_strings_are_refused(text, words):
    with pytest.raises(UsageError) as caught:
        Preprocessing(text, "pp_train", 16)
    assert words in str(caught.value)


def test_the_message_points_at_the_op():
    with pytest.raises(UsageError) as caught:
        Preprocessing("decode| flop|resize(16)", "pp_train", 16)
    assert str(caught.value).endswith("\n  decode| flop|resize(16)\n          ^^^^")


@pytest.mark.slow
def test_big_visions_strings_run_as_they_are():
    tail = '|value_range(-1, 1)|onehot(1000, key="label", key_result="labels")|keep("image", "labels")'
    photo = encoded(np.asarray(Image.fromarray(RAMPS).resize((500, 375))), "JPEG")
    trained = apply("decode_jpeg_and_inception_crop(224)|flip_lr|randaug(2,10)" + tail, photo, 4, 224)
    assert trained.shape == (4, 224, 224, 3) and trained.min() >= -1 and trained.max() <= 1.000001
    resized = tf.cast(tf.image.resize(tf.io.decode_jpeg(photo), (256, 341), "area"), tf.uint8).numpy()
    scored = apply("decode|resize_small(256)|central_crop(224)" + tail, photo, size=224)
    np.testing.assert_allclose(scored[0], resized[16:240, 58:282] / 127.5 - 1, atol=1e-6)


def test_label_ops_change_nothing_but_must_agree_with_the_data(mlp, tmp_path):
    plain = "decode|resize(8)|value_range"
    quick_run(logdir=tmp_path / "plain", pp_train=plain, **mlp)
    quick_run(logdir=tmp_path / "full", pp_train=plain + '|onehot(3, key="label")|keep("image", "labels")', **mlp)
    assert_identical_runs(tmp_path / "full", tmp_path / "plain")
    assert "the data has 3 classes" in user_error(logdir=tmp_path / "a", pp_train=plain + "|onehot(1000)", **mlp)
    assert "--label_key" in user_error(logdir=tmp_path / "a", pp_eval=plain + "|onehot(3, key='coarse')", **mlp)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("value_range", [1, -1, 51 / 127.5 - 1]),
        ("value_range(0, 1, 100, 200, True)", [1, 0, 0]),
        ("vgg_value_range", [0.515 / 0.229, -0.456 / 0.224, -0.206 / 0.225]),
        ("clip_value_range", [1.930336, -1.752097, -0.754996]),
    ],
)
def test_normalising(op, expected):
    image = encoded(np.full((16, 16, 3), (255, 0, 51), np.uint8))
    np.testing.assert_allclose(apply(f"decode|resize(16)|{op}", image)[0, 0, 0], expected, atol=1e-5)


def test_resizes_and_crops_keep_their_geometry():
    wide = encoded(RAMPS[:60, :120])
    letterboxed = apply('decode|resize_long(16)|pad_to_shape((16, 16, 3), 255, "both")', wide)[0]
    assert (letterboxed[..., 2].min(axis=1) == 255).tolist() == [True] * 4 + [False] * 8 + [True] * 4
    scenic = apply("decode|central_crop(fraction=0.5)|resize(30, 'bicubic')", wide, size=30)[0]
    np.testing.assert_array_equal(scenic, RAMPS[15:45, 45:75])
    corners = apply("decode|random_crop(16)", encoded(RAMPS[:18, :19]), 200)[:, 0, 0, :2]
    assert set(map(tuple, corners)) == {(x, y) for x in range(4) for y in range(3)}
    failing = "decode_jpeg_and_inception_crop(16, 90, attempts=10, fallback_fraction=0.5)"
    np.testing.assert_array_equal(apply(failing, encoded(RAMPS[:32]))[0], RAMPS[8:24, 112:128])


def test_big_visions_crop_draws_its_height_uniformly():
    crops = apply("decode_jpeg_and_inception_crop(16)", encoded(RAMPS), 600)
    areas = (crops[:, 0, -1, 0] - crops[:, 0, 0, 0]) * (crops[:, -1, 0, 1] - crops[:, 0, 0, 1]) / 225**2
    assert 0.045 < areas.min() < 0.06 and areas.max() > 0.9
    assert 0.3 < np.median(areas) < 0.38  # A uniform area would give 0.5.


@pytest.mark.slow
@pytest.mark.parametrize("on_device", [False, True])
def test_bytes_cross_to_the_device_and_the_place_changes_nothing(on_device):
    text = "decode|flip_ud|inception_crop(16)|randaug(2, 2)|rotate(20)|vgg_value_range|random_erasing(0.9)"
    preprocessing, content = traced_once(text, "pp_train", 16, on_device), encoded(RAMPS)
    sent = preprocessing(tf.constant(content), randomness.seeds_at(0, 0))
    assert sent.dtype == tf.uint8 and preprocessing.blank().dtype == tf.uint8
    assert np.array_equal(sent, apply("decode|flip_ud|inception_crop(16)", content)[0]) == on_device
    if on_device:
        np.testing.assert_allclose(apply(text, content, 24, on_device=True), apply(text, content, 24), atol=0.02)


@pytest.mark.parametrize("sides", [(20, 30), (67, 93), (203, 151), (1001, 763)])
def test_a_scaled_decode_shows_the_same_crop(sides):
    down, across = np.meshgrid(*(np.linspace(0, 255, side) for side in sides), indexing="ij")
    jpeg = tf.constant(encoded(np.stack([down, across, 255 - down], -1).astype(np.uint8), "JPEG", quality=95))
    whole, scaled = (
        Preprocessing(f"decode_jpeg_and_inception_crop(24, scaled={each})", "pp_train", 24) for each in (False, True)
    )
    differences = [
        np.abs(whole(jpeg, seed).numpy().astype(int) - scaled(jpeg, seed).numpy()).mean()
        for seed in tf.reshape(tf.range(36), [12, 3])
    ]
    assert max(differences) < 6 and (max(differences) > 0) == (min(sides) >= 48)
