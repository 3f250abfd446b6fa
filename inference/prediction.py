"""A model with its view for classes: photos in, probabilities or labels out."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..base.errors import UserError
from ..classes.targets import YES
from ..datasets.photos.finding import raise_unreadable
from ..datasets.photos.photo import Photo
from .crop_view import CropView
from .encoder import BATCH
from .model import TrainedModel

Prediction = dict[str, Any]


class Predictor:
    def __init__(self, model: TrainedModel, batch_size: int = BATCH) -> None:
        if not model.classifies:
            raise UserError(
                f"{model.origin} has no classifier. Train one on your photos with --recipe=finetune and --init_from, "
                "or `index` them with --source, so that `search` labels each query."
            )
        self._model, self.encoder = model, CropView(model).encoder(model.task.probabilities, batch_size)

    def predict(self, photos: Sequence[Photo], top_k: int = 1, min_score: float | None = None) -> Iterator[Prediction]:
        """Photos that cannot be read are passed over, and raised together after the last answer."""
        problems: dict[int, str] = {}
        for number, scores in self.encoder.readable(self._model.levelled(photos), problems, "Predicting"):
            yield {"path": photos[number].name or None} | self._answer(scores, top_k, min_score)
        raise_unreadable(photos, problems, "label")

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
