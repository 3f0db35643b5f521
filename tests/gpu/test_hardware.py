"""What only a real GPU can show."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bfr_gpu import BFR
from bfr_gpu.backends.protocol import Lottery, Table
from tests.backends.test_protocol import REFERENCE, blobs, check_assign
from tests.gpu.test_kernels import backend_with_edit


@pytest.fixture
def roomy(hardware):
    """The back end, with 24 GiB free on its GPU."""
    cupy = hardware.device.cupy
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.runtime.memGetInfo()[0] < 24 << 30:
        pytest.skip("needs 24 GiB of free GPU memory")
    yield hardware
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize(("d", "k"), [(32, 2), (128, 256)])
def test_more_than_two_to_the_31_elements(roomy, d, k):
    n = 2**31 // d + 1000
    rows = roomy.device.cupy.zeros((n, d), np.uint8)
    rows[-3:] = k - 1
    prepared = roomy.prepare(Table(np.arange(k, dtype=float)[:, None].repeat(d, axis=1) - 0.25))
    found = roomy.assign(rows, prepared, moments=True, distances=True)
    assert found.labels[-4:].get().tolist() == [0, k - 1, k - 1, k - 1]
    assert found.weight[[0, -1]].tolist() == [n - 3, 3]
    assert_array_equal(found.moments.first[-1], 0.75)
    drawn = roomy.draw(rows, prepared, None, found, Lottery(0.0, np.arange(k, dtype=float), 0, 0))
    assert drawn.positions.tolist() == [n - 3, n - 2, n - 1]
    assert_array_equal(drawn.rows, k - 1)


def test_more_than_two_to_the_31_scores(roomy):
    rows, centres = blobs(2**21 + 5, 2, 1024)
    scores = roomy.scores(roomy.upload(rows), roomy.prepare(Table(centres)))
    assert np.allclose(scores[-5:].get(), REFERENCE.scores(rows[-5:], Table(centres)))


@pytest.mark.parametrize("shape", [(1_000_003, 32, 64), (100_003, 128, 256)], ids=str)
def test_many_blocks_at_once(hardware, shape):
    rows, centres = blobs(*shape)
    check_assign(hardware, rows, Table(centres))


def test_loads_survive_a_slow_consumer_on_its_own_stream(hardware):
    cupy = hardware.device.cupy
    rows, centres = blobs(3_000_001, 16, 4096)
    with cupy.cuda.Stream(non_blocking=True):
        prepared, copy = hardware.prepare(Table(centres)), cupy.empty(rows.shape, rows.dtype)
        starts = range(0, len(rows), 500_000)
        loads = hardware.stream(rows[start : start + 500_000] for start in starts)
        for load, start in zip(loads, starts, strict=True):
            for _ in range(20):
                hardware.scores(load[:10_000], prepared)
            copy[start : start + len(load)] = load
        assert_array_equal(copy.get(), rows)


def test_pytorch_tensors_are_used_in_place(hardware):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    rows, centres = blobs(100_000, 8, 4)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.tensor(rows, device="cuda") * 2
        whole, strided = hardware.upload(tensor), hardware.upload(tensor[::2, 1:])
    assert whole.data.ptr == tensor.data_ptr()
    assert_array_equal(strided.get(), 2 * rows[::2, 1:])
    labels = hardware.assign(whole, hardware.prepare(Table(2 * centres))).labels
    assert_array_equal(
        torch.from_dlpack(labels).cpu(), REFERENCE.assign(rows, Table(centres)).labels
    )


def test_a_pytorch_tensor_is_clustered(hardware):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    rows = blobs(300_001, 32, 40)[0]
    model = BFR(40, backend="cupy", random_state=0)
    labels = model.fit_predict(torch.tensor(rows, device="cuda"))
    assert_array_equal(torch.from_dlpack(labels).cpu(), model.predict(rows))


def test_the_instructions_for_older_tensor_cores(hardware, monkeypatch):
    backend = backend_with_edit(monkeypatch, "__CUDA_ARCH__ >= 800", "0")
    rows, centres = blobs(10_000, 70, 260)
    check_assign(backend, rows, Table(centres))
    assert [(each.tensor, fault) for each, fault in backend.vetting.faults.items()] == [
        (True, None)
    ]


def test_running_out_of_memory(hardware):
    rows, centres = blobs(1 << 20, 16, 4)
    with pytest.raises(MemoryError, match="memory_limit or batch_size"):
        hardware.allocate((1 << 42,), np.uint8)
    cuda = hardware.device.cupy.cuda
    pool = cuda.MemoryPool()  # The default one may have room inside blocks that it cannot free.
    pool.set_limit(size=rows.nbytes * 3 // 2)
    with cuda.using_allocator(pool.malloc), pytest.raises(MemoryError, match="memory_limit"):
        list(hardware.stream([rows, rows]))
    check_assign(hardware, rows[:1000], Table(centres))
