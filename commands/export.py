"""`export`: write a SavedModel, a TFLite file or an ONNX file."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from ..base.errors import UsageError, UserError
from ..base.files import storage
from ..exporting import onnx_file, publishing, saved_model, signatures, tflite
from ..inference.describer import Describer
from ..inference.model import TrainedModel, open_model
from ..models.tasks.registry import task_class
from ..retrieval.indexing import open_describer
from ..retrieval.manifest import read_manifest
from ..settings.export import BOTH, CLASSIFIER, GLOBAL, LOCAL, ONNX, SAVED_MODEL, TFLITE, ExportSettings

_GLOBAL_OPTIONS = ("input_scales_list", "multi_scale_pool_type", "normalize_global_descriptor")


@dataclasses.dataclass(frozen=True)
class Exported:
    path: str
    kind: str
    checks: list[str]  # What was found when it was loaded again.


def export(settings: ExportSettings) -> Exported:
    if settings.format == ONNX:
        onnx_file.require_packages()
    # Otherwise a GPU would round the model's side of each comparison to ten bits, and fail a sound export.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    path = settings.export_path.rstrip("/")
    path = os.path.realpath(path) if storage.is_local(path) else path  # A link's target is what is replaced.
    with publishing.claimed(path, settings) as lease, _scratch_path() as made:
        of_index = _describer_of_index(settings) if settings.index_path else None
        model = of_index.model if of_index else open_model(settings)
        kind = _kind(model, settings)
        with storage.failing_as(
            f"Cannot build the export in {tempfile.gettempdir()}", "Set TMPDIR to a folder with room."
        ):
            if settings.format == TFLITE:
                checks = tflite.write(Path(made), model, kind, settings)
            elif settings.format == SAVED_MODEL:
                checks = saved_model.write(made, model, kind, settings, of_index)
            elif kind == CLASSIFIER:
                checks = onnx_file.write_classifier(Path(made), model)
            else:
                checks = onnx_file.write_describer(Path(made), of_index or Describer(model))
        checks += signatures.describe_white_level(model) if settings.format != SAVED_MODEL else []
        has_labels_beside = settings.format == TFLITE and kind == CLASSIFIER
        publishing.publish(made, path, model.class_names if has_labels_beside else [], lease)
    return Exported(path, kind, checks)


@contextlib.contextmanager
def _scratch_path() -> Iterator[str]:
    """A place where TensorFlow can load the export again, whatever characters or file system its own path has."""
    with tempfile.TemporaryDirectory() as folder:
        yield os.path.join(folder, "export")


def _describer_of_index(settings: ExportSettings) -> Describer:
    manifest = read_manifest(settings.index_path)
    if manifest is None:
        raise UserError(
            f"{settings.index_path} holds no index. Name a folder that `index` made, or a run with --logdir."
        )
    return open_describer(settings.index_path, manifest, settings.plugin)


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


_FORMATS = {SAVED_MODEL: "SavedModel folder", TFLITE: "TFLite file", ONNX: "ONNX file"}


def run(settings: ExportSettings) -> None:
    exported = export(settings)
    print(f"{exported.path}: {_FORMATS[settings.format]}, {exported.kind}, " + "\n  ".join(exported.checks))
