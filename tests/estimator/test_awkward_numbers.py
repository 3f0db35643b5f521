"""Offsets, scales, types and layouts."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from tests.blobs import assert_recovered, assert_sound, four_blobs, in_loads, model

B, TRUTH = four_blobs()


@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [("f8", 1e8, 1), ("f4", 1e5, 1), ("f4", 0, 1e-12), ("f4", 0, 1e18)],
)
def test_offsets_and_scales(backend_name, dtype, offset, scale):
    rows = (B.astype("f8") * scale + offset).astype(dtype)
    before = rows.tobytes()
    fitted = model(backend=backend_name, compute_labels=False).fit(rows)
    assert_recovered(fitted, rows, TRUTH)
    np.testing.assert_allclose(fitted.variances_, scale**2, rtol=0.1)
    assert rows.tobytes() == before


@pytest.mark.parametrize("batch_size", [1000, None])
def test_blobs_on_both_sides_of_a_large_offset(backend_name, batch_size):
    rows = np.vstack([B + np.float32(1e5), B - np.float32(1e5)])
    fitted = model(8, assignment="euclidean", backend=backend_name, batch_size=batch_size).fit(rows)
    assert_recovered(fitted, rows, np.r_[TRUTH, TRUTH + 4])
    np.testing.assert_array_equal(
        fitted.labels_, cdist(rows, fitted.cluster_centers_).argmin(axis=1)
    )
    np.testing.assert_allclose(fitted.variances_, 1, rtol=0.1)


def test_a_count_past_float32_is_exact():
    rows = np.zeros((20_000_001, 1), np.float32)
    rows[1::2] = 2
    fitted = model(1, batch_size=None, compute_labels=False).fit(rows)
    assert fitted.counts_[0] == fitted.n_samples_seen_ == 20_000_001
    assert fitted.cluster_centers_[0, 0] == pytest.approx(20_000_000 / 20_000_001, abs=1e-9)


def test_more_than_2_to_the_31_elements(tmp_path):
    path, n, d = tmp_path / "holes.npy", (1 << 21) + 5, 1024
    rows = np.lib.format.open_memmap(path, "w+", np.uint8, (n, d))
    rows[-3:] = 200
    rows.flush()
    fitted = model(2, assignment="euclidean").fit(rows[-6:])
    labels = fitted.set_params(batch_size=None).predict(path)
    np.testing.assert_array_equal(labels[-6:], fitted.labels_)
    assert np.count_nonzero(labels == labels[-1]) == 3


def test_more_than_2_to_the_31_comparisons_in_a_load():
    centres = np.arange(2000.0)[:, None]
    fitted = model(2000, assignment="euclidean", init=centres, batch_size=1_100_000).fit(centres)
    rows = np.arange(1_100_000)[:, None] % 2000
    np.testing.assert_array_equal(fitted.predict(rows), rows[:, 0])


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("f2", (300, 301), (900, 901)),
        ("u1", (4, 5), (250, 251)),
        ("i8", (4, 5), (2**40, 2**40 + 1)),
        (">f4", (1, 2), (80, 81)),
    ],
)
def test_centres_are_the_float64_means(backend_name, dtype, low, high, ordered):
    rng = np.random.default_rng(0)
    halves = [rng.choice(values, (12_000, 2)).astype(dtype) for values in (low, high)]
    rows = np.vstack(halves).astype(dtype)
    fitted = model(2, backend=backend_name).fit(rows if ordered else rng.permutation(rows))
    expected = [half.mean(axis=0, dtype=np.float64) for half in halves]
    np.testing.assert_allclose(np.sort(fitted.cluster_centers_, axis=0), expected, rtol=1e-9)


def reusing_one_buffer(rows):
    buffer = np.empty((700, rows.shape[1]), rows.dtype)
    for load in in_loads(rows, len(buffer)):
        buffer[: len(load)] = load
        yield buffer[: len(load)]


def read_only(rows):
    rows = rows.copy()
    rows.flags.writeable = False
    return rows


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda rows: rows[::-1].copy()[::-1],
        read_only,
        reusing_one_buffer,
        sparse.csr_array,
        np.float64,
    ],
)
def test_the_layout_changes_nothing(layout):
    expected = model().fit(B).cluster_centers_
    np.testing.assert_array_equal(model().fit(layout(B)).cluster_centers_, expected)


@pytest.mark.parametrize(
    ("d", "message"), [(200_000, r"at least \d+.iB"), (50_000_000, "TruncatedSVD")]
)
def test_a_sparse_matrix_too_wide_to_make_dense_is_refused_at_once(d, message):
    with pytest.raises(ValueError, match=message):
        model().fit(sparse.csr_array((1000, d)))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_cell_is_named_and_its_load_left_out(backend_name, value):
    rows = B.copy()
    rows[17_345, 3] = value
    fitted = model(backend=backend_name)
    with pytest.raises(ValueError, match=r"row 17,?345, column 3"):
        fitted.partial_fit(rows)
    assert fitted.n_samples_seen_ == 17_000
    assert_recovered(fitted, B, TRUTH, weight=17_000)


@pytest.mark.parametrize("sample_size", ["auto", 0])
def test_bad_rows_can_be_skipped(backend_name, sample_size):
    rows, bad = B.copy(), [0, 17_345]
    rows[bad, 3] = np.nan, np.inf
    fitted = model(backend=backend_name, nonfinite="skip", sample_size=sample_size).fit(rows)
    assert np.flatnonzero(fitted.labels_ == -1).tolist() == bad
    assert (fitted.n_samples_seen_, fitted.n_samples_skipped_) == (19_998, 2)
    assert fitted.missing_by_column_.tolist() == [0, 0, 0, 2, 0, 0, 0, 0]
    assert np.flatnonzero(np.isnan(fitted.outlier_score(rows))).tolist() == bad
    assert_sound(fitted, 19_998)


@pytest.mark.parametrize("row", [5, 15_000])
def test_a_value_too_large_to_square_is_named(row):
    rows = B.astype(np.float64)
    rows[row, 2] = 1e200
    with pytest.raises(ValueError, match=r"too large.*column 2"):
        model().fit(rows)


@pytest.mark.parametrize("row", [5, 15_000])
def test_the_largest_float32_as_a_placeholder_spoils_nothing(row):
    rows = B.copy()
    rows[row, 2] = np.finfo(np.float32).max
    fitted = model().fit(rows)
    assert_recovered(fitted, B, TRUTH)
    assert fitted.outlier_score(rows).argmax() == row


@pytest.mark.parametrize("rule", ["likelihood", "euclidean"])
@pytest.mark.parametrize(("extra", "factor"), [([], 1), ([1e6], 1), ([], 1e-6)])
def test_weights(backend_name, rule, extra, factor):
    rows = np.array([0.0, 2, 10, 14, *extra])[:, None]
    weights = np.array([1, 3, 2, 2] + [0] * len(extra)) * factor
    fitted = model(2, assignment=rule, backend=backend_name).fit(rows, sample_weight=weights)
    np.testing.assert_allclose(np.sort(fitted.cluster_centers_[:, 0]), [1.5, 12])
    assert fitted.inertia_ == pytest.approx(19 * factor)


@pytest.mark.parametrize("weights", [[1, -1, 1], [1, np.nan, 1], [1, 1], [0, 0, 0]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        model(2).fit([[0.0], [1], [2]], sample_weight=weights)


def test_cosine_ignores_length_and_gives_a_zero_row_to_the_first_cluster(backend_name):
    rows = B * np.float32(10) ** np.random.default_rng(0).uniform(-3, 3, (len(B), 1)).astype("f4")
    order = np.argsort(TRUTH, kind="stable")
    with_zero = np.vstack([rows[order], np.zeros((1, 8), "f4")])
    fitted = model(assignment="cosine", backend=backend_name).fit(with_zero)
    assert_recovered(fitted, rows, TRUTH, weight=len(with_zero))
    np.testing.assert_allclose(np.linalg.norm(fitted.cluster_centers_, axis=1), 1)
    assert fitted.labels_[-1] == 0
