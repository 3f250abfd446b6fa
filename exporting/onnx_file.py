"""Writes an ONNX file. The packages for it are an optional extra, and so are imported late."""

import importlib.util
import json
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..base.console import say
from ..base.errors import UserError, reason
from ..base.runtime import hidden_stderr
from ..base.version import VERSION
from ..datasets.images.reading import read_picture
from ..inference.describer import Describer
from ..inference.model import TrainedModel
from ..settings.export import CLASSIFIER
from . import signatures, verification

_PACKAGES = ("tf2onnx", "onnxruntime")  # The extra `onnx` of setup.cfg.
_OPSET = 17
_PRODUCER = "evenstep"
_Run = Callable[[np.ndarray], np.ndarray]


def require_packages() -> None:
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        command = shlex.join([sys.executable, "-m", "pip", "install", *_PACKAGES])
        raise UserError(f"ONNX needs the packages of evenstep's extra `onnx`. Install them with:\n  {command}")


def write_classifier(path: Path, model: TrainedModel) -> list[str]:
    """Returns what the checks found."""
    size = model.settings.image_size
    metadata = {"class_names": json.dumps(model.class_names), "preprocessing": signatures.cropping_of(model)}
    run = _write(path, lambda x: signatures.answers(model, CLASSIFIER, model.normalise(x)), size, metadata)
    return [verification.check_on_pixels(run, model, CLASSIFIER), signatures.describe_input(model)]


def write_describer(path: Path, describer: Describer) -> list[str]:
    """From upright photos of any size to the descriptors that `index` stores."""

    def describe(photos: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"descriptors": describer.descriptors(describer.view.in_graph(photos), has_loops=False)}

    def describe_files(photos: list[bytes]) -> np.ndarray:
        return np.concatenate([run(np.asarray(read_picture(each).rgb)[np.newaxis]) for each in photos])

    run = _write(path, describe, None, {})
    return [verification.check_descriptors("`descriptors`", describe_files, describer)]


def _write(path: Path, function: Callable[..., Any], side: int | None, metadata: Mapping[str, str]) -> _Run:
    """Returns the written model, loaded in ONNX Runtime."""
    import onnx
    import onnxruntime

    say("Converting to ONNX, which can take minutes.")
    try:
        with hidden_stderr():
            proto = _converted(function, side)
            proto.producer_name, proto.producer_version = _PRODUCER, VERSION
            onnx.helper.set_model_props(proto, dict(metadata))
            content = proto.SerializeToString()
            session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except MemoryError:
        raise
    except Exception as error:  # Neither package has one kind of error.
        raise UserError(f"ONNX cannot express this model: {reason(error)}. Export it as a SavedModel.") from None
    path.write_bytes(content)
    return lambda images: session.run(None, {"images": images})[0]


def _converted(function: Callable[..., Any], side: int | None) -> Any:
    import tf2onnx

    proto, _ = tf2onnx.convert.from_function(
        tf.function(function, autograph=False),
        [tf.TensorSpec([None, side, side, 3], tf.uint8, "images")],
        opset=_OPSET,
        custom_op_handlers={"Erfc": (_erfc, [])},
    )
    [images], [output] = proto.graph.input, proto.graph.output
    for dimension, name in zip(images.type.tensor_type.shape.dim, ("batch", "height", "width"), strict=False):
        if not dimension.dim_value:
            dimension.dim_param = name
    output.type.tensor_type.shape.dim[0].dim_param = "batch"
    return proto


def _erfc(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow's exact GELU uses this op, which ONNX lacks: 1 - erf(x)."""
    one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
    erf = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
