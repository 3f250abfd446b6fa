"""The functions that an export offers. Those for descriptors have the names and shapes of DELF's exporters."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..classes.targets import YES
from ..datasets.images.in_graph.reading import read_upright
from ..datasets.ops.op import Op
from ..datasets.preprocessing.op_strings import parse_steps
from ..inference.crop_view import CropView
from ..inference.describer import Describer
from ..inference.model import TrainedModel
from ..models.descriptors import GLOBAL_SCALES, LOCAL_SCALES, MAX_FEATURES, MAX_SIDE, Outputs
from ..models.tasks.task import unit_descriptors
from ..models.weight_names import named_weights
from ..settings.export import BOTH, CLASSIFIER, GLOBAL, ExportSettings
from ..settings.forms import parse_scales

DEFAULT, BYTES, CLASSIFY, DESCRIBE = "serving_default", "serving_bytes", "classify_bytes", "describe_bytes"
_IMAGE, _SCALES = {"input_image": ([None, None, 3], tf.uint8)}, {"input_scales": ([None], tf.float32)}
_PHOTOS_AT_ONCE = 2  # A large one takes hundreds of megabytes while it is resized.
_CHOSEN_SCALES = {"input_global_scales_ind": ([None], tf.int32)}
_ENCODED = {"image_bytes": ([None], tf.string)}
_SELECTION: dict[str, Any] = {"input_max_feature_num": ([], tf.int32), "input_abs_thres": ([], tf.float32)}


def signatures(model: TrainedModel, kind: str, settings: ExportSettings) -> dict[str, Any]:
    if kind == CLASSIFIER:
        return _classifier(model)
    return _global(model, settings) if kind == GLOBAL else _local(model, settings.iou, with_global=kind == BOTH)


def cropping_of(model: TrainedModel) -> str:
    """The part of --pp_eval that a client must do for the input `images`. Normalising is done inside."""
    steps = parse_steps(model.settings.pp_eval, "pp_eval")
    return "|".join(step.place.call for step in steps if isinstance(step.op, Op) and not step.op.normalises)


def describe_input(model: TrainedModel) -> str:
    return f"prepare its uint8 RGB `images` as in {cropping_of(model)}"


def variables_of(model: TrainedModel) -> tf.Module:
    """A module of the variables alone. Saving Keras's layers would make the export need Keras and our classes."""
    holder = tf.Module()
    holder.weights = list(named_weights(model.task).values())
    return holder


def describe_bytes(describer: Describer) -> Any:
    """A batch of encoded photos, to the descriptors that `index` stores."""

    def describe(files: tf.Tensor) -> Outputs:
        rows = tf.map_fn(describer.in_graph, files, fn_output_signature=tf.float32, parallel_iterations=_PHOTOS_AT_ONCE)
        return {"descriptors": rows}

    return _traced(describe, _ENCODED)


def answers(model: TrainedModel, kind: str, images: tf.Tensor) -> Outputs:
    """The one output for normalised crops: their probabilities, or their descriptors at unit length."""
    if kind == CLASSIFIER:
        return {"probabilities": model.task.probabilities(images)}
    return {"global_descriptor": unit_descriptors(model.task, images)}


def for_tflite(model: TrainedModel, kind: str) -> Any:
    return _from_pixels(model, functools.partial(answers, model, kind), batch_size=1)


def _classifier(model: TrainedModel) -> dict[str, Any]:
    @tf.function(autograph=False)  # So that the signatures share one graph.
    def classify(images: tf.Tensor) -> Outputs:
        probabilities = model.task.probabilities(images)
        best = tf.argmax(probabilities, axis=-1, output_type=tf.int32)
        outputs = {"probabilities": probabilities, "class_index": best, "label": tf.gather(model.class_names, best)}
        if not model.settings.multi_label:
            return outputs
        is_present = probabilities >= YES
        label = tf.where(tf.reduce_any(is_present, 1), outputs["label"], "")
        return outputs | {"is_present": is_present, "label": label}

    return {
        DEFAULT: _from_pixels(model, classify),
        **dict.fromkeys((BYTES, CLASSIFY), _from_bytes(model, classify)),
        "class_names": _traced(lambda: {"class_names": tf.constant(model.class_names)}, {}),
    }


def _global(model: TrainedModel, settings: ExportSettings) -> dict[str, Any]:
    extractor = Describer(model).extractor
    pool = {"sum": tf.reduce_sum, "average": tf.reduce_mean}.get(settings.multi_scale_pool_type)

    def at_scales(image: tf.Tensor, scales: tf.Tensor) -> Outputs:
        descriptors = extractor.global_descriptors(image, scales)
        descriptors = pool(descriptors, axis=0) if pool else descriptors
        if settings.normalize_global_descriptor:
            descriptors = tf.nn.l2_normalize(descriptors, axis=-1)
        return {"global_descriptor" if pool else "global_descriptors": descriptors}

    if settings.input_scales_list:
        built_in = parse_scales(settings.input_scales_list)
        default = _traced(lambda image: at_scales(image, tf.constant(built_in)), _IMAGE)
    else:
        inputs = _IMAGE | _SCALES | _CHOSEN_SCALES
        default = _traced(lambda image, scales, chosen: at_scales(image, tf.gather(scales, chosen)), inputs)
    return {DEFAULT: default, BYTES: _from_bytes(model, functools.partial(answers, model, GLOBAL))}


def _local(model: TrainedModel, iou: float, with_global: bool) -> dict[str, Any]:
    extractor = Describer(model).extractor

    def extract(image: tf.Tensor, scales: tf.Tensor, most: Any, threshold: Any, chosen: Any = None) -> Outputs:
        found = extractor.local_features(image, scales, most, threshold, iou)
        descriptors = found.pop("global_descriptors")
        return found | ({"global_descriptors": tf.gather(descriptors, chosen)} if with_global else {})

    def from_bytes(encoded: tf.Tensor) -> Outputs:
        image = read_upright(encoded, model.white_level)
        sides = tf.cast(tf.shape(image)[:2], tf.float32)
        factor = tf.minimum(1.0, MAX_SIDE / tf.reduce_max(sides))
        shrunk = tf.image.resize(image, tf.maximum(1, tf.cast(tf.round(sides * factor), tf.int32)), antialias=True)
        pixels, chosen = tf.saturate_cast(tf.round(shrunk), tf.uint8), [*map(LOCAL_SCALES.index, GLOBAL_SCALES)]
        found = extract(pixels, tf.constant(LOCAL_SCALES), MAX_FEATURES, 0.0, chosen)
        return found | {"boxes": found["boxes"] / factor, "scales": found["scales"] / factor}

    inputs = _IMAGE | _SCALES | _SELECTION | (_CHOSEN_SCALES if with_global else {})
    return {DEFAULT: _traced(extract, inputs), BYTES: _traced(from_bytes, {"image_bytes": ([], tf.string)})}


def _from_pixels(model: TrainedModel, work: Callable[[tf.Tensor], Outputs], batch_size: int | None = None) -> Any:
    size = model.settings.image_size
    return _traced(lambda images: work(model.normalise(images)), {"images": ([batch_size, size, size, 3], tf.uint8)})


def _from_bytes(model: TrainedModel, work: Callable[[tf.Tensor], Outputs]) -> Any:
    view = CropView(model)
    return _traced(lambda files: work(view.in_graph(files)), _ENCODED)


def _traced(function: Callable[..., Outputs], inputs: dict[str, Any]) -> Any:
    def by_name(**arguments: tf.Tensor) -> Outputs:
        return function(*(arguments[name] for name in inputs))

    specs = {name: tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in inputs.items()}
    return tf.function(by_name, autograph=False).get_concrete_function(**specs)
