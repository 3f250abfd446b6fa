"""One self-contained HTML page of queries and their results."""

import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from PIL import Image

from ..base import pages

_TITLE = "Search results"
_NO_LABEL = "none of these"

Answer = Mapping[str, Any]


def report_page(
    answers: Sequence[Answer],
    load: Callable[[str], Image.Image | None],
    truths: Mapping[Any, str | None],
    labels: Collection[str | None],
    seen: Collection[str],
) -> bytes:
    """Takes the lines that `search` prints, the labels of the queries as far as they are known, and the index's.

    The `seen` queries do not count in the sum: the model has learnt them, or they are in the index.
    """
    picture = functools.cache(lambda path: pages.picture(load(path)))

    def figure(path: str, heading: str, lines: Sequence[str], is_right: bool | None) -> str:
        name = os.sep.join(path.split(os.sep)[-2:])
        return pages.figure(picture(path), heading, *lines, name, is_right=is_right)

    def verdict(answer: Answer) -> bool | None:
        """For a class that the index lacks, the right answer is none."""
        truth = truths.get(answer["query"])
        return None if truth is None else answer["label"] == (truth if truth in labels else None)

    def result(rank: int, hit: Answer, truth: str | None) -> str:
        heading = f"{rank}. {hit['score']:.3f}" + (f", {hit['inliers']} inliers" if "inliers" in hit else "")
        lines = [each for each in (hit.get("label"), "stale" in hit and f"Stale: {hit['stale']}") if each]
        return figure(hit["path"], heading, lines, hit["label"] == truth if truth and hit.get("label") else None)

    def section(answer: Answer) -> str:
        truth = truths.get(answer["query"])
        heading = f"Answer: {answer['label'] or _NO_LABEL}" if "label" in answer else "Query"
        lines = [f"Score: {answer['score']:.3f}"] if answer.get("score") is not None else []
        query = figure(answer["query"], heading, lines + [f"Its label: {truth}"] * bool(truth), verdict(answer))
        return pages.section(query, (result(rank, hit, truth) for rank, hit in enumerate(answer["results"], start=1)))

    known = [right for each in answers if each["query"] not in seen and (right := verdict(each)) is not None]
    sums = [f"Answered rightly: {sum(known):,} of the {len(known):,} new queries whose labels are known."] * bool(known)
    sums += [f"Not counted: {len(seen):,} that the model has learnt, or that are in the index."] * bool(seen)
    return pages.page(_TITLE, [*(pages.text("p", each) for each in sums), *map(section, answers)])
