"""Exports, as code written for DELF's would use them."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import types
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import evenstep_api
from evenstep.base.errors import UserError
from evenstep.base.files import locking
from evenstep.commands import export as exporting
from evenstep.datasets.images.reading import read_picture
from evenstep.datasets.photos.photo import Photo
from evenstep.exporting import publishing, signatures, verification
from evenstep.inference.describer import Describer
from evenstep.inference.model import open_model
from evenstep.settings.export import ExportSettings
from evenstep.settings.inference import ModelChoice
from tests.harness import evenstep, quick_run, snapshot, user_error
from tests.samples import write_files
from tests.shortcuts import unoptimised_graphs

IMAGE = tf.constant(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8))


@pytest.fixture(scope="module")
def model(delg_run):
    return open_model(ModelChoice(logdir=str(delg_run)))


@pytest.fixture(scope="module")
def local_export(delg_run, tmp_path_factory):
    """Loaded again."""
    path = tmp_path_factory.mktemp("exports") / "both"
    assert "local_and_global" in evenstep("export", logdir=delg_run, export_path=path).out
    return tf.saved_model.load(path)


@pytest.fixture(scope="module")
def classifier_export(delg_run, tmp_path_factory):
    """Its folder. No test may change it."""
    path = tmp_path_factory.mktemp("exports") / "classifier"
    quick_run("export", logdir=delg_run, export_path=path, export_kind="classifier")
    return path


def at_size(model, height, width):
    return model.task(tf.image.resize((tf.cast(IMAGE, tf.float32)[None] - 128) / 128, (height, width)))


def test_local_and_global_features_have_delfs_signature_and_geometry(local_export, model):
    def extract(most, threshold):
        numbers = {"input_max_feature_num": most, "input_abs_thres": threshold, "input_global_scales_ind": [1]}
        inputs = {name: tf.constant(value) for name, value in (numbers | {"input_scales": [1.0, 2.0]}).items()}
        outputs = local_export.signatures["serving_default"](input_image=IMAGE, **inputs)
        return {name: each.numpy() for name, each in outputs.items()}

    found, small, large = extract(1000, 0.0), at_size(model, 50, 70), at_size(model, 100, 140)
    np.testing.assert_allclose(found["global_descriptors"], large.global_descriptors, atol=1e-4)
    assert len(found["scores"]) == 4 * 5 + 7 * 9 and (np.diff(found["scores"][:, 0]) <= 0).all()
    for box, feature, scale, score in zip(
        *(found[name] for name in ("boxes", "features", "scales", "scores")), strict=True
    ):
        row, column = ((box[:2] / scale + 145) / 16).round().astype(int)
        outputs = small if scale == 1 else large
        np.testing.assert_allclose(box[2:] - box[:2], 290 * scale)
        np.testing.assert_allclose(
            [*feature, *score],
            [*outputs.local_descriptors[0, row, column], *outputs.attention[0, row, column]],
            atol=1e-4,
        )
    assert len(extract(1000, found["scores"][9, 0])["scores"]) == 10 and len(extract(3, 0.0)["boxes"]) == 3
    unreachable = extract(1000, 175.0)
    assert len(unreachable["scores"]) == 42 and unreachable["threshold"] == found["scores"][41, 0]


def test_suppression_thins_overlapping_boxes(model):
    scales = tf.constant([1.0])
    counts = [
        len(Describer(model).extractor.local_features(IMAGE, scales, 99, 0.0, iou)["boxes"]) for iou in (1, 0.85, 0.1)
    ]
    assert counts[0] == 20 > counts[1] > counts[2] == 1


@pytest.mark.slow
def test_kaggles_global_form_replaces_an_export_through_a_link(delg_run, classifier_export, model, tmp_path):
    options = {"input_scales_list": "1,2", "multi_scale_pool_type": "sum", "normalize_global_descriptor": True}
    shutil.copytree(classifier_export, tmp_path / "v1")
    (tmp_path / "v1/assets.extra/warmup").touch()
    (tmp_path := tmp_path / "current").symlink_to("v1")
    assert "not just an export" in user_error("export", "--overwrite", logdir=delg_run, export_path=tmp_path)
    (tmp_path / "assets.extra/warmup").unlink()
    quick_run("export", "--overwrite", logdir=delg_run, export_path=tmp_path, export_kind="global", **options)
    loaded = tf.saved_model.load(tmp_path)
    expected = tf.nn.l2_normalize(
        at_size(model, 50, 70).global_descriptors + at_size(model, 100, 140).global_descriptors
    )
    np.testing.assert_allclose(
        loaded.signatures["serving_default"](input_image=IMAGE)["global_descriptor"], expected[0], atol=1e-5
    )


def test_the_global_signature_describes_at_the_chosen_scales(model):
    describe = signatures.signatures(model, "global", ExportSettings())["serving_default"]
    scales = {"input_scales": tf.constant([1.0, 2.0]), "input_global_scales_ind": tf.constant([1])}
    expected = at_size(model, 100, 140).global_descriptors
    np.testing.assert_allclose(describe(input_image=IMAGE, **scales)["global_descriptors"], expected, atol=1e-4)


@pytest.mark.slow
@unoptimised_graphs()
def test_exports_see_awkward_photos_as_the_model_does(classifier_export, local_export, delg_run):
    files, model = verification.sample_photos(32), evenstep_api.load(delg_run)
    offered, expected = tf.saved_model.load(classifier_export).signatures, [x["score"] for x in model.predict(files)]
    for name in ("serving_bytes", "classify_bytes"):
        assert np.max(offered[name](tf.constant(files))["probabilities"], 1) == pytest.approx(expected, abs=1e-4)
    descriptors = offered["describe_bytes"](tf.constant(files))["descriptors"]
    np.testing.assert_allclose(descriptors, model.embed(files), atol=2e-3)
    on_its_side, upright = tf.constant(files[0]), tf.io.encode_png(np.asarray(read_picture(files[0]).rgb))
    found = (local_export.signatures["serving_bytes"](each)["global_descriptors"] for each in (on_its_side, upright))
    np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.slow
def test_a_classifier_runs_in_plain_tensorflow_and_in_tflite(delg_run, classifier_export, photos, tmp_path):
    evenstep("export", logdir=delg_run, export_path=tmp_path / "model.tflite", export_kind="classifier")
    assert (tmp_path / "model.tflite.labels.txt").read_text() == "blue\ngreen\nred\n"
    script = (
        "import sys, tensorflow as tf; model = tf.saved_model.load(sys.argv[2]);"
        "out = model.signatures['serving_bytes'](image_bytes=tf.io.read_file(sys.argv[1])[None]);"
        "print(out['label'][0].numpy().decode(), float(max(out['probabilities'][0])))"
    )
    command = [sys.executable, "-c", script, photos / "red/0.jpg", classifier_export]
    label, score = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.split()
    expected = json.loads(evenstep("predict", logdir=delg_run, images=photos / "red/0.jpg").out)
    assert (label, float(score)) == (expected["label"], pytest.approx(expected["score"], abs=1e-4))


@pytest.mark.slow
def test_nothing_is_replaced_unasked_or_by_an_export_that_differs(delg_run, tmp_path, monkeypatch):
    flags = {"logdir": delg_run, "export_path": tmp_path / "global.tflite"}
    assert "global," in evenstep("export", **flags).out
    before = snapshot(tmp_path)
    assert "--overwrite" in user_error("export", **flags)
    assert "not just an export" in user_error("export", "--overwrite", logdir=delg_run, export_path=tmp_path)
    assert "--iou is for" in user_error("export", "--overwrite", iou=0.5, **flags)
    monkeypatch.setattr(verification, "answers", lambda *_: {"global_descriptor": np.ones(16)})
    assert "differs from the model" in user_error("export", "--overwrite", **flags) and snapshot(tmp_path) == before


def test_a_second_export_to_one_path_is_refused(released):
    with locking.locked(str(released), prefix=".out"):
        assert "out is in use" in user_error("export", logdir=released / "classifier", export_path=released / "out")


def test_a_strangers_model_or_labels_are_not_replaced(released):
    tf.saved_model.save(tf.Module(), released / "theirs")
    write_files(released, "m.tflite.labels.txt")
    before = snapshot(released)
    for name in ("theirs", "m.tflite"):
        assert "stays" in user_error(
            "export", "--overwrite", logdir=released / "classifier", export_path=released / name
        )
    assert snapshot(released) == before


@pytest.mark.slow
def test_a_strangers_tflite_file_with_an_output_like_ours_is_not_replaced(released):
    theirs = tf.function(lambda x: {"probabilities": tf.nn.softmax(x)}).get_concrete_function(tf.TensorSpec([1, 2]))
    content = tf.lite.TFLiteConverter.from_concrete_functions([theirs], tf.Module()).convert()
    (path := released / "m.tflite").write_bytes(content)
    assert "stays" in user_error("export", "--overwrite", logdir=released / "classifier", export_path=path)
    assert path.read_bytes() == content


def test_an_export_that_a_kill_put_aside_comes_back(tmp_path):
    write_files(tmp_path, ".out.evenstep-old/saved_model.pb", ".out.evenstep-new/saved_model.pb")
    publishing._restore_after_kill(str(tmp_path / "out"))
    assert list(snapshot(tmp_path)) == [tmp_path / "out/saved_model.pb"]


@pytest.mark.parametrize("name", ["out", "out.tflite"])
def test_a_full_temporary_folder_is_named(released, monkeypatch, name):
    (full := released / "full").mkdir()
    (full / "export").symlink_to("/dev/full")
    scratch = types.SimpleNamespace(TemporaryDirectory=lambda: contextlib.nullcontext(str(full)))
    monkeypatch.setattr(exporting, "tempfile", scratch)
    message = user_error("export", logdir=released / "classifier", export_path=released / name)
    assert str(full) in message and "TMPDIR" in message and not (released / name).exists()


def test_an_export_that_lost_its_lease_replaces_nothing(tmp_path):
    write_files(tmp_path, "made", "out")
    with locking.locked(str(tmp_path), prefix=".out") as lease:
        (tmp_path / ".out.lock.lease").write_text("process 1 on elsewhere\ntheirs 1")
        write_files(tmp_path, ".out.evenstep-new")
        before = snapshot(tmp_path)
        with pytest.raises(UserError, match="in use by another evenstep"):
            publishing.publish(str(tmp_path / "made"), str(tmp_path / "out"), [], lease)
        assert snapshot(tmp_path) == before


def test_descriptors_that_differ_from_an_indexs_fail_the_check(model):
    describer = Describer(model)

    def ignoring_exif(files):
        return describer.embed([Photo.of(np.asarray(Image.open(io.BytesIO(each)))) for each in files])

    with pytest.raises(UserError, match=r"cosine of only .* not kept"):
        verification.check_descriptors("describe_bytes", ignoring_exif, describer)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"index_path": "a", "logdir": "a"}, "either --logdir, --init_from or --index_path"),
        ({"index_path": "a", "image_size": 9}, "Leave --image_size out"),
        ({"index_path": "absent"}, "holds no index"),
        ({"logdir": "a", "export_format": "onnx", "export_kind": "local"}, "local features as a SavedModel"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, message, tmp_path):
    assert message in user_error("export", export_path=tmp_path / "out", **flags)


@pytest.mark.parametrize("moved_in", [False, True])
def test_a_rename_that_a_bucket_left_half_done_loses_no_old_file(tmp_path, moved_in):
    old = [".out.evenstep-old/a", ".out.evenstep-old/v/b" if moved_in else "out/v/b"]
    write_files(tmp_path, *old, ".out.evenstep-new/v/b", "out/a" if moved_in else ".out.evenstep-new/a")
    for name in old:
        (tmp_path / name).write_text("old")
    publishing._restore_after_kill(str(tmp_path / "out"))
    assert snapshot(tmp_path) == {tmp_path / "out/a": b"old", tmp_path / "out/v/b": b"old"}


@pytest.mark.slow
def test_a_tflite_file_with_metadata_or_edited_labels_stays(released):
    flags = {"logdir": released / "classifier", "export_path": (path := released / "a.tflite"), "overwrite": True}
    evenstep("export", **flags)
    labels = (edited := released / "a.tflite.labels.txt").read_text()
    edited.write_text(labels.replace("red", "rouge"))
    assert "may have been edited" in user_error("export", **flags) and "rouge" in edited.read_text()
    edited.write_text(labels)
    evenstep("export", export_kind="global", **flags)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", labels)
    assert "so it stays" in user_error("export", **flags) and zipfile.is_zipfile(path)
