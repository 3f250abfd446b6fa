"""TFLite files in 8 bits, run in LiteRT."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from evenstep.exporting import calibration, quantizing, tflite
from evenstep.exporting.agreement import Grade, agreement_of
from evenstep.inference.model import open_model
from evenstep.settings.export import ExportSettings
from tests.harness import evenstep, user_error

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # `export` hides the interpreter's too.
IMAGES = np.random.default_rng(0).integers(200, 256, (20, 6, 6, 3), np.uint8)


def converter():
    """Each kind of layer with a kernel, with equal biases and with none, on inputs whose mean is far from zero."""
    random = np.random.default_rng(0)
    shapes = ((3, 3, 3, 128), (3, 3, 128, 1), (512, 300))
    first, second, third = (random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes)

    @tf.function(input_signature=[tf.TensorSpec([1, 6, 6, 3], tf.uint8, "images")], autograph=False)
    def compute(images):
        maps = tf.nn.relu(tf.nn.conv2d(tf.cast(images, tf.float32) / 255, first, 1, "VALID"))
        maps = tf.nn.relu(tf.nn.depthwise_conv2d(maps, second, [1] * 4, "VALID"))
        return {"values": tf.reshape(maps, [1, -1]) @ third}

    return tf.lite.TFLiteConverter.from_concrete_functions([compute.get_concrete_function()], tf.Module())


def has_int8_activations(content):
    tensors = Interpreter(model_content=content).get_tensor_details()
    return any(each["dtype"] == np.int8 and len(each["quantization_parameters"]["scales"]) == 1 for each in tensors)


@pytest.mark.parametrize(("all_in_int8", "gain"), [(False, 5), pytest.param(True, 1.1, marks=pytest.mark.slow)])
def test_both_ways_shrink_a_model_and_gain_from_corrected_biases(all_in_int8, gain, monkeypatch):
    in_float = converter().convert()

    def error():
        way, source = (quantizing.all_in_int8, converter()) if all_in_int8 else (quantizing.weights_in_int8, in_float)
        content = way(source, IMAGES)
        assert len(content) < 0.3 * len(in_float) and has_int8_activations(content) == all_in_int8
        return np.abs(tflite.outputs_of(content, IMAGES) - tflite.outputs_of(in_float, IMAGES)).mean()

    corrected = error()
    monkeypatch.setattr(quantizing, "_correct_biases", lambda *_: None)
    assert gain * corrected < error() < 0.01


def test_agreement_counts_answers_and_shifts_or_cosines():
    expected = np.tile([0.6, 0.4], (10, 1))
    one_flipped = np.vstack([expected[1:], [0.4, 0.6]])
    assert agreement_of(expected, expected, "classifier", False).grade == Grade.CLOSE
    assert agreement_of(one_flipped, expected, "classifier", False) == (
        Grade.FAIR,
        "the same answer for 90.0%, and probabilities within 0.020 on average",
    )
    both, expected = np.tile([0.6, 0.51], (10, 1)), np.tile([0.6, 0.49], (10, 1))
    assert [agreement_of(both, expected, "classifier", each).grade for each in (False, True)] == [
        Grade.CLOSE,
        Grade.POOR,
    ]
    assert agreement_of(np.array([[0.96, 0.28]]), np.array([[1.0, 0]]), "global", False).grade == Grade.POOR


def test_calibration_and_comparison_use_different_images(released):
    def samples(**flags):
        settings = ExportSettings(logdir=str(released / "classifier"), export_path="a.tflite", quantize="int8", **flags)
        found = calibration.samples_for(open_model(settings), settings)
        assert not {each.tobytes() for each in found.calibration} & {each.tobytes() for each in found.compared}
        return len(found.calibration), found.description

    assert samples() == (18, "6 validation images")
    (released / "photos/red/broken.jpg").write_text("no image")
    assert samples(images=(str(released / "photos"),)) == (12, "12 other photos")


@pytest.mark.slow
def test_activations_that_suffer_stay_in_float_and_a_ruined_model_is_not_kept(released, monkeypatch):
    flags = {"logdir": released / "classifier", "export_path": released / "a.tflite", "quantize": "int8"}
    grades = iter([Grade.FAIR, Grade.POOR, Grade.FAIR, Grade.CLOSE])
    monkeypatch.setattr(tflite, "agreement_of", lambda *each: agreement_of(*each)._replace(grade=next(grades)))
    assert "so it was not kept" in user_error("export", **flags) and not (released / "a.tflite").exists()
    result = evenstep("export", **flags)
    assert "activations stay in float" in result.err and "6 validation images: the same answer for 100" in result.out
    assert not has_int8_activations((released / "a.tflite").read_bytes())


def test_records_that_are_gone_are_named_with_the_remedy(released):
    (released / "records").rename(released / "moved")
    message = user_error("export", logdir=released / "classifier", export_path=released / "a.tflite", quantize="int8")
    assert "cannot read the run's records" in message and "--images" in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"logdir": "a", "export_path": "a.onnx", "quantize": "int8"}, "--quantize is for TFLite"),
        ({"logdir": "a", "export_path": "a.tflite", "images": "a"}, "--images calibrates"),
        ({"init_from": "a", "export_path": "a.tflite", "quantize": "int8"}, "no run's records"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, message):
    assert message in user_error("export", **flags)
