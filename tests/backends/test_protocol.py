"""Every operation of every back end, against the NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bfr_gpu.backends.numpy import NumpyBackend
from bfr_gpu.backends.protocol import INVALID, Lottery, Shortlist, Table

REFERENCE = NumpyBackend()
DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
RULES = ["euclidean", "metric", "acceptance", "likelihood"]
SHAPES = [  # rows, columns, centres
    (1, 3, 2),
    (257, 1, 2),
    (1001, 3, 1),
    (1300, 8, 4),
    (301, 33, 129),
    (130, 128, 256),
    (67, 768, 129),
    (35, 1537, 2),
    (19, 4096, 3),
    (131, 3, 10_000),
]


def tolerance(backend):
    """The relative error allowed in distances and sums. Labels get none."""
    return 2e-5 if backend.name == "numba" else 1e-9


def blobs(n, d, k, dtype="f4", offset=0.0, scale=1.0):
    """Read-only rows, and the centres that they scatter about."""
    rng = np.random.default_rng([n, d, k])
    centres = rng.normal(size=(k, d)) * 3
    rows = centres[rng.integers(k, size=n)] + rng.normal(size=(n, d))
    rows = (rows * scale + offset).astype(dtype)
    rows.flags.writeable = False
    return rows, centres * scale + offset


def make_table(rule, centres, scale=1.0):
    """A table whose cutoff, if it has one, rejects about a third of the rows of `blobs`."""
    rng = np.random.default_rng(1)
    k, d = centres.shape
    if rule == "euclidean":
        return Table(centres)
    metric = rng.uniform(0.2, 5, d)
    if rule == "metric":
        return Table(centres, metric)
    table = Table(centres, precision=rng.uniform(0.5, 1.5, (k, d)) / scale**2, cutoff=d + d**0.5)
    if rule == "acceptance":
        return table
    return replace(table, metric=metric, by_precision=True, bias=rng.uniform(0, 3, k))


def some_weights(n):
    rng = np.random.default_rng(n)
    return rng.uniform(0.1, 3, n) * (rng.random(n) > 0.2)


def upload(backend, array):
    return None if array is None else backend.upload(array)


def assert_moments(found, expected, rtol):
    assert_allclose(found.weight, expected.weight, rtol=rtol)
    assert_allclose(found.second, expected.second, rtol=rtol, atol=rtol * expected.second.max())
    # First moments cancel, so they are judged by the size of their terms.
    size = np.sqrt(expected.second.max()) * np.sqrt(expected.weight.max())
    assert_allclose(found.first, expected.first, rtol=0, atol=rtol * size)


def check_assign(backend, rows, table, weights=None, shortlist=None):
    """Compare `assign` with the reference, with every extra and with none."""
    extras = {"moments": True, "distances": True, "mahalanobis": True}
    expected = REFERENCE.assign(rows, table, weights, **extras)
    given = backend.upload(rows), backend.prepare(table), upload(backend, weights)
    rtol = tolerance(backend)
    full = backend.assign(*given, shortlist=shortlist, **extras)
    bare = backend.assign(*given, shortlist=shortlist)
    for found in full, bare:
        assert_array_equal(backend.download(found.labels), expected.labels, strict=True)
        assert_allclose(found.weight, expected.weight, rtol=rtol)
        assert found.cost == pytest.approx(expected.cost, rel=rtol, abs=0)
        assert found.n_invalid == expected.n_invalid
        assert found.evaluations >= 0
    assert_allclose(backend.download(full.distances), expected.distances, rtol=rtol, strict=True)
    assert_allclose(backend.download(full.mahalanobis), expected.mahalanobis, rtol=rtol)
    assert full.peak_cost == pytest.approx(expected.peak_cost, rel=rtol, abs=0)
    assert_moments(full.moments, expected.moments, rtol)
    assert (bare.distances, bare.mahalanobis, bare.moments) == (None, None, None)
    return expected


def check_draw(backend, rows, table, weights, **choices):
    expected = REFERENCE.assign(rows, table, weights, distances=True)
    per_weight = np.linspace(0.01, 0.2, len(table.centres))
    per_cost = 0.3 * len(rows) / (expected.cost or 1)
    lottery = Lottery(per_cost, per_weight, key=2**64 - 12345, first_row=7)._replace(**choices)
    wanted = REFERENCE.draw(rows, table, weights, expected, lottery)
    given = backend.upload(rows), backend.prepare(table), upload(backend, weights)
    drawn = backend.draw(*given, backend.assign(*given, distances=True), lottery)
    assert_array_equal(drawn.positions, wanted.positions, strict=True)
    assert_array_equal(drawn.rows, wanted.rows, strict=True)
    assert_array_equal(drawn.labels, wanted.labels, strict=True)
    assert_allclose(drawn.chances, wanted.chances, rtol=tolerance(backend), strict=True)
    assert_moments(drawn.fringe, wanted.fringe, tolerance(backend))
    return wanted


def check_scores(backend, rows, table, root=False):
    found = backend.scores(backend.upload(rows), backend.prepare(table), root=root)
    expected = REFERENCE.scores(rows, table, root=root)
    assert_allclose(backend.download(found), expected, rtol=tolerance(backend), strict=True)


def check_blend(backend, rows, table, shortlist=None):
    weights = some_weights(len(rows)) + 0.01
    expected, cost, _ = REFERENCE.blend(rows, table, weights)
    given = backend.upload(rows), backend.prepare(table), backend.upload(weights)
    found, found_cost, evaluations = backend.blend(*given, shortlist)
    assert found.weight.sum() == pytest.approx(weights.sum(), rel=1e-5)
    assert found_cost == pytest.approx(cost, rel=1e-3)
    assert evaluations > 0
    for name in "weight", "second":
        sums = getattr(expected, name)
        assert_allclose(getattr(found, name), sums, rtol=3e-3, atol=3e-3 * sums.max())
    size = np.sqrt(expected.second.max()) * np.sqrt(expected.weight.max())
    assert_allclose(found.first, expected.first, atol=3e-3 * size)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_assign_any_shape(backend, shape, rule):
    rows, centres = blobs(*shape, dtype="f8" if rule == "metric" else "f4")
    weights = some_weights(len(rows)) if rule in ("metric", "likelihood") else None
    check_assign(backend, rows, make_table(rule, centres), weights)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_of_row(backend, dtype):
    rng = np.random.default_rng(0)
    low = 0 if np.dtype(dtype).kind in "bu" else -100
    high = 2 if dtype == "?" else 250 + low
    rows = rng.integers(low, high, (300, 5)).astype(dtype)
    table = make_table("likelihood", rng.uniform(low, high, (7, 5)), scale=(high - low) / 4)
    check_assign(backend, rows, table)
    check_draw(backend, rows, table, None)
    check_scores(backend, rows, table)
    check_blend(backend, rows, table)
    unit = backend.download(backend.normalise(backend.upload(rows)))
    assert_allclose(unit, REFERENCE.normalise(rows), rtol=1e-6, strict=True)


@pytest.mark.parametrize("shape", [(500, 8, 5), (150, 70, 260)], ids=str)
@pytest.mark.parametrize("rule", ["acceptance", "likelihood"])
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        ("f4", 1e5, 1),
        ("f8", 1e8, 1),
        ("i8", 2.0**45, 10),
        ("f4", 0, 1e-12),
        ("f4", 0, 1e18),
        ("f8", 0, 1e-60),
        ("f8", 0, 1e60),
    ],
)
def test_offsets_and_scales(backend, shape, rule, dtype, offset, scale):
    rows, centres = blobs(*shape, dtype, offset, scale)
    check_assign(backend, rows, make_table(rule, centres, scale))


@pytest.mark.parametrize("shape", [(400, 8, 4), (100, 64, 150)], ids=str)
@pytest.mark.parametrize("rule", ["euclidean", "likelihood"])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e5), ("f8", 1e9)])
def test_groups_far_apart_leave_no_good_origin(backend, shape, rule, dtype, offset):
    high, low = blobs(*shape, dtype, offset), blobs(*shape, dtype, -offset)
    rows, centres = (np.concatenate(pair) for pair in zip(high, low, strict=True))
    check_assign(backend, rows, make_table(rule, centres))


@pytest.mark.parametrize(("d", "k"), [(2, 40), (64, 300)])
def test_exact_ties_go_to_the_first_centre(backend, d, k):
    rng = np.random.default_rng(0)
    centres = rng.integers(0, 3, (k, d)).astype(float)
    centres[k // 2 :] = centres[: k // 2]
    rows = rng.integers(0, 3, (200, d)).astype("f4")
    rows[100:] = rows[0]
    assert check_assign(backend, rows, Table(centres)).labels.max() < k // 2


@pytest.mark.parametrize(("d", "k"), [(5, 9), (80, 256)])
@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-10])
def test_near_ties_are_settled_in_float64(backend, d, k, gap):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, d))
    left = rng.integers(k, size=150)
    right = (left + rng.integers(1, k, size=150)) % k
    share = 0.5 + gap * rng.choice([-1, 1], (150, 1))
    check_assign(backend, share * centres[left] + (1 - share) * centres[right], Table(centres))


@pytest.mark.parametrize("shape", [(300, 6, 5), (70, 64, 256)], ids=str)
@pytest.mark.parametrize("rule", ["euclidean", "likelihood"])
def test_rows_far_beyond_the_centres(backend, shape, rule):
    rows, centres = blobs(*shape)
    rows = rows * np.logspace(0, 7, len(rows), dtype="f4")[:, None]
    check_assign(backend, rows, make_table(rule, centres))


def test_a_row_whose_square_overflows_float32_is_valid(backend):
    rows = np.array([[1, 1], [3e30, 0], [-3e30, 0]], "f4")
    expected = check_assign(backend, rows, Table(np.array([[0, 0], [1e25, 0], [-1e25, 0]])))
    assert expected.labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize("shape", [(300, 6, 5), (70, 64, 256)], ids=str)
@pytest.mark.parametrize("rule", ["euclidean", "acceptance", "likelihood"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_rows_that_are_not_finite(backend, shape, rule, dtype):
    rows, centres = blobs(*shape, dtype)
    rows = rows.copy()
    rows[0, 0], rows[33, 5], rows[-1, 2], rows[40] = np.nan, np.inf, -np.inf, np.nan
    table, weights = make_table(rule, centres), some_weights(len(rows))
    expected = check_assign(backend, rows, table, weights)
    assert np.flatnonzero(expected.labels == INVALID).tolist() == [0, 33, 40, len(rows) - 1]
    check_draw(backend, rows, table, weights, isolate_all=True)


def test_a_row_at_the_cutoff_is_rejected(backend):
    table = Table(np.zeros((1, 1)), precision=np.ones((1, 1)), cutoff=4.0)
    expected = check_assign(backend, np.array([[1], [2], [3]], "f4"), table)
    assert expected.labels.tolist() == [0, -2, -2]


def test_bias_shifts_a_euclidean_pick(backend):
    rows, centres = blobs(200, 4, 9)
    check_assign(backend, rows, Table(centres, bias=np.linspace(0, 60, 9)))


def test_no_rows(backend):
    rows, centres = blobs(0, 3, 2)
    table = make_table("likelihood", centres)
    check_assign(backend, rows, table, np.empty(0))
    check_draw(backend, rows, table, None)
    check_scores(backend, rows, table)
    given = backend.upload(rows), backend.prepare(table), backend.upload(np.empty(0))
    assert backend.clip_cost(backend.assign(*given, distances=True), None, 1.0) == (0, 0)
    assert backend.blend(*given)[0].weight.tolist() == [0, 0]
    assert backend.download(backend.normalise(given[0])).shape == (0, 3)


def test_slices_of_rows_and_of_the_output(backend):
    rows, centres = blobs(700, 3, 6)
    table, weights = make_table("acceptance", centres), some_weights(700)
    there, prepared = backend.upload(rows), backend.prepare(table)
    labels, weights_there, total = backend.allocate((700,), np.int32), backend.upload(weights), 0
    for part in slice(0, 1), slice(1, 334), slice(334, 700):
        total += backend.assign(there[part], prepared, weights_there[part], out=labels[part]).weight
    expected = REFERENCE.assign(rows, table, weights)
    assert_array_equal(backend.download(labels), expected.labels)
    assert_allclose(total, expected.weight, rtol=tolerance(backend))


@pytest.mark.parametrize("rule", ["euclidean", "likelihood"])
def test_a_shortlist_that_holds_the_best_centres_changes_nothing(backend, rule):
    rows, centres = blobs(400, 24, 50)
    table = make_table(rule, centres)
    best = REFERENCE.assign(rows, replace(table, cutoff=np.inf)).labels
    candidates = ((np.arange(50)[:, None] + np.arange(-3, 5)) % 50).astype(np.int32)
    shortlist = Shortlist(backend.upload(best), candidates)
    check_assign(backend, rows, table, some_weights(400), shortlist)
    check_blend(backend, rows, table, shortlist)


@pytest.mark.parametrize("weighted", [False, True])
def test_clip_cost(backend, weighted):
    rows, centres = blobs(1500, 4, 3)
    rows = rows.copy()
    rows[5] = np.nan
    table, weights = Table(centres), some_weights(1500) if weighted else None
    expected = REFERENCE.assign(rows, table, weights, distances=True)
    given = backend.upload(rows), backend.prepare(table), upload(backend, weights)
    found = backend.assign(*given, distances=True)
    for cap in 0.0, 4.0, np.inf:
        below, count = REFERENCE.clip_cost(expected, weights, cap)
        wanted = pytest.approx(below, rel=tolerance(backend)), count
        assert backend.clip_cost(found, given[2], cap) == wanted


@pytest.mark.parametrize("shape", [(1, 3, 2), (5001, 3, 4), (301, 33, 129), (35, 1537, 2)], ids=str)
@pytest.mark.parametrize(
    "choices",
    [{}, {"isolate_all": True}, {"first_row": 2**32 - 20}, {"first_row": 2**45, "key": 0}],
    ids=str,
)
def test_draw(backend, shape, choices):
    rows, centres = blobs(*shape)
    weights = None if "key" in choices else some_weights(len(rows))
    check_draw(backend, rows, make_table("acceptance", centres), weights, **choices)


@pytest.mark.parametrize(("chance", "count"), [(0.0, 0), (1.0, 9000)])
def test_draw_of_nothing_and_of_everything(backend, chance, count):
    rows, centres = blobs(9000, 2, 3)
    table = make_table("acceptance", centres)
    drawn = check_draw(backend, rows, table, None, per_cost=0.0, per_weight=np.full(3, chance))
    assert len(drawn.positions) == count


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("rule", "root"), [("metric", True), ("likelihood", False)])
def test_scores(backend, shape, rule, root):
    rows, centres = blobs(*shape, offset=1e4)
    check_scores(backend, rows[:40], make_table(rule, centres), root)


@pytest.mark.parametrize("shape", [(1, 3, 2), (900, 1, 5), (301, 2, 129), (35, 768, 3)], ids=str)
@pytest.mark.parametrize("offset", [0, 1e5])
def test_blend(backend, shape, offset):
    rows, centres = blobs(*shape, offset=offset)
    check_blend(backend, rows, make_table("likelihood", centres))


@pytest.mark.parametrize(
    ("n_queries", "n_points", "d", "count"),
    [(1, 1, 1, 1), (70, 300, 3, 32), (3, 5000, 8, 5), (40, 33, 200, 33), (0, 4, 2, 2)],
)
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e8, 1), (0, 1e-12), (0, 1e18)])
def test_neighbours(backend, n_queries, n_points, d, count, offset, scale):
    rng = np.random.default_rng(0)
    queries, points = (rng.normal(size=(n, d)) * scale + offset for n in (n_queries, n_points))
    indices, distances = backend.neighbours(queries, points, count)
    _, expected = REFERENCE.neighbours(queries, points, count)
    assert indices.dtype == np.int32
    assert_allclose(distances, expected, rtol=1e-3, strict=True)
    assert_allclose(((queries[:, None] - points[indices]) ** 2).sum(axis=2), expected, rtol=1e-3)


def test_duplicate_neighbours_are_each_listed_once(backend):
    points = np.repeat(np.eye(3), 4, axis=0)
    indices, distances = backend.neighbours(points, points, 4)
    assert_array_equal(np.sort(indices), np.arange(12).reshape(3, 4).repeat(4, axis=0))
    assert_allclose(distances, 0, atol=1e-6)


@pytest.mark.parametrize(("dtype", "power"), [("f4", 30), ("f8", 250)])
@pytest.mark.parametrize("d", [1, 33, 1537])
def test_normalise(backend, dtype, power, d):
    rows = (blobs(50, d, 2)[0] * np.logspace(-power, power, 50)[:, None]).astype(dtype)
    rows[3], rows[4, 0], rows[5, -1] = 0, np.nan, np.inf
    unit = backend.download(backend.normalise(backend.upload(rows)))
    finite = np.isfinite(rows).all(axis=1)
    assert_array_equal(np.isfinite(unit).all(axis=1), finite)
    rtol = 1e-6 if dtype == "f4" else 1e-12
    assert_allclose(unit[finite], REFERENCE.normalise(rows)[finite], rtol=rtol, strict=True)


def test_upload_takes_any_layout(backend):
    rows = blobs(30, 6, 2)[0]
    for view in rows, np.asfortranarray(rows), rows[::-2, 1::2]:
        assert_array_equal(backend.download(backend.upload(view)), view, strict=True)


def test_stream_of_uneven_loads_from_one_reused_buffer(backend):
    rows, sizes = blobs(900, 4, 3)[0], [0, 7, 0, 300, 292, 300, 1]

    def loads():
        buffer = np.empty((300, 4), "f4")
        for size, stop in zip(sizes, np.cumsum(sizes), strict=True):
            buffer[:size] = rows[stop - size : stop]
            yield buffer[:size]
            buffer[:] = np.nan

    seen = [backend.download(load).copy() for load in backend.stream(loads())]
    assert [len(load) for load in seen] == sizes
    assert_array_equal(np.concatenate(seen), rows, strict=True)


def test_stream_of_loads_that_change_type(backend):
    loads = [np.full((5, 3), value, dtype) for value, dtype in enumerate(["u1", "f8", "f2", "i4"])]
    for load, seen in zip(loads, backend.stream(loads), strict=True):
        assert_array_equal(backend.download(seen), load, strict=True)


def test_a_reader_error_arrives_after_the_loads_before_it(backend):
    def loads():
        yield from (np.full((4, 2), value, "f4") for value in range(3))
        raise OSError("the disk is gone")

    seen = []
    with pytest.raises(OSError, match="the disk is gone"):
        for load in backend.stream(loads()):
            seen.append(backend.download(load)[0, 0])
    assert seen == [0, 1, 2]


def test_two_streams_at_once_and_one_abandoned(backend):
    first = backend.stream(np.full((9, 2), value) for value in range(100))
    second = backend.stream(np.full((9, 2), -value) for value in range(5))
    for value, (right, left) in enumerate(zip(second, first, strict=False)):
        assert (backend.download(left)[8, 1], backend.download(right)[8, 1]) == (value, -value)
    first.close()
