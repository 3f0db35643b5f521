"""Plots as images inside a page."""

import base64
import html
import io
import warnings
from collections.abc import Callable
from typing import Any

# The browser draws the text, with fonts for every script. Equal models give equal bytes.
_SETTINGS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bfr",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
}


def figure(draw: Callable[..., object], subject: object, height: float, caption: str) -> str:
    """An SVG inside an image element, which can neither run nor fetch anything."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas, svg = Figure((9, height), layout="constrained"), io.BytesIO()
        draw(subject, ax=canvas.add_subplot())
        canvas.savefig(svg, format="svg", dpi=160, metadata={"Date": None})
    address = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return (
        f'<figure><img alt="Plot of the {draw.__name__}" src="{address}">'
        f"<figcaption>{html.escape(caption)}</figcaption></figure>"
    )
