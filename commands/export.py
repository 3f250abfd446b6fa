"""`export`: write a SavedModel, a TFLite file or an ONNX file."""

import os
import tempfile
from pathlib import Path

import tensorflow as tf

from ..base.errors import UsageError
from ..base.files import storage
from ..exporting import onnx_file, publishing, saved_model, tflite
from ..inference.describer import Describer
from ..inference.model import TrainedModel, open_model
from ..models.tasks.registry import task_class
from ..retrieval.indexing import open_describer
from ..retrieval.manifest import require_manifest
from ..settings.export import BOTH, CLASSIFIER, GLOBAL, LOCAL, ONNX, SAVED_MODEL, TFLITE, ExportSettings

_GLOBAL_OPTIONS = ("input_scales_list", "multi_scale_pool_type", "normalize_global_descriptor")
_FORMATS = {SAVED_MODEL: "SavedModel folder", TFLITE: "TFLite file", ONNX: "ONNX file"}


def run(settings: ExportSettings) -> None:
    print(export(settings))


def export(settings: ExportSettings) -> str:
    """Says what was written, and what was found when it was loaded again."""
    if settings.format == ONNX:
        onnx_file.require_packages()
    # Otherwise a GPU would round the model's side of each comparison to ten bits, and fail a sound export.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    path = settings.export_path.rstrip("/")
    path = os.path.realpath(path) if storage.is_local(path) else path  # A link's target is what is replaced.
    with publishing.claimed(path, settings) as lease, tempfile.TemporaryDirectory() as scratch:
        # There TensorFlow can load it again, whatever characters or file system its own path has.
        made, index = Path(scratch, "export"), settings.index_path
        of_index = open_describer(index, require_manifest(index), settings.plugin) if index else None
        model = of_index.model if of_index else open_model(settings)
        kind = _kind(model, settings)
        with storage.failing_as(f"Cannot build the export in {scratch}", "Set TMPDIR to a folder with room."):
            if settings.format == TFLITE:
                checks = tflite.write(made, model, kind, settings)
            elif settings.format == SAVED_MODEL:
                checks = saved_model.write(str(made), model, kind, settings, of_index)
            elif kind == CLASSIFIER:
                checks = onnx_file.write_classifier(made, model)
            else:
                checks = onnx_file.write_describer(made, of_index or Describer(model))
        if model.white_level and settings.format != SAVED_MODEL:
            checks.append(f"scale images of more than 8 bits so that {model.white_level:g} becomes 255")
        has_labels_beside = settings.format == TFLITE and kind == CLASSIFIER
        publishing.publish(str(made), path, model.class_names if has_labels_beside else [], lease)
    return f"{path}: {_FORMATS[settings.format]}, {kind}, " + "\n  ".join(checks)


def _kind(model: TrainedModel, settings: ExportSettings) -> str:
    usual = task_class(model.settings.task).EXPORT_KIND or (CLASSIFIER if model.classifies else GLOBAL)
    is_saved_model = settings.format == SAVED_MODEL
    if settings.index_path or (usual in (LOCAL, BOTH) and not is_saved_model):
        usual = GLOBAL
    kind = settings.export_kind or usual
    if kind == CLASSIFIER and not model.classifies:
        raise UsageError("This model has no classifier. Use --export_kind=global.")
    applies = dict.fromkeys(_GLOBAL_OPTIONS, kind == GLOBAL and is_saved_model) | {"iou": kind in (LOCAL, BOTH)}
    for name, is_used in applies.items():
        if not is_used and getattr(settings, name) != getattr(ExportSettings, name):
            raise UsageError(f"--{name} is for a SavedModel with --export_kind={LOCAL if name == 'iou' else GLOBAL}.")
    return kind
