"""The sets along the stream, the sweep over k, and the profiles."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from bfr_gpu.algorithm.choose_k import Sweep
from bfr_gpu.insights.profile import Profile, title
from bfr_gpu.insights.text import percent
from bfr_gpu.plot import style

if TYPE_CHECKING:
    from bfr_gpu.estimator import BFR

_FULL_CONTRAST = 3


def history(model: "BFR", ax: Axes | None = None) -> Axes:
    """How many rows DS, CS and RS held as the stream went."""
    record, ax = model.history_, style.axes(ax)
    for field, label, colour in (
        ("discard_weight", "discard set (DS)", style.DS),
        ("compression_weight", "compression set (CS)", style.CS),
        ("retained_rows", "retained set (RS)", style.RS),
    ):
        marker = "o" if len(record) < 30 else ""
        ax.plot(record["rows"], record[field], color=colour, label=label, marker=marker, ms=4)
    ax.set_yscale("symlog", linthresh=1, linscale=0.4)
    ax.set(xlabel="rows read", ylabel="rows held", xlim=(0, 1.03 * record["rows"].max()))
    ax.set_ylim(-0.2, 2 * max(record["rows"].max(), record["discard_weight"].max()))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(EngFormatter(sep=""))
    ax.grid(axis="y", alpha=0.25)
    style.legend_above(ax)
    return ax


def sweep(model: "BFR | Sweep", ax: Axes | None = None) -> Axes:
    """The criterion and the estimated error for each k, of a model or of its `sweep()`."""
    table = model if isinstance(model, Sweep) else model.sweep_ or model.sweep()
    ax = style.axes(ax)
    lines = ax.plot(table.k, table.criterion, ".-", color=style.DS, label="criterion (left)")
    errors = ax.twinx()
    lines += errors.plot(table.k, table.error, color=style.FAINT, label="estimated error (right)")
    errors.set(yscale="log" if table.error.min() > 0 else "linear", ylabel="sum of squares")
    errors.spines[["top", "left", "bottom"]].set_visible(False)
    errors.spines["right"].set_color(style.FAINT)
    verdict = f"best k = {table.best}" + ("" if table.clear else " (not clear)")
    best = ax.axvline(table.best, color=style.RS, linestyle=":", label=verdict)
    ax.set(xlabel="number of clusters, k", ylabel="criterion (lower is better)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    style.legend_above(ax, *lines, best)
    return ax


def profiles(
    model: "BFR | Profile", ax: Axes | None = None, *, max_clusters: int = 30, max_columns: int = 30
) -> Axes:
    """A heat map of contrasts, for the largest clusters and the most telling columns."""
    profile = model if isinstance(model, Profile) else model.profile()
    shown, columns = profile.largest(max_clusters), profile.telling(max_columns)
    ax = style.axes(ax, (7, 2.2 + 0.2 * len(shown)))
    contrasts = profile.contrasts[np.ix_(shown, columns)]
    most = float(np.clip(np.abs(contrasts).max(), 1, _FULL_CONTRAST))
    edges = [np.arange(len(each) + 1) - 0.5 for each in (columns, shown)]
    cells = ax.pcolormesh(
        *edges, contrasts, cmap="RdBu_r", vmin=-most, vmax=most, edgecolors="w", linewidth=0.5
    )
    names = [style.literal(title(profile.columns[j], 24)) for j in columns]
    ax.set_xticks(range(len(columns)), names, rotation=45, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(shown)), [f"{i} ({percent(profile.shares[i])})" for i in shown])
    ax.set(ylabel="cluster (share of rows)", ylim=(len(shown) - 0.5, -0.5))
    ax.tick_params(length=0, labelsize="small")
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(cells, ax=ax, label="contrast", extend="both", aspect=30)
    k, d = profile.means.shape
    cuts = [f"the {len(shown)} largest of {k:,} clusters"] * (len(shown) < k)
    cuts += [f"the {len(columns)} most telling of {d:,} columns"] * (len(columns) < d)
    ax.set_title(", ".join(cuts).capitalize(), loc="left", size="small")
    return ax
