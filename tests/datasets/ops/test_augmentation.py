"""Each op against Pillow or its distribution, and batched under XLA against one image at a time."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from evenstep.base import randomness
from evenstep.datasets.ops import colour
from evenstep.datasets.ops.op import Chance, Op
from evenstep.datasets.ops.randaugment import ALL_OPS
from evenstep.datasets.ops.registry import OPS
from evenstep.datasets.preprocessing.op_strings import parse_steps

GREY = (128, 128, 128)
EXAMPLES = [
    *("flip_lr", "flip_ud", "rotate(40)", "affine(30, 0.1, (0.7, 1.3), 10, fill='noise', probability=0.8)"),
    *("pad_and_crop(4)", "pad_and_crop(4, 'reflect')", "randaug(2, 3)", "color_jitter(0.4, 0.4, 0.4, 0.2)"),
    *("grayscale(0.5)", "gridmask", "gridmask(fill='noise')", "cutout(9, probability=0.7)", "random_erasing(0.8)"),
    *("value_range", "vgg_value_range", "clip_value_range"),
]


def photos(count, height=40, width=56):
    random = np.random.default_rng(0)
    small = (random.integers(30, 200, (5, 6, 3), np.uint8) for _ in range(count))
    smooth = np.stack([Image.fromarray(each).resize((width, height)) for each in small])
    return smooth + random.integers(0, 20, smooth.shape, np.uint8)


def op_of(text):
    op = parse_steps(text, "pp_train")[0].op
    return lambda images, seeds: op.apply(images, Chance(seeds, "purpose"))


def run(text, images):
    return op_of(text)(tf.constant(images), randomness.seeds_at(0, tf.range(len(images)))).numpy()


def differing(actual, expected, tolerance=1):
    return (np.abs(np.asarray(actual, float) - np.asarray(expected, float)) > tolerance).mean()


def test_batched_random_numbers_are_tensorflows_own():
    seeds = randomness.seeds_at(2**31 - 1, tf.constant([0, 5, 2**31 + 7, 2**40], tf.int64))
    expected = [randomness.uniform(seed, "a", [3, 7]) for seed in seeds]
    for xla in (False, True):
        batched = tf.function(lambda given: randomness.uniform_each(given, "a", [3, 7]), jit_compile=xla)
        np.testing.assert_array_equal(batched(seeds), expected)


def test_the_examples_cover_every_op_on_batches():
    single = {"decode", "decode_jpeg_and_inception_crop", "inception_crop", "random_crop", "central_crop"}
    single |= {"resize", "resize_small", "resize_long", "pad_to_shape", "onehot", "keep", "drop", "copy"}
    assert {text.partition("(")[0] for text in EXAMPLES} == OPS.keys() - single
    assert all(isinstance(parse_steps(text, "flag")[0].op, Op) for text in EXAMPLES)


@pytest.mark.parametrize("text", EXAMPLES)
def test_a_compiled_batch_equals_its_images_alone_and_has_no_loop(text):
    images, seeds = tf.constant(photos(40)), randomness.seeds_at(3, tf.range(40))
    compiled = tf.function(op_of(text), jit_compile=True, autograph=False).get_concrete_function(images, seeds)
    graph = compiled.graph.as_graph_def()
    kinds = {node.op for node in graph.node}
    assert not graph.library.function and not [kind for kind in kinds if "While" in kind or "Projective" in kind]
    assert not [operation for operation in compiled.graph.get_operations() if operation.op_def.is_stateful]

    any_size = [tf.TensorSpec([1, None, None, 3], tf.uint8), tf.TensorSpec([1, 3], tf.int32)]
    alone = tf.function(op_of(text), input_signature=any_size, autograph=False)
    expected = np.concatenate([alone(images[n : n + 1], seeds[n : n + 1]) for n in range(40)])
    assert differing(compiled(images, seeds), expected, 1 if expected.dtype == np.uint8 else 1e-5) < 1e-4


@pytest.mark.parametrize("text", [text for text in EXAMPLES if "value_range" not in text])
def test_images_of_a_batch_are_changed_independently_and_grey_ones_too(text):
    for channels in (3, 1) if "grayscale" not in text else (3,):
        same = np.repeat(photos(1)[..., :channels], 12, axis=0)
        changed = run(text, same)
        assert changed.shape == same.shape and len({each.tobytes() for each in changed}) > 1


def by_pillow(name, image, strength, sign):
    factor, amount = 0.1 + 1.8 * strength, sign * strength

    def warped(*matrix):
        return image.transform(image.size, Image.Transform.AFFINE, matrix, fillcolor=GREY)

    return {
        "autocontrast": lambda: ImageOps.autocontrast(image),
        "equalize": lambda: ImageOps.equalize(image),
        "invert": lambda: ImageOps.invert(image),
        "posterize": lambda: ImageOps.posterize(image, int(4 * strength)),
        "solarize": lambda: ImageOps.solarize(image, int(256 * strength)),
        "solarize_add": lambda: image.point(lambda value: value + int(110 * strength) * (value < 128)),
        "color": lambda: ImageEnhance.Color(image).enhance(factor),
        "contrast": lambda: ImageEnhance.Contrast(image).enhance(factor),
        "brightness": lambda: ImageEnhance.Brightness(image).enhance(factor),
        "sharpness": lambda: ImageEnhance.Sharpness(image).enhance(factor),
        "rotate": lambda: image.rotate(30 * amount, fillcolor=GREY),
        "shear_x": lambda: warped(1, 0.3 * amount, 0, 0, 1, 0),
        "shear_y": lambda: warped(1, 0, 0, 0.3 * amount, 1, 0),
        "translate_x": lambda: warped(1, 0, 100 * amount, 0, 1, 0),
        "translate_y": lambda: warped(1, 0, 0, 0, 1, 100 * amount),
    }[name]()


@pytest.mark.parametrize("magnitude", [3, 10])
@pytest.mark.parametrize("name", [name for name in ALL_OPS if name != "cutout"])
def test_randaugments_ops_match_pillow(name, magnitude):
    images = photos(4, 110, 130)
    images[0, ..., 1] = 77  # A flat channel has nothing to stretch or equalise.
    for image, actual in zip(images, run(f"randaug(1, {magnitude}, ['{name}'])", images), strict=True):
        expected = [by_pillow(name, Image.fromarray(image), magnitude / 10, sign) for sign in (1, -1)]
        assert min(differing(actual, each) for each in expected) <= (0.004 if name == "rotate" else 0)


def test_randaugment_picks_its_ops_and_signs_evenly():
    image = photos(1, 48, 48)
    outcomes = run("randaug(1, 3)", np.repeat(image, 1600, axis=0))
    for name in set(ALL_OPS) - {"cutout"}:
        candidates = {by_pillow(name, Image.fromarray(image[0]), 0.3, sign).tobytes() for sign in (1, -1)}
        for candidate in candidates:
            wrong = np.abs(outcomes.reshape(1600, -1) - np.frombuffer(candidate, np.uint8).astype(int)) > 1
            assert 0.6 < (wrong.mean(axis=1) < 0.005).sum() * len(candidates) / 100 < 1.4, name


def test_big_visions_quirks_come_only_by_name():
    image = np.full((1, 224, 224, 3), (192, 64, 64), np.uint8)
    assert run("randaug(1, 10, ['contrast'], quirks=['contrast'])", image)[0, 0, 0].tolist() == [188, 0, 0]
    assert run("randaug(1, 10, ['contrast'])", image)[0, 0, 0].tolist() == [255, 29, 29]
    assert run("randaug(1, 10, ['solarize'], quirks=['solarize'])", image)[0, 0, 0].tolist() == [63, 191, 191]
    assert run("randaug(1, 10, ['solarize'])", image)[0, 0, 0].tolist() == [192, 64, 64]


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_rotation_and_affine_warps_match_pillow(method):
    images, resample = photos(2), Image.Resampling[method.upper()]
    image = Image.fromarray(images[0])
    assert (
        differing(run(f"rotate((25, 25), '{method}')", images)[0], image.rotate(25, resample, fillcolor=GREY)) < 0.004
    )

    cos, sin = np.cos(np.radians(25)), np.sin(np.radians(25))
    forward = 1.3 * np.array([[cos, sin], [-sin, cos]]) @ [[1, -np.tan(np.radians(10))], [0, 1]]
    inverse, centre = np.linalg.inv(forward), np.array([28, 20])
    matrix = np.column_stack([inverse, centre - inverse @ centre]).ravel()
    expected = image.transform(image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=GREY)
    assert differing(run(f"affine((25, 25), 0, (1.3, 1.3), (10, 10), '{method}')", images)[0], expected) < 0.004


def test_shifts_cover_their_range():
    dotted = np.zeros((600, 20, 30, 1), np.uint8)
    dotted[:, 10, 15] = 255
    for text, rows, columns in (("pad_and_crop(2)", 2, 2), ("affine(translate=0.1, method='nearest', fill=0)", 2, 3)):
        found = {tuple(place) for place in np.argwhere(run(text, dotted))[:, 1:3] - [10, 15]}
        assert found == {(y, x) for y in range(-rows, rows + 1) for x in range(-columns, columns + 1)}


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_pad_and_crop_is_a_crop_of_numpys_padding(mode):
    images = photos(20, 8, 9)
    for image, actual in zip(images, run(f"pad_and_crop(3, '{mode}')", images), strict=True):
        padded = np.pad(image, [(3, 3), (3, 3), (0, 0)], mode)
        assert any(np.array_equal(actual, padded[y : y + 8, x : x + 9]) for y in range(7) for x in range(7))


def test_colour_jitter_is_pillows_enhancers_at_uniform_factors():
    images, seeds = photos(50), randomness.seeds_at(0, tf.range(50))
    enhancers = {
        "brightness": ImageEnhance.Brightness,
        "contrast": ImageEnhance.Contrast,
        "saturation": ImageEnhance.Color,
    }
    for name, enhancer in enhancers.items():
        factors = 0.5 + Chance(seeds, "purpose").uniform(name).numpy()
        expected = [enhancer(Image.fromarray(a)).enhance(b) for a, b in zip(images, factors, strict=True)]
        assert differing(run(f"color_jitter({name}=0.5)", images), np.stack(expected)) == 0
    np.testing.assert_array_equal(run("grayscale", images)[0], Image.fromarray(images[0]).convert("L").convert("RGB"))


@pytest.mark.parametrize("steps", [0, 40, -100])
def test_hue_turns_as_in_pillows_hsv(steps):
    images = photos(1)
    hue, *others = Image.fromarray(images[0]).convert("HSV").split()
    expected = Image.merge("HSV", [hue.point(lambda value: (value + steps) % 255), *others]).convert("RGB")
    assert differing(colour.with_hue_turned(tf.constant(images), tf.constant([steps / 255]))[0], expected, 5) == 0


@pytest.mark.parametrize(("ratio", "share"), [("(0.3, 0.3)", 0.09), ("(0.7, 0.7)", 0.49), ("0.5", 0.25 / 3), ("0", 0)])
def test_gridmask_hides_the_square_of_its_ratio(ratio, share):
    hidden = run(f"gridmask({ratio})", np.ones((400, 48, 64, 1), np.uint8)) == 0
    assert hidden.mean() == pytest.approx(share, rel=0.1)
    assert np.abs(hidden.mean(axis=0) - share).max() < 0.12


def test_gridmask_turns_its_grid_and_fills_as_told():
    def edges_are_upright(text):
        hidden = run(text, np.ones((8, 64, 64, 1), np.uint8))[..., 0] == 0
        return [np.array_equal(each, np.outer(each.any(axis=1), each.any(axis=0))) for each in hidden]

    assert all(edges_are_upright("gridmask((0.5, 0.5), 0)")) and not any(
        edges_are_upright("gridmask((0.5, 0.5), (20, 40))")
    )
    noisy = run("gridmask((0.8, 0.8), fill='noise')", np.full((8, 64, 64, 3), 99, np.float32))
    assert abs(noisy[noisy != 99].mean()) < 0.02 and noisy[noisy != 99].std() == pytest.approx(1, abs=0.02)
    applied = run("gridmask((0.5, 0.5), fill=7, probability=0.3)", np.ones((400, 16, 16, 1), np.uint8)).max((1, 2, 3))
    assert set(applied) == {1, 7} and (applied == 7).mean() == pytest.approx(0.3, abs=0.07)


def test_cutout_is_a_square_that_the_border_clips():
    for text in ("cutout(8)", "randaug(1, 1, ['cutout'])"):
        covered = run(text, np.zeros((300, 20, 20, 3), np.uint8))
        squares = set()
        for x, y in np.ndindex(20, 20):
            ImageDraw.Draw(canvas := Image.new("RGB", (20, 20))).rectangle([x - 4, y - 4, x + 3, y + 3], GREY)
            squares.add(canvas.tobytes())
        drawn = {each.tobytes() for each in covered}
        assert drawn <= squares and len(drawn) > 180


def test_random_erasing_keeps_to_its_areas_and_its_probability():
    hidden = run("random_erasing(0.5, (10, 30), fill=0)", np.ones((800, 50, 50, 1), np.uint8))[..., 0] == 0
    areas = hidden.mean((1, 2))[hidden.any((1, 2))]
    assert len(areas) == pytest.approx(400, abs=45) and areas.mean() == pytest.approx(0.2, abs=0.01)
    assert 0.09 < areas.min() < 0.11 and 0.29 < areas.max() < 0.32
    aspects = [each.any(axis=1).sum() / each.any(axis=0).sum() for each in hidden if each.any()]
    assert min(aspects) < 0.4 and max(aspects) > 2.8
