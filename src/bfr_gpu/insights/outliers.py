"""The strangest rows of a stream, each with the column most to blame."""

from collections.abc import Sequence
from contextlib import closing
from numbers import Integral

import numpy as np
import pyarrow as pa

from bfr_gpu.algorithm.rules import Clusters
from bfr_gpu.backends.protocol import picks
from bfr_gpu.insights.profile import column_names
from bfr_gpu.labelling import Labeller
from bfr_gpu.reading import Batch

FINDINGS = pa.schema(
    {
        "row": pa.int64(),
        "cluster": pa.int32(),
        "outlier_score": pa.float64(),
        "column": pa.string(),
        "value": pa.float64(),
        "expected": pa.float64(),
    }
)
_CELLS_AT_ONCE = 1 << 16


def strangest(labeller: Labeller, columns: Sequence[str] | None, n: int) -> pa.Table:
    """The `n` rows of highest score, highest first and then in input order.

    The columns are `row`, those that the source keeps, and the rest of `FINDINGS`.
    """
    if not isinstance(n, Integral) or isinstance(n, bool) or n < 1:
        raise ValueError(f"n must be an integer of 1 or more, not {n!r}.")
    names = pa.array(column_names(columns, labeller.reader.source.n_features), pa.string())
    best: list[pa.Table] = []
    bar = -np.inf  # the score to beat
    with closing(labeller.reader.batches("Scoring", kept=True)) as batches:
        for batch in batches:
            best += _candidates(labeller, batch, names, n, bar)
            if sum(map(len, best)) >= 2 * n:
                best = [_highest(best, n)]
                bar = best[0]["outlier_score"][-1].as_py()
    return _highest(best, n) if best else FINDINGS.empty_table()


def _highest(tables: list[pa.Table], n: int) -> pa.Table:
    table = pa.concat_tables(tables)
    order = np.lexsort((table["row"].to_numpy(), -table["outlier_score"].to_numpy()))
    return table.take(order[:n])


def _candidates(
    labeller: Labeller, batch: Batch, names: pa.Array, n: int, bar: float
) -> list[pa.Table]:
    """The load's best rows above `bar`."""
    backend, found = labeller.backend, labeller.assign(batch, scored=True)
    scores = np.sqrt(backend.download(found.mahalanobis))
    chosen = _top(scores, n, bar)
    if not len(chosen):
        return []
    labels = picks(backend.download(found.labels)[chosen])
    # Rows leave the device a short stretch at a time, and only where one is wanted.
    cuts = np.flatnonzero(np.diff(chosen // (_CELLS_AT_ONCE // len(names) + 1))) + 1
    blames = []
    for at, own in zip(np.split(chosen, cuts), np.split(labels, cuts), strict=True):
        rows = backend.download(batch.rows[int(at[0]) : int(at[-1]) + 1])[at - at[0]]
        blames.append(_blame(rows.astype(np.float64), labeller.tables.model.clusters, own))
    blamed, value, expected = map(np.concatenate, zip(*blames, strict=True))
    fields = [batch.first_row + chosen, labels, scores[chosen], names.take(blamed), value, expected]
    table = pa.table(fields, schema=FINDINGS)
    return [table if batch.kept is None else _with_kept(table, batch.kept, chosen)]


def _top(scores: np.ndarray, n: int, bar: float) -> np.ndarray:
    """The positions of the `n` highest scores above `bar`, in rising order."""
    chosen = np.flatnonzero(scores > bar)  # a skipped row's NaN never passes
    if len(chosen) > n:
        chosen = chosen[scores[chosen] >= np.partition(scores[chosen], -n)[-n]]
        chosen = np.sort(chosen[np.argsort(-scores[chosen], kind="stable")[:n]])
    return chosen


def _blame(rows: np.ndarray, clusters: Clusters, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """The column that adds most to each row's score, its value, and the cluster's mean there."""
    apart = np.abs(rows - clusters.centres[labels]) / np.sqrt(clusters.variances[labels])
    blamed = apart.argmax(axis=1)
    return blamed, rows[np.arange(len(rows)), blamed], clusters.centres[labels, blamed]


def _with_kept(findings: pa.Table, kept: pa.Table, at: np.ndarray) -> pa.Table:
    """A kept column that has a finding's name gets the prefix `input_`, as in label files."""
    for place, (name, column) in enumerate(zip(kept.column_names, kept.columns, strict=True), 1):
        if name in FINDINGS.names:
            while name in kept.column_names:
                name = f"input_{name}"
        findings = findings.add_column(place, name, column.take(at))
    return findings
