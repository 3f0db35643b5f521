"""What the pictures have in common."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

INK, FAINT = "#22272e", "#8b949e"
DS, CS, RS = "#2b6cb0", "#dd8a1e", "#c53030"
_PALETTE = colormaps["tab20"](np.r_[0:14:2, 16, 18, 1:14:2, 17, 19])  # without the greys


def colours(clusters: np.ndarray | np.integer) -> np.ndarray:
    return _PALETTE[clusters % len(_PALETTE)]


def axes(ax: Axes | None, size: tuple[float, float] = (7, 4)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(FAINT)
    return ax


def literal(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def legend_above(ax: Axes, *handles: object) -> None:
    """Outside the axes, where it hides no data."""
    entries = list(handles) or ax.get_legend_handles_labels()[0]
    ax.legend(
        handles=entries,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        columnspacing=1.2,
        handletextpad=0.4,
    )
