"""Charts for the pages, as SVG whose text the browser sets. matplotlib loads with the first one."""

import base64
import html
import io
import warnings
from collections.abc import Callable
from typing import Any

_MOST_LETTERS = 28
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "evenstep",
    "text.parse_math": False,  # A name may hold dollar signs.
    "font.size": 10,
    "axes.titlepad": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def chart(title: str, draw: Callable[[Any], object], width: float = 4.6, height: float = 3.6) -> str:
    """`draw` gets matplotlib's axes. The size is in inches."""
    import matplotlib.style
    from matplotlib.figure import Figure

    # matplotlib's font only measures the text, so the letters that it lacks do no harm.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = Figure((width, height))
        draw(figure.add_subplot(title=title))
        figure.savefig(content := io.BytesIO(), format="svg", bbox_inches="tight", metadata={"Date": None})
    encoded = base64.b64encode(content.getvalue()).decode()
    return f'<img class="chart" alt="{html.escape(title)}" src="data:image/svg+xml;base64,{encoded}">'


def label(name: str) -> str:
    """Short, and without the characters that XML forbids."""
    name = "".join(each if each.isprintable() else "?" for each in name)
    return name if len(name) <= _MOST_LETTERS else f"{name[:12]}…{name[-15:]}"
