"""The commands and clients of docs/deploying.md, and ONNX files of every backbone family."""

import base64
import importlib.util
import io
import json
import re
import shlex

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

import evenstep_api
from evenstep.exporting import onnx_file
from evenstep.inference.describer import Describer
from evenstep.inference.model import open_model
from evenstep.models.tasks.registry import build_task
from evenstep.settings.inference import ModelChoice
from tests.harness import ROOT, evenstep, printed, quick_run, user_error
from tests.models.references.made_up import made_up_images
from tests.models.test_families import write_model
from tests.parts import settings_for
from tests.shortcuts import unoptimised_graphs

PAGE = (ROOT / "docs/deploying.md").read_text()


@pytest.fixture(autouse=True)
def quick_conversions(monkeypatch):
    """tf2onnx otherwise copies the graph before each of its optimisers, in case that fails."""
    monkeypatch.setenv("TF2ONNX_CATCH_ERRORS", "false")


def as_tf_serving(request):
    """Loads and runs a model as the server does, and applies its rules for `instances`."""
    name, body = re.fullmatch(r".*/v1/models/(\w+):predict", request.full_url)[1], json.loads(request.data)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], f"exports/{name}/1").signature_def
        signature = signature[body["signature_name"]]
        assert signature.method_name == "tensorflow/serving/predict"
        [fed], [fetched] = signature.inputs.values(), signature.outputs.values()
        rows = session.run(fetched.name, {fed.name: [base64.b64decode(each["b64"]) for each in body["instances"]]})
    assert len(rows) == len(body["instances"])
    return io.StringIO(json.dumps({"predictions": rows.tolist()}))


@pytest.mark.slow
def test_the_documented_commands_and_clients_run(records, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("urllib.request.urlopen", as_tf_serving)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.open(photos / "red/0.jpg").resize((420, 300)).save("photo.jpg", exif=exif)
    flags = {"init_from": write_model("timm/vit_base_patch16_224", tmp_path / "vit"), "image_size": 128}
    flags |= {"train_file_pattern": records / "train-*", "batch_size": 4, "max_iters": 9, "initial_lr": 0.03}
    quick_run(recipe="finetune", adapt="none", logdir="runs/a", **flags)
    evenstep("index", logdir="runs/a", images="photo.jpg", index_path="indexes/photos", scales="0.8", max_side=60)
    said = ""
    for command in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines():
        said += evenstep(*shlex.split(command)[2:]).out
    assert re.search("`(resize_small.*?)`", PAGE)[1] in said and "on 21 other training images: the same answer" in said

    names, found = {}, []
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, names)
        found.append(dict(names))
    saved_model, serving, _, tflite, onnx = found
    [stored] = np.load("indexes/photos/parts/000000.npy")
    for descriptor in (saved_model["descriptors"][0], serving["descriptor"], onnx["descriptors"][0]):
        np.testing.assert_allclose(descriptor, stored, atol=1e-3)
    own = saved_model["classifier"].signatures["describe_bytes"](saved_model["files"])["descriptors"]
    np.testing.assert_allclose(own, evenstep_api.load("runs/a").embed("photo.jpg"), atol=1e-3)

    [row] = printed("predict", logdir="runs/a", images="photo.jpg")
    assert saved_model["label"] == tflite["label"] == onnx["label"] == row["label"]
    for answers in (
        saved_model["answers"],
        saved_model["classifier"].signatures["serving_bytes"](saved_model["files"]),
    ):
        assert np.max(answers["probabilities"]) == pytest.approx(row["score"], abs=1e-4)
    assert [tflite["probabilities"].max(), onnx["probabilities"].max()] == pytest.approx([row["score"]] * 2, abs=0.03)
    assert "--overwrite" in user_error("export", logdir="runs/a", export_path="exports/a.onnx")
    assert "exports/describer/2" in user_error("export", logdir="runs/a", export_path="exports/describer/1")


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        *("transformers/resnet", "timm/convnextv2_atto", "timm/mobilenetv3_small_050", "timm/tf_efficientnetv2_b0"),
        *("transformers/clip", "transformers/siglip", "transformers/dinov2_registers"),
    ],
)
@unoptimised_graphs()
def test_a_family_describes_batches_of_any_size_in_onnx(case, tmp_path):
    describer = Describer(open_model(ModelChoice(init_from=str(write_model(case, tmp_path)))), scales=(1.0,))
    run = onnx_file._write(tmp_path / "a.onnx", lambda images: describer.descriptors(images, False), None, {})
    expected = describer.descriptors(tf.constant(images := made_up_images(45, 61)), has_loops=False)
    np.testing.assert_allclose(run(images), expected, rtol=0, atol=np.ptp(expected, axis=0).max() / 100)


@pytest.mark.slow
def test_a_garden_backbone_runs_in_onnx(tmp_path):
    settings = settings_for(backbone="garden:mobilenet_v1", backbone_options="width_scale=0.25", task="classify")
    task = build_task(settings, 3)

    def features(images):
        return task.features(tf.cast(images, tf.float32))

    expected = features(images := made_up_images(45, 61))
    actual = onnx_file._write(tmp_path / "a.onnx", features, None, {})(images)
    assert np.ptp(expected, axis=0).max() > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=np.ptp(expected, axis=0).max() / 100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "name"),
    [("timm/efficientnet_b0", "saved"), ("timm/efficientnet_b0", "a.tflite"), ("transformers/clip", "a.tflite")],
)
def test_a_family_passes_the_check_of_its_export(case, name, tmp_path):
    flags = {"init_from": write_model(case, tmp_path / "weights"), "image_size": 40, "export_path": tmp_path / name}
    assert "equal to the model" in quick_run("export", **flags).out


def test_the_documented_pixels_suit_an_odd_margin_and_a_transparent_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGBA", (60, 40)).save("photo.jpg", "PNG")
    [example] = (each for each in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "ImageOps" in each)
    exec(example.replace("170", "149").replace("128", "112"), names := {})
    assert names["images"].shape == (1, 112, 112, 3) and names["images"].min() == 255


def test_without_the_extra_onnx_gives_the_command_that_installs_it(released, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    message = user_error("export", logdir=released / "classifier", export_path=released / "a", export_format="onnx")
    assert "-m pip install tf2onnx onnxruntime" in message
