"""Refusals and warnings that depend on the data or on a fitted stream."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bfr_gpu.algorithm.finish import Model
from bfr_gpu.fitted import Fitted
from bfr_gpu.sources import is_read_once


def refuse_read_once(X: Any, action: str) -> None:
    if is_read_once(X):
        raise ValueError(
            f"{action} reads the rows twice, but this input can be read only once. Call fit, and "
            "then predict on a second iterator; or save the rows to a file first."
        )


def check_enough_rows(held: Fitted, k: int) -> None:
    state = held.state
    usable = state.rows_absorbed + state.pending_size
    if usable >= k:
        return
    message = f"n_samples={usable} should be >= n_clusters={k}."
    if state.rows_skipped:
        names = held.columns or [f"column {i}" for i in range(state.n_features)]
        worst = [names[i] for i in np.argsort(-state.missing)[:5] if state.missing[i]]
        message += (
            f" {state.rows_skipped:,} rows were skipped for missing values in {', '.join(worst)}."
        )
    if (weightless := state.rows_read - state.rows_skipped - usable) > 0:
        message += f" {weightless:,} rows have a sample weight of zero."
    raise ValueError(f"{message} Give more usable rows, or ask for fewer clusters.")


def check_mergeable(first: Fitted, second: Fitted) -> None:
    def facts(held: Fitted) -> dict[str, Any]:
        shape = {"number of columns": held.state.n_features, "columns": held.columns}
        return held.fixed | shape | {"sample_size": "on" if held.sample_size else 0}

    for (name, mine), theirs in zip(facts(first).items(), facts(second).values(), strict=True):
        if mine != theirs:
            raise ValueError(
                f"The models cannot be merged, as they differ in {name}: {mine!r} and {theirs!r}. "
                "Fit both with the same columns and parameters."
            )


def doubts(model: Model) -> Iterator[str]:
    found, k = int(np.count_nonzero(model.clusters.weights)), len(model.counts)
    if found < k:
        yield (
            f"Only {found} distinct clusters were found for n_clusters={k}; the others are empty. "
            "The data probably has too few distinct rows, so ask for fewer clusters."
        )
    if model.sweep is not None and model.sweep.at_maximum:
        yield f"The best k found, {k}, is at the maximum tried. Raise max_clusters to look further."
    elif model.sweep is not None and not model.sweep.clear:
        yield f"The data has no clear number of clusters; k={k} was only the best of those tried."
