import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from bfr_gpu import BFR, open_source


@pytest.fixture(scope="module")
def rows():
    """Two blobs whose second column is a hundred times as wide as the others."""
    rng = np.random.default_rng(0)
    return rng.standard_normal((600, 3)) * [1, 100, 1] + [[0, 0, 0], [50, 5000, 0]] * 300


def fit(rows, **parameters):
    return BFR(2, random_state=0, batch_size=100, **parameters).fit(rows)


@pytest.mark.parametrize("n", [1, 30, 250, 1000])
def test_the_highest_scores_in_order(rows, n):
    model = fit(rows)
    found, scores = model.outliers(rows, n), model.outlier_score(rows)
    order = np.argsort(-scores, kind="stable")[:n]
    assert found["row"].to_pylist() == order.tolist()
    assert found["cluster"].to_pylist() == model.labels_[order].tolist()
    np.testing.assert_allclose(found["outlier_score"], scores[order])


def test_blame_is_relative_to_the_clusters_spread(rows, backend_name):
    model, odd = fit(rows, backend="numpy", label_outliers=True, nonfinite="skip"), rows.copy()
    odd[451], odd[7, 0] = [50, 5200, 9], np.nan
    (found,) = model.set_params(backend=backend_name).outliers(odd, 1).to_pylist()
    cluster = model.cluster_centers_[:, 0].argmax()
    assert found == {
        "row": 451,
        "cluster": cluster,
        "outlier_score": pytest.approx(9, rel=0.2),
        "column": "2",
        "value": 9,
        "expected": model.cluster_centers_[cluster, 2],
    }


def test_ties_go_to_the_earlier_row(rows):
    found = fit(rows).outliers(np.full((500, 3), 9), 150)
    assert found["row"].to_pylist() == list(range(150))


def test_kept_columns_come_along_under_their_own_names(rows):
    ids = [f"{i:04}" for i in range(600)]
    table = pa.table([*rows.T, ids, ids], ["a", "b", "c", "id", "value"])
    found = fit(table).outliers(open_source(table, keep=["id", "value"]), 5)
    assert found.column_names[:4] == ["row", "id", "input_value", "cluster"]
    assert found["id"].to_pylist() == [ids[i] for i in found["row"].to_pylist()]
    assert set(found["column"].to_pylist()) <= {"a", "b", "c"}


def test_no_usable_rows_give_an_empty_table(rows):
    found = fit(rows, nonfinite="skip").outliers(np.full((5, 3), np.nan))
    assert found.num_rows == 0 and "outlier_score" in found.column_names


def test_memory_does_not_grow_with_the_stream(rows):
    def peak(n_loads):
        # Ever stranger rows, so that every load brings candidates.
        tracemalloc.start()
        found = model.outliers((rows * (2 + i) for i in range(n_loads)), 600)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert found.num_rows == 600
        return most

    model = fit(rows, backend="numpy").set_params(batch_size=600)
    peak(2)
    assert peak(200) < 3 * peak(10)


@pytest.mark.parametrize("n", [0, 2.5, True])
def test_a_bad_count_is_refused(rows, n):
    with pytest.raises(ValueError, match="n must be an integer"):
        fit(rows).outliers(rows, n)
