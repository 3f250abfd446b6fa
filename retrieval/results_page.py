"""One self-contained HTML page of queries and their results."""

import base64
import functools
import html
import io
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PIL import Image

MARKS = (b"img-src data:; style-src 'unsafe-inline'\">\n<title>Search results</title>",)  # The title alone is common.
_THUMBNAIL = 160
_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Search results</title>
<style>
body { font: 13px system-ui, sans-serif; margin: 24px; color: #222; }
section { display: flex; gap: 16px; padding: 16px 0; border-top: 1px solid #ccc; }
section > figure { padding-right: 16px; border-right: 3px solid #444; }
section > div { display: flex; flex-wrap: wrap; gap: 12px; }
figure { margin: 0; width: 160px; flex: none; overflow-wrap: anywhere; }
img, .missing { display: block; width: 160px; height: 160px; object-fit: contain; background: #f2f2f2; }
b { display: block; }
</style>
<h1>Search results</h1>
"""


def report_page(answers: Sequence[Mapping[str, Any]], load: Callable[[str], Image.Image | None]) -> bytes:
    """Takes the lines that `search` prints."""

    @functools.cache
    def thumbnail(path: str) -> str:
        photo = load(path)
        if photo is None:
            return '<span class="missing">The file cannot be read.</span>'
        photo.thumbnail((2 * _THUMBNAIL, 2 * _THUMBNAIL))
        photo.save(content := io.BytesIO(), "JPEG", quality=75, icc_profile=None)
        return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}">'

    def figure(path: str, heading: str) -> str:
        name = html.escape(os.sep.join(path.split(os.sep)[-2:]))
        caption = f"<figcaption><b>{heading}</b>{name}</figcaption>"
        return f'<figure title="{html.escape(path)}">{thumbnail(path)}{caption}</figure>'

    def section(answer: Mapping[str, Any]) -> str:
        results = "".join(
            figure(
                each["path"],
                f"{rank}. {each['score']:.3f}" + (f", {each['inliers']} inliers" if "inliers" in each else ""),
            )
            for rank, each in enumerate(answer["results"], start=1)
        )
        return f"<section>{figure(answer['query'], 'Query')}<div>{results}</div></section>\n"

    return (_HEAD + "".join(map(section, answers))).encode(errors="backslashreplace")
