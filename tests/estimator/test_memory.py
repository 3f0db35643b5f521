"""`memory_limit` holds, or the job is refused at once with an amount that is enough."""

import re
import tracemalloc

import numpy as np
import pytest

from bfr_gpu.memory import parse_bytes
from tests.blobs import model


def traced_peak(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("n", "d", "k", "rule"),
    [
        (400_000, 2, 5, "likelihood"),
        (60_000, 33, 129, "cosine"),
        (6000, 1537, 20, "likelihood"),
        (60_000, 3, 2000, "euclidean"),
    ],
)
@pytest.mark.parametrize("factor", [1, 4])
def test_the_amount_named_is_enough_and_is_kept_to(tmp_path, n, d, k, rule, factor):
    rows = np.random.default_rng(0).standard_t(3, (n, d))
    path = tmp_path / "rows.npy"
    np.save(path, rows[rows[:, 0].argsort()])
    fitted = model(k, assignment=rule, batch_size=None, memory_limit="100KiB")
    with pytest.raises(ValueError, match="memory_limit is 100KiB") as refusal:
        fitted.fit(path)
    limit = factor * parse_bytes(re.search(r"at least (\w+)", str(refusal.value))[1])
    model(40, assignment=rule).fit(rows[:9000, :40], labels=tmp_path / "labels.npy")  # compiles
    fitted.set_params(memory_limit=limit)
    assert traced_peak(lambda: fitted.fit(path, labels=tmp_path / "labels.npy")) < limit


def test_a_load_too_large_for_the_limit_is_refused(tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((200_000, 8)))
    with pytest.raises(ValueError, match="smaller batch_size"):
        model(memory_limit="10MiB", batch_size=200_000).fit(tmp_path / "rows.npy")


@pytest.mark.parametrize(
    ("size", "count"), [("1GiB", 2**30), ("1.5 GB", 1_500_000_000), ("64m", 64e6), (4096, 4096)]
)
def test_sizes(size, count):
    assert parse_bytes(size) == count
