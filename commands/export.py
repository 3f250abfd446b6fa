"""`export`: a SavedModel or a TFLite file that needs nothing of evenstep."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import tensorflow as tf

from base import storage
from base.faults import Fault, FlagFault, reason
from base.locking import locked
from base.runtime import hidden_stderr
from base.signals import deferring_stop
from base.weight_names import named_weights
from commands import export_checks, signatures
from commands.trained_model import TrainedModel, open_model
from datasets.class_names import LABELS_FILE, write_class_names
from settings.retrieval import BOTH, CLASSIFIER, GLOBAL, LOCAL, ExportSettings

_OUR_FILE = re.compile(
    r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d{5}-of-\d{5})|assets\.extra/labels\.txt|\.DS_Store"
)
_GLOBAL_OPTIONS = ("input_scales_list", "multi_scale_pool_type", "normalize_global_descriptor")


def run(settings: ExportSettings) -> None:
    path = settings.export_path.rstrip("/")
    path = os.path.realpath(path) if storage.is_local(path) else path  # Through a link, to what it stands for.
    folder, name = os.path.split(path)
    with (
        storage.failing_as(f"Cannot write --export_path={path}", "Choose a place that you may write to and has room."),
        storage.folder_unless_unused(folder),
        locked(folder, prefix=f".{name}"),
    ):
        _restore_after_kill(path)
        _refuse_replacing(path, settings)
        model = open_model(settings)
        kind = _kind(model, settings)
        with _scratch_path() as made:
            difference = _tflite(made, model, kind) if settings.is_tflite else _saved_model(made, model, kind, settings)
            _publish(made, path, model.class_names if settings.is_tflite and kind == CLASSIFIER else [])
    print(f"{path}: {kind}, loaded again and equal to the model within {difference:.0e}")


@contextlib.contextmanager
def _scratch_path() -> Iterator[str]:
    """A place where TensorFlow can load the export again, whatever characters or file system its own path has."""
    with tempfile.TemporaryDirectory() as folder:
        yield os.path.join(folder, "export")


def _in_scratch() -> contextlib.AbstractContextManager[None]:
    return storage.failing_as(
        f"Cannot build the export in {tempfile.gettempdir()}", "Set TMPDIR to a folder with room."
    )


def _refuse_replacing(path: str, settings: ExportSettings) -> None:
    labels = f"{path}.{LABELS_FILE}"
    if (
        settings.is_tflite
        and storage.exists(labels)
        and not (storage.exists(path) and _is_our_tflite(path, CLASSIFIER))
    ):
        raise Fault(f"{labels} exists and belongs to no export of evenstep, so it stays. Choose another --export_path.")
    if not storage.exists(path) or (storage.is_folder(path) and not storage.list_names(path)):
        return
    if not (_is_our_saved_model(path) if storage.is_folder(path) else _is_our_tflite(path, CLASSIFIER, GLOBAL)):
        raise Fault(f"{path} exists and is not just an export of evenstep, so it stays. Choose another --export_path.")
    if not settings.overwrite:
        raise Fault(f"{path} exists. Add --overwrite to replace it, or choose another --export_path.")


def _is_our_tflite(path: str, *kinds: str) -> bool:
    """Ours are known by the name of their output."""
    if storage.is_folder(path) or storage.read_bytes(path, 8)[4:] != b"TFL3":
        return False
    content = storage.read_bytes(path)
    return any(signatures.TFLITE_OUTPUTS[kind].encode() + b"\0" in content for kind in kinds)


def _is_our_saved_model(path: str) -> bool:
    files = list(_files_in(path))
    if "saved_model.pb" not in files or not all(map(_OUR_FILE.fullmatch, files)):
        return False
    graph = storage.read_bytes(os.path.join(path, "saved_model.pb"))
    return signatures.BYTES.encode() in graph and b"__inference_by_name_" in graph  # As `signatures` traces them.


def _files_in(folder: str) -> Iterator[str]:
    for name in storage.list_names(folder):
        path = os.path.join(folder, name)
        yield from (f"{name}/{inner}" for inner in _files_in(path)) if storage.is_folder(path) else [name]


def _kind(model: TrainedModel, settings: ExportSettings) -> str:
    classifies = model.class_names and hasattr(model.task, "probabilities")
    for_delf = GLOBAL if settings.is_tflite else BOTH
    kind = settings.export_kind or (for_delf if model.settings.task == "delf" else CLASSIFIER if classifies else GLOBAL)
    if kind == CLASSIFIER and not classifies:
        raise FlagFault("This model has no classifier. Use --export_kind=global.")
    applies = dict.fromkeys(_GLOBAL_OPTIONS, kind == GLOBAL and not settings.is_tflite) | {"iou": kind in (LOCAL, BOTH)}
    for name, is_used in applies.items():
        if not is_used and getattr(settings, name) != getattr(ExportSettings, name):
            raise FlagFault(f"--{name} is for a SavedModel with --export_kind={LOCAL if name == 'iou' else GLOBAL}.")
    return kind


def _holder(model: TrainedModel) -> tf.Module:
    """The variables alone: Keras's own objects would need Keras, and our classes, to load."""
    holder = tf.Module()
    holder.weights = list(named_weights(model.task).values())
    return holder


def _saved_model(path: str, model: TrainedModel, kind: str, settings: ExportSettings) -> float:
    made = signatures.signatures(model, kind, settings)
    with _in_scratch():
        tf.saved_model.save(_holder(model), path, made)
        if kind == CLASSIFIER:
            os.makedirs(extras := os.path.join(path, "assets.extra"))
            write_class_names(os.path.join(extras, LABELS_FILE), model.class_names)
    return export_checks.check_saved_model(path, made, model, kind)


def _tflite(path: str, model: TrainedModel, kind: str) -> float:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([signatures.for_tflite(model, kind)], _holder(model))
    with hidden_stderr(), _in_scratch():
        try:
            content = converter.convert()
        except (*storage.FILE_ERRORS, MemoryError):
            raise
        except Exception as error:  # The converter's own kind of error is not public.
            _probe_room(path, model)  # It works in the temporary folder, and hides what failed there.
            raise Fault(f"TFLite cannot express this model: {reason(error)}. Export it as a SavedModel.") from None
        Path(path).write_bytes(content)
        return export_checks.check_tflite(path, model, kind)


def _probe_room(path: str, model: TrainedModel) -> None:
    Path(path).write_bytes(bytes(2**20 + 4 * sum(each.shape.num_elements() for each in _holder(model).weights)))


def _publish(made: str, path: str, class_names: Sequence[str]) -> None:
    """An old export goes only when the new one lies complete beside it, and its class names go before it."""
    staged, old, labels = _beside(path, "new"), _beside(path, "old"), f"{path}.{LABELS_FILE}"
    try:
        for suffix in [""] if os.path.isfile(made) else [f"/{name}" for name in _files_in(made)]:
            storage.make_folder(os.path.dirname(staged + suffix))
            storage.copy(made + suffix, staged + suffix)
            storage.flush_to_disk(staged + suffix)
        with deferring_stop():
            if storage.exists(path) and _is_our_tflite(path, CLASSIFIER):
                storage.remove(labels)
            if storage.exists(path):
                storage.rename(path, old)
            storage.rename(staged, path)
            if class_names:
                write_class_names(labels, class_names)
    finally:
        _restore_after_kill(path)


def _restore_after_kill(path: str) -> None:
    """Between its two renames, `_publish` has only put the old export aside."""
    if storage.exists(old := _beside(path, "old")) and not storage.exists(path):
        storage.rename(old, path)
    storage.discard(old)
    storage.discard(_beside(path, "new"))


def _beside(path: str, role: str) -> str:
    return os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.evenstep-{role}")
