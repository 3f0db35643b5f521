"""What commands print about a model and about the rows that they read."""

from typing import Any

from bfr_gpu import BFR
from bfr_gpu.cli.terminal import note, show, show_json
from bfr_gpu.insights.overview import Gaps, dominance_warning, set_sizes, sets_grid
from bfr_gpu.insights.profile import names_of
from bfr_gpu.insights.text import number


def model_facts(model: BFR) -> dict[str, Any]:
    """What every command's JSON holds."""
    return {
        "n_clusters": model.n_clusters_,
        "columns": names_of(model),
        "cluster_centers": model.cluster_centers_,
        "counts": model.counts_,
    }


def fit_facts(model: BFR) -> dict[str, Any]:
    sweep = model.sweep_
    return {
        **model_facts(model),
        "variances": model.variances_,
        "inertia": model.inertia_,
        "assignment": model.assignment,
        "standardize": model.standardize,
        "scale": model.scale_,
        "sets": set_sizes(model),
        "sweep": None if sweep is None else sweep._asdict(),
        **row_facts(Gaps.of_model(model)),
    }


def row_facts(gaps: Gaps) -> dict[str, Any]:
    return {
        "n_samples_seen": gaps.n_rows - gaps.n_skipped,
        "n_samples_skipped": gaps.n_skipped,
        "missing_by_column": gaps.counts(),
    }


def error_line(model: BFR) -> str:
    units = "standardized units" if model.standardize else "the data's units"
    return f"Sum of squared distances: {number(model.inertia_)}, in {units}."


def show_fit(model: BFR, as_json: bool, *, exact: bool = False, **more: Any) -> None:
    profile = model.profile()
    if warning := dominance_warning(model, profile):
        note(warning)
    if as_json:
        show_json(fit_facts(model) | {"exact": exact} | more)
    else:
        caveat = "" if exact else " It and the clusters' sizes are estimates."
        show(str(profile), sets_grid(model).text(), error_line(model) + caveat)


def note_gaps(gaps: Gaps, labelled: bool = False) -> None:
    if gaps.n_skipped:
        note(f"Skipped {gaps.describe()}.{' They are labelled -1.' if labelled else ''}")
