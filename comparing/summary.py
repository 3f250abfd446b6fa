"""A comparison in words and tables, for the terminal and the page."""

from collections.abc import Iterator, Sequence

from ..base.console import counted
from ..settings.options import without_paths
from .comparison import Contender


def score_table(contenders: Sequence[Contender], names: Sequence[str]) -> list[list[str]]:
    rows = [["Run", contenders[0].report.main_score, "Difference", "95% interval", "Parameters", "ms a photo"]]
    for name, each in zip(names, contenders, strict=True):
        low, high = (100 * end for end in each.difference.interval)
        difference = [f"{100 * each.difference.mean:+.1f}", f"{low:+.1f} to {high:+.1f}"]
        costs = [f"{each.parameters:,}", f"{each.milliseconds:.1f}"]
        rows.append([name, f"{each.values.mean():.1%}", *(["", ""] if each is contenders[0] else difference), *costs])
    return rows


def settings_table(contenders: Sequence[Contender], names: Sequence[str], has_paths: bool = True) -> list[list[str]]:
    rows, cut = [["Setting", *names]], [without_paths(each.report.model.settings) for each in contenders]
    for name in contenders[0].settings:
        whole = [_as_typed(each.settings[name]) for each in contenders]
        shown = whole if has_paths else [_as_typed(own.get(name, text)) for own, text in zip(cut, whole, strict=True)]
        if len(set(shown)) < len(set(whole)):
            shown = [f"{text} (place {whole.index(path) + 1})" for text, path in zip(shown, whole, strict=True)]
        rows.append([f"--{name}", *shown])
    return rows


def verdicts(contenders: Sequence[Contender], names: Sequence[str]) -> Iterator[str]:
    photos = counted(len(contenders[0].photos), "photo")
    kind = "scenes and classes" if contenders[0].report.searched else "scenes"
    for name, each in zip(names[1:], contenders[1:], strict=True):
        difference, points = each.difference, f"{abs(100 * each.difference.mean):.1f} points"
        if difference.is_clear:
            yield f"{name} is {'better' if difference.mean > 0 else 'worse'} than {names[0]}, by {points} on {photos}."
        elif more := difference.more_photos:
            remedy = f"If the gap of {points} is real, about {counted(more, 'more photo')} of new {kind} would show it."
            yield f"{name} and {names[0]} cannot be told apart on {photos}. {remedy}"
        else:
            yield f"{name} and {names[0]} cannot be told apart on {photos}: they have the same score."


def _as_typed(value: object) -> str:
    return ",".join(value) if isinstance(value, tuple) else str(value)
