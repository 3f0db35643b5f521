"""What the command line and the report both say about a model."""

from typing import TYPE_CHECKING

from bfr_gpu.insights.text import Grid, amount, counted, number, percent

if TYPE_CHECKING:
    from bfr_gpu.algorithm.choose_k import Sweep
    from bfr_gpu.estimator import BFR
    from bfr_gpu.insights.profile import Profile

_NEARLY_ALL = 0.9


def set_sizes(model: "BFR") -> dict[str, float]:
    """From the history, which a model saved without its rows still has."""
    last = model.history_[-1]
    return {name: last[name].item() for name in last.dtype.names if name != "rows"}


def sets_grid(model: "BFR") -> Grid:
    sizes = set_sizes(model)
    weights = [sizes["discard_weight"], sizes["compression_weight"], sizes["retained_rows"]]
    names = ["discard set (DS)", "compression set (CS)", "retained set (RS)"]
    forms = [
        counted(model.n_clusters_, "cluster"),
        counted(sizes["compression_groups"], "group"),
        "single rows",
    ]
    rows = [
        [name, amount(weight), percent(weight / sum(weights)), form]
        for name, weight, form in zip(names, weights, forms, strict=True)
    ]
    return Grid(["set", "rows", "share", "held as"], rows, "<>><")


def sweep_grid(sweep: "Sweep") -> Grid:
    rows = [
        [str(k), number(error), f"{criterion:.3f}", "best" if k == sweep.best else ""]
        for k, error, criterion in zip(sweep.k, sweep.error, sweep.criterion, strict=True)
    ]
    return Grid(["k", "estimated error", "criterion", ""], rows, ">>><")


def sweep_verdict(sweep: "Sweep") -> str:
    if sweep.at_maximum:
        return f"The best k, {sweep.best}, is at or near the largest tried; more may be better."
    if not sweep.clear:
        return f"The data has no clear number of clusters; {sweep.best} is the best of those tried."
    return f"The data has {counted(sweep.best, 'clear cluster')}."


def dominant_column(model: "BFR", profile: "Profile") -> tuple[str, float] | None:
    """The column that holds nearly all the variance, and its share, if rescaling would help."""
    variances = profile.overall_spread**2
    if model.standardize or model.assignment == "cosine" or (variances > 0).sum() < 2:
        return None
    share = float(variances.max() / variances.sum())
    return (profile.columns[variances.argmax()], share) if share >= _NEARLY_ALL else None
