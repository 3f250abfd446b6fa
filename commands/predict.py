"""`predict`: one JSON line per image, with its likeliest class."""

from typing import Any

import numpy as np

from base.console import counted, progress_bar
from base.faults import Fault, listing
from base.json_data import to_json
from commands.trained_model import open_model
from datasets.photos import find_photos
from settings.predict import PredictSettings


def run(settings: PredictSettings) -> None:
    paths = find_photos(settings.images)
    model = open_model(settings)
    if not model.class_names or not hasattr(model.task, "probabilities"):
        raise Fault(
            f"{settings.init_from or settings.logdir} has no classifier. "
            "Train one on your photos with --recipe=finetune and --init_from."
        )
    unreadable = []
    with progress_bar("Predicting", len(paths), unit=" images") as bar:
        for photo, scores in model.run_on_photos(model.task.probabilities, paths, settings.batch_size):
            if scores is None or not np.isfinite(scores).all():
                unreadable.append(f"{photo.path}: {photo.problem or 'the model gives no finite scores for it'}")
            else:
                bar.write(to_json({"path": photo.path} | _answer(scores, model.class_names, settings.top_k)))
            bar.update()
    if unreadable:
        raise Fault(f"{counted(len(unreadable), 'file')} got no label. Mend or remove:{listing(unreadable, 100)}")


def _answer(scores: np.ndarray, names: list[str], top_k: int) -> dict[str, Any]:
    top = [
        {"label": names[number], "class_index": int(number), "score": round(float(scores[number]), 6)}
        for number in np.argsort(-scores, kind="stable")[:top_k]
    ]
    return top[0] | ({"top": top} if top_k > 1 else {})
