"""The CPU kernels' shortcuts give the labels of a full float64 scan, on any processor."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bfr_gpu.backends import get_backend
from bfr_gpu.backends.protocol import Table


def hard_case(kind, d, k, dtype):
    """Centres, and rows of which half lie almost midway between two of them."""
    rng = np.random.default_rng(d + k)
    centres = rng.standard_normal((k, d))
    first, second = centres[rng.integers(k, size=(2, 3000))]
    rows = first + rng.standard_normal((3000, d))
    rows[::2] = ((first + second) / 2 + 10 ** rng.uniform(-7, -1, (3000, 1)) * (first - second))[
        ::2
    ]
    scale, offset = {
        "unequal": (np.geomspace(1, 1e6, d), 0),
        "offset": (1, 1e4),
        "tiny": (1e-20, 0),
    }.get(kind, (1, 0))
    rows[5], rows[7, 0], rows[9] = 1e6, np.nan, centres[0]
    return (
        (rows * scale + offset).astype(dtype),
        centres * scale + offset,
        rng.uniform(0.3, 3, (k, d)) / scale**2,
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("by_precision", [False, True])
@pytest.mark.parametrize("kind", ["plain", "unequal", "offset", "tiny"])
@pytest.mark.parametrize(("d", "k"), [(3, 7), (5, 301), (17, 83), (64, 22), (47, 129), (300, 33)])
def test_shortcuts_change_no_label(d, k, kind, by_precision, dtype):
    rows, centres, precision = hard_case(kind, d, k, dtype)
    table = Table(
        centres, None, precision, by_precision, np.linspace(0, 5, k) if by_precision else None
    )
    fast, plain = get_backend("numba"), get_backend("numpy")
    np.testing.assert_array_equal(
        fast.assign(rows, fast.prepare(table)).labels, plain.assign(rows, table).labels
    )


@pytest.mark.parametrize("widest", [1.5, 10, 1000])
@pytest.mark.parametrize(("d", "k"), [(2, 40), (3, 21), (9, 13), (33, 9)])
def test_shortcuts_keep_the_borders_of_unequal_f4_clusters(d, k, widest):
    rng = np.random.default_rng(d)
    centres, sigmas = rng.normal(0, 6 / d, (k, d)), widest ** rng.random((k, 1)) * np.ones(d)
    sigmas *= rng.uniform(0.7, 1.4, (k, d))
    homes = rng.integers(k, size=70_001)
    rows = (centres[homes] + sigmas[homes] * rng.standard_t(4, (len(homes), d))).astype("f4")
    bias = 2 * np.log(sigmas).sum(axis=1)
    table = Table(centres, None, sigmas**-2, True, bias - bias.min())
    fast = get_backend("numba")
    found, expected = (
        fast.assign(rows, fast.prepare(table)),
        get_backend("numpy").assign(rows, table),
    )
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_array_equal(found.weight, expected.weight)
    assert found.cost == pytest.approx(expected.cost, rel=1e-12)


@settings(max_examples=60)
@given(
    d=st.integers(64, 300),
    busy=st.sampled_from([1, 2, 8, 32, 64, 300]),
    reach=st.sampled_from([0.01, 1, 1000]),
    by_precision=st.booleans(),
)
def test_shortcuts_do_not_overflow_on_f4_rows_along_a_centre(d, busy, reach, by_precision):
    """Equal magnitudes in a few columns give the largest sums that small integers can reach."""
    rng = np.random.default_rng([d, busy])
    signs = rng.choice([-1.0, 1.0], (40, d)) * (np.arange(d) < busy)
    centres = np.concatenate([signs, -signs, np.zeros((1, d))]) + rng.normal(0, 0.01, (81, d))
    rows = (reach * centres[rng.integers(81, size=2100)]).astype("f4")
    precision = rng.uniform(0.9, 1.1, centres.shape)
    table = Table(centres, None, precision, by_precision, np.zeros(81) if by_precision else None)
    fast, plain = get_backend("numba"), get_backend("numpy")
    np.testing.assert_array_equal(
        fast.assign(rows, fast.prepare(table)).labels, plain.assign(rows, table).labels
    )


@pytest.mark.parametrize("by_precision", [False, True])
@pytest.mark.parametrize("kind", ["plain", "unequal"])
@pytest.mark.parametrize(("d", "k"), [(4, 1), (3, 2), (11, 150), (70, 50)])
@pytest.mark.parametrize(("dtype", "bad"), [("f4", np.inf), ("f4", np.nan), ("f8", -1e200)])
def test_invalid_rows_are_found_without_the_cost(dtype, bad, d, k, kind, by_precision):
    rows, centres, precision = hard_case(kind, d, k, dtype)
    rows[::2], rows[200::301, -1] = rows[1::2], bad
    table = Table(centres, None, precision, by_precision)
    fast = get_backend("numba")
    found = fast.assign(rows, fast.prepare(table), cost=False)
    expected = get_backend("numpy").assign(rows, table)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_array_equal(found.weight, expected.weight)
    assert found.n_invalid == expected.n_invalid >= 10


@pytest.mark.skipif(platform.machine() != "x86_64", reason="It compiles for an older x86.")
def test_the_kernels_for_narrower_vectors_agree():
    from bfr_gpu.backends.numba.compiling import REGISTER_BYTES

    older = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": "+avx2,+fma" if REGISTER_BYTES > 32 else "",
    }
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "shortcuts and f4"]
    done = subprocess.run(command, env=os.environ | older, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
