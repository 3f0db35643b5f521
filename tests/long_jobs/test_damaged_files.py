"""The loader trusts nothing in a file."""

import os
import struct
import sys
import zipfile

import numpy as np
import pytest

from bfr_gpu import BFR
from tests.long_jobs.fuzzing import fuzz
from tests.long_jobs.support import (
    blobs,
    exit_code,
    npy_bytes,
    read_file,
    run_child,
    small_bfr,
    write_file,
)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path, X = tmp_path_factory.mktemp("sound") / "model.npz", blobs(1010)[0]
    small_bfr(sample_size=64, standardize=True).fit(X[:1000]).partial_fit(X[1000:]).save(path)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad.npz"


def assert_refused(path, match):
    with pytest.raises(ValueError, match=match) as caught:
        BFR.load(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9999])
def test_truncated(sound, path, share):
    data = sound.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    assert_refused(path, "damaged")


def test_one_flipped_bit(sound, path):
    data = bytearray(sound.read_bytes())
    data[data.index(read_file(sound)[1]["model.centres"].tobytes())] ^= 1
    path.write_bytes(data)
    assert_refused(path, "CRC")


def test_other_kinds_of_file(path, tmp_path):
    np.savez(path, rows=np.ones(3))
    assert_refused(path, "not a bfr_gpu model")
    assert_refused(tmp_path, "folder")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "device")
    small_bfr().fit(blobs(100)[0], checkpoint=tmp_path / "job")
    assert_refused(tmp_path / "job", "is a checkpoint, not a model")
    with pytest.raises(FileNotFoundError):
        BFR.load(tmp_path / "absent")


def test_newer_version(sound, path):
    write_file(path, read_file(sound)[0] | {"version": 2}, {})
    assert_refused(path, "version 2.*Upgrade")


def test_an_array_that_claims_to_be_huge(sound, path):
    header, arrays = read_file(sound)
    honest = npy_bytes(arrays["model.centres"])
    huge = honest.replace(b"(4, 8), }" + b" " * 12, b"(4000000000000, 8), }")
    write_file(path, header, arrays | {"model.centres": huge})
    assert_refused(path, "claims 256,000,000,000,000 bytes")


def test_a_directory_that_claims_a_huge_member(sound, path):
    data = bytearray(sound.read_bytes())
    struct.pack_into("<II", data, data.rindex(b"PK\x01\x02") + 20, 1 << 31, 1 << 31)
    path.write_bytes(data)
    assert_refused(path, "claims")


def test_zip_bomb(sound, path):
    header, arrays = read_file(sound)
    bomb = {"state.sample.rows": np.zeros((1 << 18, 8))}
    write_file(path, header, arrays | bomb, zipfile.ZIP_DEFLATED)
    assert_refused(path, "compressed")


def test_deeply_nested_header(path):
    write_file(path, {}, {"header": np.frombuffer(b"[" * 100_000, np.uint8)})
    assert_refused(path, "damaged")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("model.variances", lambda a: 0 * a),
        ("model.variances", lambda a: a + np.inf),
        ("model.variances", lambda a: a[:, 1:]),
        ("model.centres", lambda a: a + np.nan),
        ("model.centres", lambda a: a.astype(np.float32)),
        ("model.centres", lambda a: a.astype(object)),
        ("model.weights", lambda a: 0 * a),
        ("model.metric", lambda a: a[1:]),
        ("state.fringe.n", lambda a: a[1:]),
        ("state.discard.squares", lambda a: -a),
        ("state.sample.groups", lambda a: a + 1),
        ("state.sample.groups", lambda a: a - 2),
        ("state.sample.rows", lambda a: a + np.inf),
        ("state.sample.parts", lambda a: a[1:]),
        ("state.pending.groups", lambda a: a + 1),
        ("state.rows_absorbed", lambda a: a + 10**9),
    ],
)
def test_inconsistent_arrays(sound, path, name, change):
    header, arrays = read_file(sound)
    write_file(path, header, arrays | {name: change(arrays[name])})
    assert_refused(path, name)


@pytest.mark.parametrize(
    "change",
    [
        {"rs_clusterer": {"class": "os.system", "parameters": {}}},
        {"rs_clusterer": {"class": "k_means", "parameters": {}}},
        {"rs_clusterer": {"class": "OPTICS", "parameters": {"memory": "cache"}}},
        {"rs_clusterer": {"class": "DBSCAN", "parameters": {"eps": {"class": "DBSCAN"}}}},
        {"assignment": "nearest"},
        {"colour": "red"},
    ],
    ids=str,
)
def test_parameters_that_cannot_be_trusted(sound, path, change):
    header, arrays = read_file(sound)
    write_file(path, header | {"parameters": header["parameters"] | change}, arrays)
    assert_refused(path, "damaged")


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_fuzzed_under_a_cap_on_memory_and_time(sound, path):
    assert exit_code(run_child(fuzz, sound, path, 0, 300)) == 0
