"""What `eval` shows of a search: a row for each query, and a page of the worst ones beside what they found."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..base import pages
from ..base.console import counted
from ..datasets.images.reading import rgb_or_none
from ..scoring.retrieval import DEPTH, Searched

_HEADER = "id,label,relevant,average_precision,first_hit,nearest_id,nearest_label,vote,score,group"
_MOST_QUERIES, _RESULTS = 40, 5


def queries_table(found: Searched) -> Iterator[Sequence[Any]]:
    """The worst first. `first_hit` is the rank of the first relevant photo, if that is among the first hundred."""
    yield _HEADER.split(",")
    for number, precision in _worst_first(found):
        query, vote = found.queries.photos[number], found.votes[number]
        nearest = found.gallery.photos[found.rankings[number][0]]
        result = found.relevant[number], round(precision, 6), _first_hit(found, number), nearest.name, nearest.label
        yield query.name, query.label, *result, vote.label, round(vote.score or 0, 6), query.group


def queries_page(found: Searched, scores: Mapping[str, Any], origin: str) -> Iterator[str]:
    sizes = counted(len(found.hits), "query", "queries"), counted(len(found.gallery.photos), "photo")
    yield pages.text("p", f"{origin} searches for {sizes[0]} among {sizes[1]}. queries.csv lists every query.")
    rows = [
        (name, f"{scores[name]:.1%}", "{:.1%} to {:.1%}".format(*scores[f"{name}_interval"]))
        for name in found.by_query()
    ]
    yield pages.table(("Score", "Value", "95% interval"), rows)
    picture = functools.cache(lambda row: pages.picture(rgb_or_none(found.gallery.photos[row].origin)))

    def result(number: int, rank: int) -> str:
        row, is_hit = found.rankings[number][rank - 1], bool(found.hits[number][rank - 1])
        photo = found.gallery.photos[row]
        return pages.figure(picture(row), f"{rank}. {photo.label}", photo.name, is_right=is_hit)

    if worst := [(number, precision) for number, precision in _worst_first(found)[:_MOST_QUERIES] if precision < 1]:
        yield pages.text("h2", "The worst queries")
        yield pages.text("p", f"Each stands beside its first {_RESULTS} results, and its first right one.")
    for number, precision in worst:
        query, first = found.queries.photos[number], _first_hit(found, number)
        ranks = sorted({*range(1, min(_RESULTS, len(found.hits[number])) + 1), first or 1})
        lines = [f"Average precision {precision:.1%}", *[f"Nothing right among the first {DEPTH}"] * (not first)]
        figure = pages.figure(pages.picture(rgb_or_none(query.origin)), query.label, *lines, query.name)
        yield pages.section(figure, [result(number, rank) for rank in ranks])


def _worst_first(found: Searched) -> list[tuple[int, float]]:
    precisions = found.by_query()["map@100"].tolist()
    return sorted(enumerate(precisions), key=lambda each: (each[1], found.queries.photos[each[0]].name))


def _first_hit(found: Searched, number: int) -> int | None:
    return int(np.argmax(hits)) + 1 if (hits := found.hits[number]).any() else None
