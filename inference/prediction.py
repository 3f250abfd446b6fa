"""A model with its view for classes: photos in, probabilities or labels out."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..base.errors import UserError
from ..classes.targets import YES
from ..datasets.images.contact_sheet import write_picture
from ..datasets.photos.finding import raise_unreadable
from ..datasets.photos.photo import Photo
from .crop_view import CropView
from .encoder import BATCH
from .heat_maps import Seen, has_heat_maps, heat_encoder
from .model import TrainedModel

Prediction = dict[str, Any]


class Predictor:
    def __init__(self, model: TrainedModel, batch_size: int = BATCH, heat_maps: str = "") -> None:
        """`heat_maps` is a folder for them. With it, a model that has only attention will do."""
        if not (has_heat_maps(model) if heat_maps else model.classifies):
            raise UserError(
                f"{model.origin} has no classifier. Train one on your photos with --recipe=finetune and --init_from, "
                "or `index` them with --source, so that `search` labels each query."
            )
        self._model, self._folder = model, heat_maps
        if heat_maps:
            self.encoder = heat_encoder(model, batch_size)
        else:
            self.encoder = CropView(model).encoder(model.task.probabilities, batch_size)

    def predict(self, photos: Sequence[Photo], top_k: int = 1, min_score: float | None = None) -> Iterator[Prediction]:
        """Photos that cannot be read are passed over, and raised together after the last answer."""
        problems: dict[int, str] = {}
        for number, row in self.encoder.readable(self._model.levelled(photos), problems, "Predicting"):
            name, scores = photos[number].name, row.probabilities if self._folder else row
            answer = {"path": name or None} | (self._answer(scores, top_k, min_score) if len(scores) else {})
            yield answer | ({"heat_map": self._written(row, name)} if self._folder else {})
        raise_unreadable(photos, problems, "label")

    def _written(self, seen: Seen, name: str) -> str:
        """Photos of different folders often have one name, so a hash of the path tells their maps apart."""
        digest = hashlib.sha256(os.fsencode(name) or seen.crop.tobytes()).hexdigest()[:8]
        path = os.path.join(self._folder, f"{Path(name).stem[:50] or 'image'}-{digest}.png")
        write_picture(path, seen.picture(), "heat_maps")
        return path

    def _answer(self, scores: np.ndarray, top_k: int, min_score: float | None) -> Prediction:
        names, is_multi_label = self._model.class_names, self._model.settings.multi_label
        if min_score is None:
            min_score = YES if is_multi_label else 0.0
        order = np.argsort(-scores, kind="stable")
        top: list[Prediction] = [
            {"label": names[number], "class_index": int(number), "score": round(float(scores[number]), 6)}
            for number in order[:top_k]
        ]
        passing = order[: np.count_nonzero(scores >= min_score)]
        answer = top[0] | ({} if len(passing) else {"label": None})
        if is_multi_label:
            answer["labels"] = [names[number] for number in passing]
            answer["scores"] = [round(float(scores[number]), 6) for number in passing]
        return answer | ({"top": top} if top_k > 1 else {})
