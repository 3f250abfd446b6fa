"""`score`: the benchmarks' own metrics from files of results, in percent. This needs no TensorFlow."""

import re
from collections.abc import Mapping
from itertools import chain

import numpy as np

from ..base.console import counted, notice, print_json
from ..base.errors import UserError
from ..scoring.result_files import (
    PRIVATE,
    PUBLIC,
    Entry,
    landmark_answer,
    landmark_key,
    read_predictions,
    read_solution,
)
from ..scoring.retrieval import DEPTH, average_precision_at_100, first_hits, summed_precision
from ..scoring.revisited import read_ground_truth
from ..settings.retrieval import ScoreSettings

Scores = dict[str, dict[str, float]]


def run(settings: ScoreSettings) -> None:
    try:
        groups = _revisited(settings) if settings.protocol == "revisited" else _landmarks(settings)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None
    print_json({name: {key: round(100 * x, 2) for key, x in scores.items()} for name, scores in groups.items()})


def _revisited(settings: ScoreSettings) -> Scores:
    truth = read_ground_truth(settings.solution)
    rankings = {name: entry.words for name, entry in read_predictions(settings.predictions, truth.queries).items()}
    images = set(truth.images)
    if not any(map(images.intersection, rankings.values())):
        raise UserError(
            f"{settings.predictions} ranks no image of {settings.solution}, such as {truth.images[0]}. Use names."
        )
    if partial := sum(not images.issubset(rankings.get(name, ())) for name in truth.queries):
        notice(
            f"for {counted(partial, 'query', 'queries')}, not all images are ranked. Published scores rank them all."
        )
    return truth.score(rankings)


def _landmarks(settings: ScoreSettings) -> Scores:
    solution = read_solution(settings.solution)
    is_retrieval = settings.protocol == "gld_retrieval"
    predictions, groups = read_predictions(settings.predictions, solution, is_retrieval), {}
    for usage in (PUBLIC, PRIVATE):
        truths = {name: entry for name, entry in solution.items() if entry.usage == usage}
        answers = {name: entry for name, entry in predictions.items() if name in truths and entry.words}
        if any(entry.words for entry in truths.values()):
            protocol = _retrieval if is_retrieval else _recognition
            groups[usage.lower()] = protocol(answers, truths, settings)
    return groups


def _retrieval(answers: Mapping[str, Entry], truths: Mapping[str, Entry], settings: ScoreSettings) -> dict[str, float]:
    if answers and all(re.fullmatch(r"\d+ -?\d*\.[\d.e+-]+", " ".join(entry.words)) for entry in answers.values()):
        raise UserError(f"{settings.predictions} holds landmarks with scores. Use --protocol=gld_recognition.")
    ranked = {each for entry in answers.values() for each in entry.words}
    if answers and all(ranked.isdisjoint(entry.words) for entry in truths.values()):
        notice(f"no ranked id is in {settings.solution}. Ids are file names without their suffix.")
    # If all of several queries rank the same photos, those are the whole index.
    rows, depth = [], min(DEPTH, len(ranked)) if len(answers) > 1 else DEPTH
    for name, relevant in ((name, set(entry.words)) for name, entry in truths.items() if entry.words):
        ranking = answers[name].words if name in answers else []
        if name in answers and answers[name].is_searched:
            if len(ranking) < depth and not relevant.issubset(ranking):
                raise UserError(
                    f"{settings.predictions}, line {answers[name].line}, ends after {counted(len(ranking), 'result')}, "
                    f"but mAP@100 needs {DEPTH}. Search again with --top_k={DEPTH + 1}."
                )
            ranking = [each for each in ranking if each != name or name in relevant]
        is_hit = first_hits(ranking, relevant)
        rows.append([average_precision_at_100(is_hit, len(relevant)), *(sum(is_hit[:k]) / k for k in (1, 5, 10))])
    return dict(zip(("map@100", "p@1", "p@5", "p@10"), np.mean(rows, axis=0).tolist(), strict=True))


def _recognition(
    answers: Mapping[str, Entry], truths: Mapping[str, Entry], settings: ScoreSettings
) -> dict[str, float]:
    """Landmarks are numbers, or any other labels without spaces."""
    named = [entry for entry in truths.values() if not all(map(str.isdecimal, entry.words))]
    landmarks = {name: set(map(landmark_key, entry.words)) for name, entry in truths.items()}
    answered = {landmark_key(entry.words[0]) for entry in answers.values() if len(entry.words) == 2}
    if named and answers and answered.isdisjoint(chain(*landmarks.values())):
        raise UserError(
            f"{settings.solution}, line {named[0].line}, holds no landmark ids, and none of its labels is an answer "
            f"in {settings.predictions}. Write a space within a label as _, or try --protocol=gld_retrieval."
        )
    if parted := next((x for x in named if len(x.words) > 1 and landmark_key("_".join(x.words)) in answered), None):
        raise UserError(f"{settings.solution}, line {parted.line}, has a space within a label. Write it as _.")
    said = {name: landmark_answer(settings.predictions, entry, not named) for name, entry in answers.items()}
    # GAP ranks all answers by their scores. One on an image without a landmark is wrong.
    is_right = [said[name][0] in landmarks[name] for name in sorted(said, key=lambda name: (-said[name][1], name))]
    count = sum(map(bool, landmarks.values()))
    return {"gap": summed_precision(is_right) / count, "top1": sum(is_right) / count}
