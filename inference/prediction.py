"""Labels images with a trained model."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..base.console import progress_bar
from ..base.errors import UserError
from ..base.parallel import in_threads
from ..datasets.images.finding import find_photos, host_preprocessor, path_of, raise_unreadable
from ..datasets.images.reading import ImageInput
from ..settings.inference import PredictSettings
from ..trainer.multi_label import YES
from .model import TrainedModel, open_model

Prediction = dict[str, Any]


def predict(settings: PredictSettings) -> Iterator[Prediction]:
    paths = find_photos(settings.images)
    return Predictor(open_model(settings)).predict(paths, settings.top_k, settings.batch_size, settings.min_score)


class Predictor:
    def __init__(self, model: TrainedModel) -> None:
        if not model.classifies:
            raise UserError(
                f"{model.origin} has no classifier. Train one on your photos with --recipe=finetune and --init_from."
            )
        self._model = model
        self._on_host = host_preprocessor(model.preprocessing, model.white_level)
        self._on_device = tf.function(self._probabilities, autograph=False, reduce_retracing=True)

    def predict(
        self, images: Sequence[ImageInput], top_k: int = 1, batch_size: int = 32, min_score: float | None = None
    ) -> Iterator[Prediction]:
        """Images that cannot be read are passed over, and raised together after the last answer."""
        problems = {}
        with progress_bar("Predicting", len(images), unit=" images") as bar:
            for number, scores in enumerate(self._scores(images, batch_size)):
                if isinstance(scores, str) or not np.isfinite(scores).all():
                    problems[number] = scores if isinstance(scores, str) else "the model gives no finite scores for it"
                else:
                    yield {"path": path_of(images[number])} | self._answer(scores, top_k, min_score)
                bar.update()
        raise_unreadable(images, problems, "label")

    def _scores(self, images: Sequence[ImageInput], batch_size: int) -> Iterator[np.ndarray | str]:
        prepared = in_threads(self._on_host, images)
        while batch := list(itertools.islice(prepared, batch_size)):
            readable = [each for each in batch if not isinstance(each, str)]
            rows = iter(self._on_device(tf.stack(readable)).numpy() if readable else ())
            yield from (each if isinstance(each, str) else next(rows) for each in batch)

    def _probabilities(self, images: tf.Tensor) -> tf.Tensor:
        seeds = tf.zeros([tf.shape(images)[0], 3], tf.int32)
        return self._model.task.probabilities(self._model.preprocessing.preprocess_on_device(images, seeds))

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
