"""One self-contained HTML page of queries and their results."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..base import pages
from ..base.files.text import normalized
from ..datasets.images.reading import rgb_or_none
from ..datasets.photos.photo import Photo
from .index_store import Descriptors

Answer = Mapping[str, Any]


def report_page(answers: Sequence[Answer], queries: Sequence[Photo], stored: Descriptors, white_level: float) -> bytes:
    """Takes the lines that `search` prints. Where a query's label is known, answers are marked as right or wrong."""
    origins, given = {each.name: each.origin for each in queries}, {each.name: each.class_name for each in queries}
    labels = {entry.label for entry in stored} if stored.has_labels else set()

    @functools.cache
    def picture(path: str) -> str:
        return pages.picture(rgb_or_none(origins.get(path, path), white_level))

    def label_of(query: str) -> str | None:
        """Without a --source, it is that of the query's own entry, or its folder's name if that is a label."""
        entry = stored.get(path := os.path.abspath(query))
        folder = normalized(os.path.basename(os.path.dirname(path)))
        return given.get(query) or (entry and entry.label) or (folder if folder in labels else None)

    def figure(path: str, heading: str, lines: Sequence[str], is_right: bool | None) -> str:
        name = os.sep.join(path.split(os.sep)[-2:])
        return pages.figure(picture(path), heading, *lines, name, is_right=is_right)

    def result(rank: int, hit: Answer, truth: str | None) -> str:
        heading = f"{rank}. {hit['score']:.3f}" + (f", {hit['inliers']} inliers" if "inliers" in hit else "")
        lines = [each for each in (hit.get("label"), "stale" in hit and f"Stale: {hit['stale']}") if each]
        return figure(hit["path"], heading, lines, hit["label"] == truth if truth and hit.get("label") else None)

    def section(answer: Answer) -> str:
        truth = label_of(answer["query"]) if labels else None
        heading = f"Answer: {answer['label'] or 'none of these'}" if "label" in answer else "Query"
        lines = [f"Score: {answer['score']:.3f}"] if answer.get("score") is not None else []
        # For a class that the index lacks, the right answer is none.
        is_right = answer.get("label") == (truth if truth in labels else None) if truth else None
        query = figure(answer["query"], heading, lines + [f"Its label: {truth}"] * bool(truth), is_right)
        return pages.section(query, (result(rank, hit, truth) for rank, hit in enumerate(answer["results"], start=1)))

    return pages.page("Search results", map(section, answers))
