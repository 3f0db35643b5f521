"""Models grow by more rows, and by other models."""

from functools import reduce
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from bfr_gpu import BFR
from tests.long_jobs.support import (
    assert_same_model,
    blobs,
    error,
    recovered,
    small_bfr,
    weight_held,
)

X, TRUTH = blobs(8000)


@pytest.mark.parametrize("sample_size", [512, 0])
def test_clusters_keep_their_numbers_after_an_update(tmp_path, sample_size):
    first, more = small_bfr(sample_size=sample_size).fit(X), blobs(20_000, seed=1)[0]
    first.save(tmp_path / "model")
    updated = BFR.load(tmp_path / "model").partial_fit(more[np.argsort(more[:, 0])] + 0.5)
    np.testing.assert_array_equal(updated.predict(X), first.predict(X))
    assert weight_held(updated) == pytest.approx(28_000)


def test_clusters_that_persist_keep_their_numbers_when_a_new_one_appears(tmp_path):
    first = small_bfr().fit(X[TRUTH < 3])
    first.save(tmp_path / "model")
    updated = BFR.load(tmp_path / "model").partial_fit(X[TRUTH == 3])
    assert recovered(updated, X, TRUTH)
    for blob in range(3):
        assert updated.predict(X[blob == TRUTH])[0] in first.predict(X[blob == TRUTH])


@pytest.mark.parametrize("sample_size", [512, 0])
def test_four_blobs_and_an_empty_shard_merge_in_any_order(sample_size):
    shards = [X[blob == TRUTH] for blob in range(5)]
    models = [small_bfr(sample_size=sample_size).partial_fit(shard) for shard in shards]
    for order in list(permutations(models))[::17]:
        merged = reduce(BFR.merge, order)
        assert recovered(merged, X, TRUTH)
        assert weight_held(merged) == pytest.approx(len(X))


def test_shards_that_share_no_cluster_merge_to_within_one_percent(tmp_path):
    rows, truth = blobs(60_000, k=8, gap=6)
    given = {"n_clusters": 8, "sample_size": "auto", "batch_size": None}
    for half in (0, 1):
        small_bfr(**given).fit(rows[truth % 2 == half]).save(tmp_path / str(half))
    first, second = BFR.load(tmp_path / "0"), BFR.load(tmp_path / "1")
    assert error(first.merge(second), rows) <= 1.01 * error(small_bfr(**given).fit(rows), rows)
    assert_same_model(first, BFR.load(tmp_path / "0"))


@pytest.mark.parametrize(
    ("given", "rows", "named"),
    [
        ({"n_clusters": 3}, X, "n_clusters"),
        ({"assignment": "cosine"}, X, "assignment"),
        ({"standardize": True}, X, "standardize"),
        ({"sample_size": 0}, X, "sample_size"),
        ({}, X[:, :7], "number of columns"),
        ({}, pd.DataFrame(X, columns=list("abcdefgh")), "columns"),
    ],
)
def test_incompatible_models_are_refused(given, rows, named):
    with pytest.raises(ValueError, match=f"differ in {named}"):
        small_bfr().fit(X[:200]).merge(small_bfr(**given).fit(rows[:200]))


def test_a_model_without_rows_cannot_be_merged(tmp_path):
    model = small_bfr().fit(X[:200])
    model.save(tmp_path / "model", keep_rows=False)
    with pytest.raises(ValueError, match="can only predict"):
        model.merge(BFR.load(tmp_path / "model"))
