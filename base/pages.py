"""Self-contained HTML pages of photos. They load nothing and run nothing, and all text in them is escaped."""

import base64
import html
import io
from collections.abc import Iterable, Sequence

from PIL import Image

from .files.outputs import MARK

_SHOWN_SIDE = 160
_SIGNS = {None: "", True: "✓ ", False: "✗ "}  # Colour alone would not reach every reader.
_HEAD = f"""<!DOCTYPE html>
<!-- {MARK} -->
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
"""
_STYLE = """<style>
body { font: 13px system-ui, sans-serif; margin: 24px; color: #222; }
h2 { margin-top: 32px; }
p { max-width: 60em; font-size: 14px; }
section { display: flex; gap: 16px; padding: 16px 0; border-top: 1px solid #ccc; }
section > figure { padding-right: 16px; border-right: 3px solid #444; }
div { display: flex; flex-wrap: wrap; gap: 12px; }
article { display: flex; gap: 8px; padding: 10px; border: 1px solid #ccc; border-radius: 4px; }
figure { margin: 0; width: 160px; flex: none; overflow-wrap: anywhere; }
img, .missing { display: block; width: 160px; height: 160px; object-fit: contain; background: #f2f2f2; }
b { display: block; }
.right { color: #116329; } .wrong { color: #b3261e; }
.right > :first-child, .wrong > :first-child { outline: 3px solid; margin-bottom: 5px; }
.chart { width: auto; height: auto; max-width: 100%; background: none; align-self: start; }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: 14px; }
th, td { padding: 4px 16px 4px 0; max-width: 30em; text-align: left; border-bottom: 1px solid #ddd; }
h1, h2, h3, p, td { overflow-wrap: break-word; }
@media (max-width: 500px) {
  body { margin: 12px; }
  section, article { flex-wrap: wrap; }
  section > figure { border: 0; }
  article { padding: 4px; gap: 4px; }
}
</style>
"""


def page(title: str, parts: Iterable[str]) -> bytes:
    head = f"{_HEAD}<title>{title}</title>\n{_STYLE}<h1>{title}</h1>\n"
    return (head + "\n".join(parts) + "\n").encode(errors="backslashreplace")


def picture(photo: Image.Image | None, side: int = 2 * _SHOWN_SIDE) -> str:
    """Shrinks the photo in place."""
    if photo is None:
        return '<span class="missing">The file cannot be read.</span>'
    photo.thumbnail((side, side))
    photo.save(content := io.BytesIO(), "JPEG", quality=75, icc_profile=None, comment=b"")
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}">'


def figure(picture: str, heading: str, *lines: str, is_right: bool | None = None) -> str:
    caption = f"<figcaption>{text('b', _SIGNS[is_right] + heading)}{'<br>'.join(map(html.escape, lines))}</figcaption>"
    verdict = "" if is_right is None else f' class="{"right" if is_right else "wrong"}"'
    return f"<figure{verdict}>{picture}{caption}</figure>"


def gallery(figures: Iterable[str]) -> str:
    return f"<div>{''.join(figures)}</div>"


def section(query: str, results: Iterable[str]) -> str:
    return f"<section>{query}{gallery(results)}</section>"


def side_by_side(*figures: str) -> str:
    return f"<article>{''.join(figures)}</article>\n"


def text(tag: str, content: str) -> str:
    return f"<{tag}>{html.escape(content)}</{tag}>"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[text("th", each) for each in headings], *([text("td", each) for each in row] for row in rows)]
    return "<table>" + "".join(f"<tr>{''.join(cells)}</tr>" for cells in lines) + "</table>"
