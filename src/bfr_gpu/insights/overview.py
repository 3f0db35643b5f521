"""What the command line and the report both say about a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bfr_gpu.algorithm.choose_k import Sweep
from bfr_gpu.insights.profile import Profile, names_of, title
from bfr_gpu.insights.text import Grid, amount, counted, listed, number, percent

if TYPE_CHECKING:
    from bfr_gpu.estimator import BFR

_NEARLY_ALL = 0.9


class Gaps(NamedTuple):
    """The rows that were skipped, and the columns to blame."""

    columns: Sequence[str]
    n_rows: int
    n_skipped: int
    by_column: np.ndarray  # (d,)

    @classmethod
    def of_model(cls, model: "BFR") -> "Gaps":
        seen, skipped = model.n_samples_seen_, model.n_samples_skipped_
        return cls(names_of(model), seen + skipped, skipped, model.missing_by_column_)

    def counts(self) -> dict[str, int]:
        """The columns that have gaps, the worst first."""
        order = np.argsort(-self.by_column, kind="stable")
        return {self.columns[j]: int(self.by_column[j]) for j in order if self.by_column[j]}

    def describe(self) -> str:
        where = listed((f"'{title(name, 60)}' ({n:,})" for name, n in self.counts().items()), 8)
        rows = counted(self.n_rows, "row")
        return f"{self.n_skipped:,} of {rows} for missing or infinite cells, in {where}"


def set_sizes(model: "BFR") -> dict[str, float]:
    """From the history, which a model saved without its rows still has."""
    last = model.history_[-1]
    return {name: last[name].item() for name in model.history_.dtype.names or () if name != "rows"}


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


def sweep_grid(sweep: Sweep) -> Grid:
    rows = [
        [str(k), number(error), f"{criterion:.3f}", "best" if k == sweep.best else ""]
        for k, error, criterion in zip(sweep.k, sweep.error, sweep.criterion, strict=True)
    ]
    return Grid(["k", "estimated error", "criterion", ""], rows, ">>><")


def sweep_verdict(sweep: Sweep) -> str:
    if sweep.at_maximum:
        return f"The best k, {sweep.best}, is at or near the largest tried; more may be better."
    if not sweep.clear:
        return f"The data has no clear number of clusters; {sweep.best} is the best of those tried."
    return f"The data has {counted(sweep.best, 'clear cluster')}."


def can_sweep(model: "BFR") -> bool:
    return model._held.has_rows and model._held.sample_size > 0


def dominance_warning(model: "BFR", profile: Profile) -> str | None:
    """If one column holds nearly all the variance, and rescaling would change that."""
    variances = profile.overall_spread**2
    if model.standardize or model.assignment == "cosine" or (variances > 0).sum() < 2:
        return None
    share, name = variances.max() / variances.sum(), title(profile.columns[variances.argmax()])
    if share < _NEARLY_ALL:
        return None
    return (
        f"'{name}' holds {percent(share)} of the variance, so it can drown out the other columns. "
        "If their units differ, fit with --standardize."
    )
