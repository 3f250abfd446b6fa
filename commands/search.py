"""`search`: one JSON line per query, with the photos of the index that are most like it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from base import storage
from base.console import counted, notice, progress_bar, say
from base.faults import Fault, listing
from base.json_data import to_json
from base.parallel import in_threads
from commands.describing import Describer, one_photo_at_a_time
from commands.index import open_describer
from datasets.image_files import UnreadableImage, read_picture
from datasets.photos import find_photos
from retrieval import index_store
from retrieval.matching import LocalFeatures, match
from retrieval.report import MARKS, report_page
from retrieval.result_files import image_id
from retrieval.revisited import read_ground_truth
from settings.retrieval import SearchSettings

_CACHED_PHOTOS = 1500  # Their local features take up to 4 MB each.
Result = dict[str, Any]


class _Query(NamedTuple):
    path: str
    box: tuple[int, ...] | None

    def load(self) -> tuple[Image.Image, int]:
        photo = read_picture(self.path).rgb
        return (photo.crop(self.box) if self.box else photo), max(photo.size)  # type: ignore[arg-type]


@one_photo_at_a_time()
def run(settings: SearchSettings) -> None:
    if settings.report:
        storage.check_output(settings.report, "report", MARKS)
    queries, recipe = _queries(settings), index_store.read_recipe(settings.index_path)
    if recipe is None or not len(stored := index_store.Descriptors(settings.index_path)):
        raise Fault(f"{settings.index_path} holds no index. Make one with `index --images=FOLDER --index_path=...`.")
    describer = open_describer(settings.index_path, recipe, settings.plugin)
    described, unreadable = _describe(queries, describer)
    found = stored.search(np.array([*described.values()]), max(settings.top_k, settings.rerank)) if described else []
    verify, answers = _verifier(describer), []
    with progress_bar("Re-ranking", len(found), hidden=not settings.rerank, unit=" queries") as bar:
        for query, neighbours in zip(described, found, strict=True):
            results = [{"path": path, "score": round(score, 6)} for path, score in neighbours]
            if settings.rerank:
                results[: settings.rerank] = verify(query, results[: settings.rerank])
            answers.append({"query": query.path, "results": results[: settings.top_k]})
            bar.write(to_json(answers[-1]))
            bar.update()
    if settings.report and answers:
        storage.write_output(settings.report, report_page(answers, _load_or_none), "report", MARKS)
        say(f"Report: {settings.report}")
    if unreadable:
        raise Fault(f"{counted(len(unreadable), 'query', 'queries')} cannot be read:{listing(unreadable, 100)}")


def _queries(settings: SearchSettings) -> list[_Query]:
    paths = find_photos(settings.images)
    if not settings.crops:
        return [_Query(path, None) for path in paths]
    by_name, truth = {image_id(path): path for path in paths}, read_ground_truth(settings.crops)
    if missing := [name for name in truth.queries if name not in by_name]:
        raise Fault(
            f"--images lacks these queries of {settings.crops}. Name the data set's folder:{listing(missing, 5)}"
        )
    return [_Query(by_name[name], query.box) for name, query in truth.queries.items()]


def _describe(queries: list[_Query], describer: Describer) -> tuple[dict[_Query, np.ndarray], list[str]]:
    def describe(query: _Query) -> np.ndarray | str:
        try:
            return describer.global_descriptor(*query.load())
        except UnreadableImage as error:
            return f"{query.path}: {error}"

    outcomes = {}
    with progress_bar("Describing", len(queries), unit=" queries") as bar:
        for query, outcome in zip(queries, in_threads(describe, queries), strict=True):
            outcomes[query] = outcome
            bar.update()
    described = {query: each for query, each in outcomes.items() if not isinstance(each, str)}
    return described, [each for each in outcomes.values() if isinstance(each, str)]


def _verifier(describer: Describer) -> Callable[[_Query, list[Result]], list[Result]]:
    """Local features come from the photos themselves, which keeps an index small."""

    @functools.lru_cache(_CACHED_PHOTOS)
    def features(photo: _Query) -> LocalFeatures | None:
        try:
            return describer.local_features(*photo.load())
        except UnreadableImage as error:
            notice(f"{photo.path} cannot be verified, so it gets no inliers: {error}.")
            return None

    def verify(query: _Query, results: list[Result]) -> list[Result]:
        own = features(query)

        def with_inliers(result: Result) -> Result:
            other = features(_Query(result["path"], None))
            return result | {"inliers": len(match(own, other).inliers) if own and other else 0}

        return sorted(in_threads(with_inliers, results), key=lambda result: -result["inliers"])

    return verify


def _load_or_none(path: str) -> Image.Image | None:
    try:
        return read_picture(path).rgb
    except UnreadableImage:
        return None
