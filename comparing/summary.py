"""A comparison in words and tables, for the terminal and the page."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..base.console import counted
from ..datasets.preprocessing.op_strings import for_any_size
from ..settings.options import without_paths
from .comparison import Contender

_LONGEST, _CONTEXT = 30, 8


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
        if len({_at_any_size(name, each) for each in contenders}) > 1:
            rows.append([name, *_differing_parts(shown)])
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
    return (",".join(value) if isinstance(value, tuple) else str(value)) or "unset"


def _at_any_size(name: str, contender: Contender) -> Any:
    """A preprocessing string that only follows --image_size is no news."""
    value, size = contender.settings[name], contender.report.model.settings.image_size
    return for_any_size(value, size) if name in ("pp_train", "pp_eval") and value else value


def _differing_parts(texts: list[str]) -> list[str]:
    """Long texts lose the start and the end that they share."""
    if max(map(len, texts)) <= _LONGEST:
        return texts
    start = _shared_start(texts)
    end = _shared_start([each[start:][::-1] for each in texts])
    return ["..." * bool(start) + each[start : len(each) - end] + "..." * bool(end) for each in texts]


def _shared_start(texts: list[str]) -> int:
    """Its length, less a few letters that show where the difference lies."""
    is_equal = [len(set(letters)) == 1 for letters in zip(*texts, strict=False)]
    return max(0, [*is_equal, False].index(False) - _CONTEXT)


def photos_table(contenders: Sequence[Contender]) -> Iterator[Sequence[Any]]:
    yield "id", "label", "run", "answer", contenders[0].report.main_score
    for number, photo in enumerate(contenders[0].photos):
        for run, each in enumerate(contenders, start=1):
            yield photo.name, photo.label, run, each.report.answer_at(each.rows[number]), round(each.values[number], 6)
