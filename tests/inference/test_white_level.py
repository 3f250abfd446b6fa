"""Images of more than 8 bits reach a model as they did in training, whichever command reads them."""

import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import evenstep_api
from evenstep.exporting.calibration import samples_for
from evenstep.flags import from_keywords
from evenstep.inference.model import open_model
from tests.harness import edit_json, evenstep, printed, training_batches, user_error
from tests.samples import encoded, example, write_shard
from tests.shortcuts import replayed_input, unoptimised_graphs


def write_pair(folder, name, seed):
    """A 12-bit image below deep/, and what it looks like below plain/."""
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 4), np.uint8).repeat(8, 0).repeat(8, 1)
    for kind, values in {"plain": pixels, "deep": np.round(pixels * (4095 / 255)).astype(np.uint16)}.items():
        (folder / kind / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / kind / name)
    return folder / "deep" / name, folder / "plain" / name


@pytest.mark.slow
@unoptimised_graphs()
def test_a_runs_level_holds_for_predict_index_search_and_export(tmp_path):
    (deep, plain), *_ = [write_pair(tmp_path, f"{'ab'[n % 2]}/{n}.png", n) for n in range(8)]
    run, index, both = tmp_path / "run", tmp_path / "index", [deep, plain]
    evenstep("build", source=tmp_path / "deep", output_directory=tmp_path / "records")
    small = {"task": "classify", "backbone": "convnet", "image_size": 16, "batch_size": 4, "max_iters": 2}
    with replayed_input():
        evenstep(logdir=run, train_file_pattern=tmp_path / "records/train-*", **small)
    for choice in ({"logdir": run}, {"init_from": run}):
        first, second = printed("predict", images=f"{deep},{plain}", **choice)
        assert first["score"] == pytest.approx(second["score"], abs=2e-6)

    evenstep("index", logdir=run, source=tmp_path / "deep", index_path=index, scales="1")
    opened = evenstep_api.open_index(index)
    opened.add(Image.open(deep), names="upload")
    for answer in opened.search(both, top_k=2):
        assert {each["path"]: each["score"] for each in answer["results"]} == pytest.approx(
            {str(deep): 1, "upload": 1}, abs=2e-6
        )
    assert "--white_level=4095" in user_error("index", index_path=index, images=deep, white_level=1023)

    evenstep("export", index_path=index, export_kind="classifier", export_path=tmp_path / "export")
    loaded, files = tf.saved_model.load(str(tmp_path / "export")), tf.constant([each.read_bytes() for each in both])
    np.testing.assert_allclose(loaded.signatures["describe_bytes"](files)["descriptors"], opened.embed(both), atol=1e-5)
    np.testing.assert_allclose(*loaded.signatures["classify_bytes"](files)["probabilities"], atol=1e-6)

    recipe = json.loads((index / "index.json").read_text())
    del recipe["white_level"]
    (index / "index.json").write_text(json.dumps(recipe))
    edit_json(index / "model/config.json", rules={}, records_white_level=0)
    dark = Image.fromarray((np.asarray(Image.open(deep)) >> 8).astype(np.uint8))
    as_before = evenstep_api.open_index(index).embed([deep, dark, plain])
    np.testing.assert_allclose(as_before[0], as_before[1], atol=1e-5)
    assert np.abs(as_before[0] - as_before[2]).max() > 1e-3


@pytest.mark.slow
def test_embed_and_calibration_apply_the_level(released, tmp_path):
    for number in range(4):
        write_pair(tmp_path, f"{number}.png", number)
    vectors, samples = [], []
    for kind, level in (("deep", 4095), ("plain", None)):
        flags = {"logdir": released / "delg", "images": tmp_path / kind, "white_level": level}
        evenstep("embed", output=tmp_path / f"{kind}.npy", **flags)
        vectors.append(np.load(tmp_path / f"{kind}.npy"))
        settings = from_keywords("export", flags | {"export_path": "a.tflite", "quantize": "int8"})
        samples.append(samples_for(open_model(settings), settings).calibration)
    np.testing.assert_allclose(*vectors, atol=1e-5)
    np.testing.assert_array_equal(*samples)


def test_a_released_run_on_records_asks_for_the_level_and_takes_the_flag(released, tmp_path):
    deep, plain = write_pair(tmp_path, "0.png", 0)
    flags = {"logdir": released / "classifier", "images": f"{deep},{plain}"}
    assert "--white_level=4095" in user_error("predict", **flags)
    first, second = printed("predict", white_level=4095, **flags)
    assert first["score"] == pytest.approx(second["score"], abs=2e-6)


def test_a_model_that_has_seen_no_deep_image_takes_the_level_of_those_it_is_given(delg_run, tmp_path):
    deep, plain = write_pair(tmp_path, "0.png", 0)
    first, second = printed("predict", logdir=delg_run, images=f"{deep},{plain}")
    assert first["score"] == pytest.approx(second["score"], abs=2e-6)


@pytest.mark.slow
def test_an_index_keeps_the_level_of_its_first_deep_images(delg_run, tmp_path):
    deep, plain = write_pair(tmp_path, "0.png", 0)
    evenstep("index", logdir=delg_run, images=plain, index_path=tmp_path / "index")
    opened = evenstep_api.open_index(tmp_path / "index")
    evenstep("index", images=deep, index_path=tmp_path / "index")
    assert [each["score"] for each in opened.search(plain)[0]["results"]] == pytest.approx([1, 1], abs=1e-5)
    dim = np.asarray(Image.open(deep)) // 8
    vectors = opened.embed([Image.fromarray(dim), np.round(dim * (255 / 4095)).astype(np.uint8)])
    np.testing.assert_allclose(*vectors, atol=1e-5)


def test_records_by_others_are_learnt_as_predict_reads_them(tmp_path):
    upright, exif = np.arange(0, 256, 16, dtype=np.uint8).reshape(4, 4), Image.Exif()
    upright[3, 3], exif[0x0112] = 255, 6
    clear = np.dstack([upright, np.full((4, 4), 255, np.uint8)])
    clear[3, 3] = 0
    contents = [
        encoded(np.rot90(upright), exif=exif),
        encoded(clear),
        encoded(np.round(upright * (4095 / 255)).astype(np.uint16)),
    ]
    shard = write_shard(tmp_path / "shard", [example(image=each, label=n) for n, each in enumerate(contents)])
    strings = dict.fromkeys(("pp_train", "pp_eval"), "decode|resize(4)")
    small = {"task": "classify", "backbone": "mlp", "image_size": 4, "batch_size": 3}
    images = training_batches(1, train_file_pattern=shard, **small, **strings)["images"]
    np.testing.assert_array_equal(images.reshape(3, 4, 4, 3)[..., 0], [upright] * 3)
