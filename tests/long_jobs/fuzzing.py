"""Mutate a model file and load it, in a process whose memory and time are capped."""

import resource
import warnings
from pathlib import Path

import numpy as np

from bfr_gpu import BFR
from tests.long_jobs.support import npy_bytes, read_file, write_file

_SPARE_BYTES = 256 << 20
_CPU_SECONDS = 60
_ODD_JSON = [None, -1, 0, 1, 2**70, 1e100, "", "auto", True, [], [[]], {}, {"float": "nan"}]
_ODD_NUMBERS = [-1, 0, 5, 2**31 - 1, -(2**31)]


def _pick(rng, options):
    options = list(options)
    return options[rng.integers(len(options))]


def _mutate_bytes(rng, original, path):
    data = bytearray(original.read_bytes())
    # Half of the changes go to the directory at the end, which no checksum covers.
    for at in rng.integers(_pick(rng, [0, len(data) - 3500]), len(data), rng.integers(1, 4)):
        data[at] = _pick(rng, [0, 255, rng.integers(256)])
    path.write_bytes(data[: rng.integers(len(data))] if rng.random() < 0.1 else data)


def _mutate_header(rng, header, arrays):
    changed = header | {name: dict(header[name]) for name in ("parameters", "fixed")}
    part = _pick(rng, [changed, changed["parameters"], changed["fixed"]])
    part[_pick(rng, part)] = _pick(rng, _ODD_JSON)
    return changed, arrays


def _mutate_array(rng, header, arrays):
    name = _pick(rng, arrays)
    array, raw = arrays[name].copy(), bytearray(npy_bytes(arrays[name]))
    odd = _ODD_NUMBERS + [np.nan, np.inf] * (array.dtype.kind == "f")
    if array.size:
        array.flat[rng.integers(array.size)] = np.array(_pick(rng, odd)).astype(array.dtype)
    raw[rng.integers(100)] = _pick(rng, b"0189(),' <>OUf\x00")
    others = [array.ravel()[1:], array[None], arrays[_pick(rng, arrays)], bytes(raw)]
    return header, arrays | {name: array if rng.random() < 0.5 else _pick(rng, others)}


def _cap_resources():
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + _SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS,) * 2)


def fuzz(original, path, seed, rounds):
    """Every mutant is refused with a ValueError that names it, or else is a usable model."""
    warnings.simplefilter("ignore")
    rng, contents, refused = np.random.default_rng(seed), read_file(original), 0
    rows = BFR.load(original).cluster_centers_
    BFR.load(original).predict(rows)
    _cap_resources()
    for i in range(rounds):
        if i % 3 == 0:
            _mutate_bytes(rng, original, path)
        else:
            write_file(path, *(_mutate_header if i % 3 == 1 else _mutate_array)(rng, *contents))
        try:
            model = BFR.load(path)
        except ValueError as error:
            assert str(path) in str(error)
            refused += 1
            continue
        model.set_params(backend="numpy", memory_limit="1GiB", verbose=False)
        try:
            assert set(model.predict(rows)) <= {-1, 0, 1, 2, 3}
        except ValueError as error:
            assert "memory_limit" in str(error)
    assert rounds / 2 < refused < rounds
