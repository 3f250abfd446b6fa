"""Writes a SavedModel."""

import os
from typing import Any

import tensorflow as tf

from ..base.console import notice
from ..base.errors import reason
from ..base.files import outputs
from ..datasets.photos.photo import Photo
from ..datasets.records.class_names import LABELS_FILE, write_class_names
from ..inference.describer import Describer
from ..inference.model import TrainedModel
from ..settings.export import CLASSIFIER, ExportSettings
from . import signatures, verification
from .signatures import DESCRIBE


def write(path: str, model: TrainedModel, kind: str, settings: ExportSettings, of_index: Describer | None) -> list[str]:
    """Returns what the checks found."""
    made = signatures.signatures(model, kind, settings)
    describer = of_index or (_describer_if_any(model) if kind == CLASSIFIER else Describer(model))
    if describer:
        made[DESCRIBE] = signatures.describe_bytes(describer)
    tf.saved_model.save(signatures.variables_of(model), path, made)
    outputs.write(mark := os.path.join(path, outputs.MARK_IN_SAVED_MODEL), b"", "export_path")
    if kind == CLASSIFIER:
        write_class_names(os.path.join(os.path.dirname(mark), LABELS_FILE), model.class_names)
    loaded = tf.saved_model.load(path)
    checks = [verification.check_saved_model(loaded, made, model, kind)]

    def describe(photos: list[bytes]) -> Any:
        return loaded.signatures[DESCRIBE](image_bytes=tf.constant(photos))["descriptors"]

    return [*checks, verification.check_descriptors(DESCRIBE, describe, describer)] if describer else checks


def _describer_if_any(model: TrainedModel) -> Describer | None:
    """A classifier is of use without descriptors, and a plugin's may take only the size that it was trained at."""
    if model.backbone.has_one_size:
        return None
    describer = Describer(model)
    try:
        describer.embed([Photo.of(verification.sample_photos(model.settings.image_size)[-1])])
    except Exception as error:  # A plugin's layers may raise anything.
        notice(f"the export gets no {DESCRIBE}, since the model cannot describe a photo: {reason(error)}.")
        return None
    return describer
