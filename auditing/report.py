"""findings.csv and report.html."""

import collections
import functools
import hashlib
import os
from collections.abc import Iterator, Sequence

from ..base import pages
from ..base.console import counted
from ..base.errors import UserError
from ..base.files import outputs, storage
from ..base.files.tables import csv_bytes
from ..datasets.images.reading import rgb_or_none
from ..datasets.photos.photo import Photo
from .findings import DUPLICATE, KINDS, LABEL, LEAK, NEAR_DUPLICATE, Finding

TABLE, PAGE = "findings.csv", "report.html"
_COLUMNS = ("kind", "set", "id", "other_set", "other_id", "score", "label", "suggested_label")
_TITLE = "Audit of the images"
_MOST_SHOWN, _THUMBNAIL = 500, 240
_HEADINGS = {
    LEAK: ("Leaks", "The left image has a copy in another set, which flatters the scores."),
    DUPLICATE: ("Exact duplicates", "The two images have the same pixels."),
    NEAR_DUPLICATE: ("Near duplicates", "One is a resized, cropped or marked copy, or nearly the same shot."),
    LABEL: ("Doubtful labels", "The left image has a copy with another label, or looks like another class."),
}


def check_folder(folder: str) -> None:
    """Before the long work. The page holds a digest of its table, which shows whether the user has edited that."""
    table, page = os.path.join(folder, TABLE), os.path.join(folder, PAGE)
    outputs.check(page, "output")
    with storage.failing_as(f"Cannot read {folder}", "Choose another --output."):
        if storage.exists(table) and not (
            storage.exists(page) and _digest(storage.read_bytes(table)).encode() in storage.read_bytes(page)
        ):
            raise UserError(f"{table} may hold your edits, so it stays. Remove it, or choose another --output.")


def write_report(folder: str, findings: Sequence[Finding], photos: Sequence[Photo], weights: str) -> list[dict]:
    """Returns the table's rows."""
    rows = [_row(each, photos[each.image], photos[each.other]) for each in findings]
    table = csv_bytes([_COLUMNS, *rows])
    outputs.write(os.path.join(folder, TABLE), table, "output")
    page = pages.page(_TITLE, [_digest(table), *_page(findings, photos, weights)])
    outputs.write(os.path.join(folder, PAGE), page, "output")
    return [dict(zip(_COLUMNS, each, strict=True)) for each in rows]


def _digest(table: bytes) -> str:
    return f"<!-- {TABLE}: {hashlib.sha256(table).hexdigest()} -->"


def summary(findings: Sequence[Finding], photos: Sequence[Photo]) -> list[list[str]]:
    """A table with a row for each set."""
    counts = collections.Counter((photos[each.image].split, each.kind) for each in findings)
    rows = [["Set", "Images", *(_HEADINGS[kind][0] for kind in KINDS)]]
    for name, size in collections.Counter(photo.split for photo in photos).items():
        found = (counts[name, kind] for kind in KINDS)
        rows.append([name, f"{size:,}", *(f"{count:,} ({count / size:.1%})" if count else "0" for count in found)])
    return rows


def _row(finding: Finding, photo: Photo, other: Photo) -> tuple[object, ...]:
    places = photo.split, photo.name, other.split, other.name
    return finding.kind, *places, round(finding.score, 4), photo.label, finding.suggested_label


def _page(findings: Sequence[Finding], photos: Sequence[Photo], weights: str) -> Iterator[str]:
    picture = functools.cache(lambda number: pages.picture(rgb_or_none(photos[number].origin), _THUMBNAIL))

    def figure(number: int, heading: str) -> str:
        photo = photos[number]
        return pages.figure(picture(number), heading, f"{photo.split}, labelled {photo.label or 'nothing'}", photo.name)

    def pair(finding: Finding) -> str:
        other = f"Suggested: {finding.suggested_label}" if finding.kind == LABEL else "Its copy"
        return pages.side_by_side(figure(finding.image, f"Score {finding.score:.3f}"), figure(finding.other, other))

    headings, *rows = summary(findings, photos)
    yield pages.table(headings, rows)
    yield pages.text(
        "p",
        f"Compared with {weights}. Building with --exclude={TABLE} leaves out the left image of each pair. "
        "Delete the rows that you disagree with first.",
    )
    for kind in KINDS:
        if some := [each for each in findings if each.kind == kind]:
            heading, meaning = _HEADINGS[kind]
            rest = f" These are the first {_MOST_SHOWN} of {counted(len(some), 'row')} in {TABLE}."
            yield pages.text("h2", heading) + pages.text("p", meaning + rest * (len(some) > _MOST_SHOWN))
            yield pages.gallery(map(pair, some[:_MOST_SHOWN]))
