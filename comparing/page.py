"""The page of `compare`: the verdicts, the learning curves, and the photos on which the runs disagree."""

import collections
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..base import charts, pages
from ..base.console import counted
from ..base.files.paths import last_name
from ..datasets.images.reading import rgb_or_none
from ..trainer.logdir.history import MetricsFile, Row
from ..trainer.protocols import TOTAL_LOSS
from ..trainer.validation import PREFIX
from .comparison import Contender
from .summary import score_table, settings_table, verdicts

_MOST_PHOTOS, _MOST_POINTS = 18, 1000


def comparison_page(contenders: Sequence[Contender]) -> bytes:
    names = [f"{number}. {last_name(os.path.normpath(each.name))}" for number, each in enumerate(contenders, start=1)]
    return pages.page("Comparison of runs", _parts(contenders, names))


def _parts(contenders: Sequence[Contender], names: Sequence[str]) -> Iterator[str]:
    yield from (pages.text("p", each) for each in verdicts(contenders, [f"“{each}”" for each in names]))
    yield pages.table(*_with_headings(score_table(contenders, names)))
    data = contenders[0].report.data_name
    yield pages.text("p", f"On {data}. The intervals cover the luck of the photos, and not that of the seed.")
    logdirs = [each.report.model.logdir for each in contenders]
    logs = [[*MetricsFile(each).rows_back_from(sys.maxsize)][::-1] if each else [] for each in logdirs]
    if tags := [x for x in (PREFIX + contenders[0].report.main_score, TOTAL_LOSS) if _is_logged(x, logs)]:
        yield pages.text("h2", "Learning curves")
        yield pages.text("p", "Each run has logged these on its own data, and with its own loss.")
        yield pages.gallery(charts.chart(tag, functools.partial(_draw_curves, tag, logs, names)) for tag in tags)
    if contenders[0].settings:
        yield pages.text("h2", "Settings that differ")
        yield pages.table(*_with_headings(settings_table(contenders, names, has_paths=False)))
    for name, other in zip(names[1:], contenders[1:], strict=True):
        yield from _lead(other, contenders[0], name, names[0])
        yield from _lead(contenders[0], other, names[0], name)


def _with_headings(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    return rows[0], rows[1:]


def _is_logged(tag: str, logs: Sequence[list[Row]]) -> bool:
    return any(tag in row for rows in logs for row in rows)


def _draw_curves(tag: str, logs: Sequence[list[Row]], names: Sequence[str], axes: Any) -> None:
    for number, (name, rows) in enumerate(zip(names, logs, strict=True)):
        if points := [(row["step"], row[tag]) for row in rows if tag in row]:
            steps, values = np.transpose(points[:: -(-len(points) // _MOST_POINTS)])
            axes.plot(steps, values, f"C{number}{'o' * (len(points) < 30)}-", label=charts.label(name), markersize=4)
    axes.set(xlabel="Step")
    axes.legend(frameon=False)


def _lead(ahead: Contender, behind: Contender, name: str, other_name: str) -> Iterator[str]:
    """The photos on which one does better than the other, the widest gaps first."""
    gains = ahead.values - behind.values
    if not (count := int(np.count_nonzero(gains > 0))):
        return
    does = "ranks better than" if ahead.report.searched else "is right, and not"
    yield pages.text("h2", f"Where “{name}” {does} “{other_name}”: {counted(count, 'photo')}")
    by_class, figures = collections.defaultdict(list), []
    for number in np.argsort(-gains, kind="stable")[:count]:
        by_class[ahead.photos[number].label].append(number)
    ranked = sorted(by_class.items(), key=lambda each: -len(each[1]))
    mostly = ", ".join(f"{label or 'no class'} ({len(numbers)})" for label, numbers in ranked[:5])
    rest = f" Here are {_MOST_PHOTOS}, from each class in turn. photos.csv has them all." * (count > _MOST_PHOTOS)
    yield pages.text("p", f"Most are of {mostly}.{rest}")
    in_turns = sorted((turn, rank, n) for rank, (_, numbers) in enumerate(ranked) for turn, n in enumerate(numbers))
    for _, _, number in in_turns[:_MOST_PHOTOS]:
        photo, pairs = ahead.photos[number], ((name, ahead), (other_name, behind))
        lines = [f"Run {title.partition('.')[0]}: {each.report.answer_at(each.rows[number])}" for title, each in pairs]
        figures.append(pages.figure(pages.picture(rgb_or_none(photo.origin)), photo.label, *lines, photo.name))
    yield pages.gallery(figures)
