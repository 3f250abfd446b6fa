"""Writes a TFLite file, in float32 or in 8 bits."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from ..base.console import counted, notice, say
from ..base.errors import UserError, reason
from ..base.files import outputs, storage
from ..base.runtime import hidden_stderr
from ..inference.model import TrainedModel
from ..settings.export import GLOBAL, ExportSettings
from . import quantizing, signatures, verification
from .agreement import Agreement, Grade, agreement_of
from .calibration import Samples, samples_for

_REMEDY = "Leave --quantize out, or train another backbone."


def write(path: Path, model: TrainedModel, kind: str, settings: ExportSettings) -> list[str]:
    """Returns what the checks found."""
    samples = samples_for(model, settings) if settings.quantize else None
    function = signatures.for_tflite(model, kind)
    with _converting(path, model):
        content = _converter(function, model).convert()
    checks = [verification.check_on_pixels(lambda images: outputs_of(content, images), model, kind)]
    if samples:
        content, checks = _quantized(path, function, model, kind, content, samples)
    path.write_bytes(content + outputs.tflite_trailer(model.class_names))
    if kind == GLOBAL:
        notice(
            "TFLite describes one square crop at one scale, so compare its descriptors only with each other. "
            "To search an index, export a SavedModel or an ONNX file."
        )
    return [*checks, signatures.describe_input(model)]


def outputs_of(content: bytes, images: np.ndarray) -> np.ndarray:
    """A row for each image, from LiteRT, the runtime that phones have."""
    with hidden_stderr():
        runner = Interpreter(model_content=content).get_signature_runner()
        return np.concatenate([each for image in images for each in runner(images=image[np.newaxis]).values()])


def _quantized(
    path: Path, function: Any, model: TrainedModel, kind: str, in_float: bytes, samples: Samples
) -> tuple[bytes, list[str]]:
    """One fixed range for each activation ruins some networks. Those get only their weights in 8 bits."""
    expected = outputs_of(in_float, samples.compared)

    def attempt(quantize: Callable[[Any, np.ndarray], bytes], source: Any) -> tuple[bytes, Agreement]:
        with _converting(path, model):
            content = quantize(source, samples.calibration)
            actual = outputs_of(content, samples.compared)
        return content, agreement_of(actual, expected, kind, model.settings.multi_label)

    say(f"Calibrating on {counted(len(samples.calibration), 'image')}.")
    try:
        content, agreement = attempt(quantizing.all_in_int8, _converter(function, model))
    except UserError:
        agreement = Agreement(Grade.POOR, "ops that TFLite lacks")
    method = "int8 weights and activations"
    if agreement.grade < Grade.CLOSE:
        notice(f"the activations stay in float, since in int8 the model had {agreement.figures}.")
        method = "int8 weights and float activations, for CPUs"
        content, agreement = attempt(quantizing.weights_in_int8, in_float)
    if agreement.grade < Grade.FAIR:
        raise UserError(f"Against float, the int8 model has only {agreement.figures}, so it was not kept. {_REMEDY}")
    return content, [
        f"{method}: {len(content) / 1e6:.2f} MB, {len(content) / len(in_float):.1%} of the float file",
        f"against the float file on {samples.description}: {agreement.figures}",
    ]


def _converter(function: Any, model: TrainedModel) -> tf.lite.TFLiteConverter:
    return tf.lite.TFLiteConverter.from_concrete_functions([function], signatures.variables_of(model))


@contextlib.contextmanager
def _converting(path: Path, model: TrainedModel) -> Iterator[None]:
    try:
        with hidden_stderr(), warnings.catch_warnings(action="ignore"):
            yield
    except (*storage.FILE_ERRORS, MemoryError):
        raise
    except Exception as error:  # The converter's own kind of error is not public.
        # It works in the temporary folder, and hides what failed there. So see whether that has room.
        weights = signatures.variables_of(model).weights
        path.write_bytes(bytes(2**20 + 4 * sum(each.shape.num_elements() for each in weights)))
        raise UserError(f"TFLite cannot express this model: {reason(error)}. Export it as a SavedModel.") from None
