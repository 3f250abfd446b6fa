"""`search`: one JSON line per query, with the photos of the index that are most like it."""

import dataclasses
import io
import os
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from ..base.console import counted, notice, print_json, say
from ..base.errors import UserError, listing
from ..base.files import outputs
from ..base.files.text import trimmed, unquoted
from ..datasets.photos.finding import find_photos, raise_unreadable
from ..datasets.photos.photo import Photo
from ..datasets.photos.splits import ASKING
from ..retrieval.indexing import HOW_TO_UPDATE
from ..retrieval.photos import source_photos
from ..retrieval.results_page import report_page
from ..retrieval.searcher import Answer, Searcher
from ..scoring.result_files import image_id, recognition_table, require_own_ids
from ..scoring.revisited import read_ground_truth
from ..settings.retrieval import SearchSettings


def search(settings: SearchSettings) -> Iterator[Answer]:
    """The files are written after the last answer, even if some queries cannot be read."""
    queries = _queries(settings)
    searcher, problems = _open(settings, queries), dict[int, str]()
    answers, failures, has_warned = [], 0, False
    given = _as_they_come(searcher, settings) if settings.reads_input else None
    for answer in given or searcher.search(queries, settings, problems):
        yield answer
        failures += "error" in answer
        has_warned = has_warned or _warn_of_stale(answer)
        if (settings.report or settings.output) and "error" not in answer:
            answers.append(answer)
    if settings.report and answers:
        with searcher.current() as stored:
            page = report_page(answers, queries, stored, searcher.describer.model.white_level)
        outputs.write(settings.report, page, "report")
        say(f"Report: {settings.report}")
    if settings.output and answers:
        outputs.write(settings.output, recognition_table(answers), "output")
        say(f"Labels: {settings.output}")
    raise_unreadable(queries, problems, "answer")
    if failures:
        raise UserError(f"{counted(failures, 'path')} got an `error` in place of an answer.")


def _queries(settings: SearchSettings) -> list[Photo]:
    if settings.source:
        return source_photos(settings, ASKING)[0]
    photos = [] if settings.reads_input else find_photos(settings.images)
    if not settings.crops:
        return photos
    by_name, truth = {image_id(photo.name): photo for photo in photos}, read_ground_truth(settings.crops)
    if missing := [name for name in truth.queries if name not in by_name]:
        raise UserError(
            f"--images lacks these queries of {settings.crops}. Name the data set's folder:{listing(missing, 5)}"
        )
    return [dataclasses.replace(by_name[name], box=query.box) for name, query in truth.queries.items()]


def _open(settings: SearchSettings, queries: Sequence[Photo]) -> Searcher:
    """Refuses first whatever would fail after the last answer."""
    if settings.report:
        outputs.check(settings.report, "report")
    if settings.output:
        outputs.check(settings.output, "output")
        require_own_ids(query.name for query in queries)
    searcher = Searcher(settings.index_path, settings.plugin, settings.num_devices)
    with searcher.current() as stored:
        if not len(stored):
            raise UserError(f"The index in {settings.index_path} has no photos. Add some with `index --images`.")
    if settings.output or settings.min_score is not None:
        searcher.require_labels("output" if settings.output else "min_score")
    return searcher


def _as_they_come(searcher: Searcher, settings: SearchSettings) -> Iterator[Answer]:
    # So that the first query is as fast as the others.
    searcher.describer.embed([Photo.of(np.zeros((8, 8, 3), np.uint8))])
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")  # A file's name need not be valid text.
    say("Ready for one path a line.")
    for path in filter(None, map(_as_meant, sys.stdin)):
        problems: dict[int, str] = {}
        yield from searcher.search([Photo.of(path)], settings, problems)
        yield from ({"query": path, "error": problem} for problem in problems.values())


def _as_meant(line: str) -> str:
    """A path that was pasted or dragged into a terminal may have spaces or quotes around it."""
    if os.path.lexists(path := line.rstrip("\r\n")):
        return path
    return os.path.expanduser(unquoted(trimmed(path)))


def _warn_of_stale(answer: Answer) -> bool:
    stale = next((each for each in answer.get("results", ()) if "stale" in each), None)
    if stale:
        notice(f"{stale['path']} is {stale['stale']}, and such results are marked `stale`. {HOW_TO_UPDATE}")
    return bool(stale)


def run(settings: SearchSettings) -> None:
    for answer in search(settings):
        print_json(answer)
