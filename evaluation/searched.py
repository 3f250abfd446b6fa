"""Scores labelled photos as `index` and `search` would treat them."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.console import counted, notice, progress_bar
from ..base.errors import UserError, listing
from ..datasets.images.origins import Origin
from ..datasets.images.reading import read_image_bytes
from ..datasets.sources.source import SourceImage
from ..inference.model import TrainedModel
from ..retrieval.describing import Describer
from ..retrieval.recognition import Recognition
from ..scoring.retrieval import NO_LABEL, Described, findable, recognitions, score_by_label
from ..scoring.unknown import separation, unknown_photos
from ..settings.inference import EvalSettings
from .scored_source import ScoredSource


def search_scores(model: TrainedModel, source: ScoredSource, settings: EvalSettings) -> dict[str, Any]:
    asked, indexed = source.queries_and_index()
    if several := next((each for each in (*asked, *indexed) if each.other_classes), None):
        raise UserError(
            f"Retrieval is scored with one label an image, but {several.name} has several. Give each image one, "
            "or score a classifier of these labels with --noretrieval."
        )
    strangers = unknown_photos(settings.unknown, {each.class_name or "" for each in indexed})
    numbers = {name: number for number, name in enumerate(source.class_names)}
    describer = Describer(model)

    def described(images: Sequence[SourceImage]) -> Described:
        labels = [numbers.get(each.class_name or "", NO_LABEL) for each in images]
        return _described(describer, [each.origin for each in images], labels, settings.allow_unreadable)

    index = described(indexed)
    queries = index if asked is indexed else described(asked)
    scores = score_by_label(queries, index, settings.expand)
    if not scores["queries"]:
        raise UserError(f"No photo of {settings.source} has another of its class to find. Add photos to its classes.")
    answers = recognitions(queries, index)
    known = np.flatnonzero(findable(queries, index))
    scores["vote_top1"] = float(np.mean([answers[row].label == queries["labels"][row] for row in known]))
    if strangers:
        unknown = _described(describer, strangers, [NO_LABEL] * len(strangers), settings.allow_unreadable)
        strange = recognitions(unknown, index)
        scores |= separation(_scores([answers[row] for row in known]), _scores(strange), settings.keep_known)
        notice("this min_score is for `search`, in an index of these photos made without --scales and --max_side.")
        if asked is indexed:
            notice(
                "each photo was compared with the rest of its own folder. If they come in bursts, min_score is too "
                "high for new photos. Give the source a train folder to search in, and a test folder of new ones."
            )
    return scores


def _scores(answers: Sequence[Recognition]) -> np.ndarray:
    return np.array([each.score or 0.0 for each in answers])


def _described(
    describer: Describer, origins: Sequence[Origin], labels: Sequence[int], allows_unreadable: bool
) -> Described:
    descriptors, unreadable = {}, []
    with progress_bar("Describing", len(origins), unit=" photos") as bar:
        for number, outcome in enumerate(describer.describe_all(origins)):
            if isinstance(outcome, str):
                unreadable.append(f"{origins[number]}: {outcome}")
            else:
                descriptors[number] = outcome
            bar.update()
    if unreadable:
        problem = f"{counted(len(unreadable), 'photo')} cannot be read"
        if not (allows_unreadable and descriptors):
            raise UserError(f"{problem}. Mend or remove them, or add --allow_unreadable:{listing(unreadable, 100)}")
        notice(f"{problem}, and so cannot be scored:{listing(unreadable, 100)}")
    return {
        "descriptors": np.array(list(descriptors.values())),
        "labels": np.array([labels[number] for number in descriptors]),
        "fingerprints": np.array([_fingerprint(origins[number]) for number in descriptors]),
    }


def _fingerprint(origin: Origin) -> np.ndarray:
    content = origin.tobytes() if isinstance(origin, np.ndarray) else read_image_bytes(origin)
    return np.frombuffer(hashlib.blake2b(content, digest_size=16).digest(), np.uint8)
