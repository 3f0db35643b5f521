"""The clusters with their ellipses, the CS groups and the retained rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke

from bfr_gpu.algorithm.sample import Sample
from bfr_gpu.insights.profile import Profile
from bfr_gpu.plot import style
from bfr_gpu.plot.plane import Plane, choose_plane

if TYPE_CHECKING:
    from bfr_gpu.estimator import BFR

_SIGMAS = 2
MOST_OUTLINED = 50
_MOST_DOTS = 6000
_MARKS = {
    "CS": {"marker": "s", "markersize": 4, "markerfacecolor": style.CS, "markeredgewidth": 0.6},
    "RS": {"marker": "x", "markersize": 4.5, "markeredgewidth": 0.8, "alpha": 0.8},
}


def clusters(
    model: "BFR", columns: Sequence[str | int] | None = None, ax: Axes | None = None
) -> Axes:
    """The clusters at two standard deviations, over some sampled rows, with CS and RS.

    `columns` picks one or two, by name or position. Without it, more than two columns are
    projected onto the two principal axes of the centres.
    """
    profile = model.profile()
    plane, ax = choose_plane(profile, model.scale_, columns), style.axes(ax, (7, 5.5))
    if len(plane.names) == 1:
        _draw_curves(ax, profile, plane)
    else:
        _draw_sample(ax, model, plane)
        _draw_ellipses(ax, profile, plane)
    places = {
        "CS": plane.place(model.compression_set_.mean),
        "RS": plane.place(model.retained_set_),
    }
    low, high = _view(profile, plane, np.concatenate(list(places.values())))
    marks = [_draw_marks(ax, name, at, low, high) for name, at in places.items() if len(at)]
    ring = Line2D(
        [], [], ls="", marker="o", color=style.DS, fillstyle="none", label="clusters (DS)"
    )
    style.legend_above(ax, ring, *marks)
    for axis, name, *limits in zip("xy", plane.names, low, high, strict=False):
        ax.set(**{f"{axis}label": style.literal(name), f"{axis}lim": limits})
    return ax


def _view(profile: Profile, plane: Plane, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Room for the clusters and for what lies near them. A wild row would leave them one dot."""
    filled = profile.sizes > 0
    centres, reach = plane.place(profile.means[filled]), 3 * plane.reach(profile.spreads[filled])
    low, high = (centres - reach).min(axis=0), (centres + reach).max(axis=0)
    slack = (high - low) / 3
    near = others[((others >= low - slack) & (others <= high + slack)).all(axis=1)]
    low, high = np.vstack([low, near]).min(axis=0), np.vstack([high, near]).max(axis=0)
    least = 1e-9 * np.abs(high)
    margin = np.where(high - low > least, 0.03 * (high - low), np.maximum(1, least))
    return low - margin, high + margin


def _draw_sample(ax: Axes, model: "BFR", plane: Plane) -> None:
    """The sample favours far rows, so it is drawn from again, by weight."""
    sample = Sample.join(model._result[0].sample or [Sample.empty(model.n_features_in_)])
    sample = sample.take((sample.groups >= 0) & (sample.weights > 0))
    waits = np.random.default_rng(0).exponential(size=sample.size) / sample.weights
    sample = sample.take(np.argsort(waits)[:_MOST_DOTS])
    x, y = plane.place(sample.rows).T
    ax.scatter(x, y, 4, style.colours(sample.groups), alpha=0.45, linewidths=0, rasterized=True)


def _draw_ellipses(ax: Axes, profile: Profile, plane: Plane) -> None:
    """Hundreds would hide each other, so all but the largest clusters are only a dot."""
    filled, centres = np.flatnonzero(profile.sizes), plane.place(profile.means)
    shown = profile.largest(min(len(filled), MOST_OUTLINED))
    radii, angles = plane.ellipses(profile.spreads[shown])
    for i, (width, height), angle in zip(shown, 2 * _SIGMAS * radii, angles, strict=True):
        edge = style.colours(i)
        look = {"edgecolor": edge, "facecolor": (*edge[:3], 0.06), "linewidth": 1.2}
        ax.add_patch(Ellipse(centres[i], width, height, angle=angle, **look))
    x, y = centres[np.setdiff1d(filled, shown)].T
    ax.scatter(x, y, 7, style.INK, linewidths=0, zorder=3)
    _number(ax, profile, centres)


def _draw_curves(ax: Axes, profile: Profile, plane: Plane) -> None:
    """With one column, each cluster is a bell whose height is its share of the rows."""
    centres, spreads = plane.place(profile.means)[:, 0], plane.reach(profile.spreads)[:, 0]
    steps, shares = np.linspace(-3, 3, 49), profile.shares
    for i in np.flatnonzero(profile.sizes):
        x, y = centres[i] + spreads[i] * steps, shares[i] * np.exp(-(steps**2) / 2)
        colour = style.colours(i)
        ax.fill_between(x, y, facecolor=(*colour[:3], 0.2), edgecolor=colour)
    ax.set(ylabel="share of rows, at the peak", ylim=np.array([-0.04, 1.08]) * shares.max())
    _number(ax, profile, np.column_stack([centres, shares]))


def _number(ax: Axes, profile: Profile, places: np.ndarray) -> None:
    """Larger clusters first, leaving out a number that would cover another."""
    room = [0.04, 0.03] * np.ptp(places, axis=0)
    numbered: list[int] = []
    for i in np.argsort(-profile.sizes)[: min(np.count_nonzero(profile.sizes), MOST_OUTLINED)]:
        if not (np.abs(places[numbered] - places[i]) <= room).all(axis=1).any():
            numbered.append(i)
            text = ax.text(places[i, 0], places[i, 1], str(i), ha="center", va="center", zorder=4)
            text.set(
                size=9, weight="bold", path_effects=[withStroke(linewidth=2.5, foreground="w")]
            )


def _draw_marks(ax: Axes, name: str, at: np.ndarray, low: np.ndarray, high: np.ndarray) -> Line2D:
    inside = at[((at >= low) & (at <= high)).all(axis=1)]
    hidden = f", {len(at) - len(inside):,} out of view" if len(inside) < len(at) else ""
    label = f"{name} {'groups' if name == 'CS' else 'rows'} ({len(at):,}{hidden})"
    y = inside[:, 1] if inside.shape[1] == 2 else np.zeros(len(inside))
    marks = Line2D(inside[:, 0], y, ls="", color=style.INK, label=label, rasterized=True)
    marks.set(**_MARKS[name])
    if len(inside) > 200:
        marks.set(markersize=2.2, markeredgewidth=0.35)
    ax.add_line(marks)
    return marks
