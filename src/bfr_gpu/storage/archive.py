"""An .npz file of plain arrays and a JSON header, read without trusting it."""

import json
import math
import os
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bfr_gpu import __version__
from bfr_gpu.outputs.atomic import StrPath, atomic_output
from bfr_gpu.sources.paths import given_paths

VERSION = 1
_KINDS = ("model", "checkpoint")
_MAGIC = b"\x93NUMPY\x01\x00"
# NumPy's own reader evaluates this text, and allocates whatever it claims.
_DESCRIPTION = re.compile(
    rb"\{'descr': '(\|[biu]1|<[iuf][248])', 'fortran_order': (True|False), "
    rb"'shape': \((|\d{1,15},|\d{1,15}, \d{1,15})\), \} *\n"
)
_READ_BYTES = 1 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, EOFError, OSError, RuntimeError, OverflowError, struct.error)

Arrays = dict[str, np.ndarray]


class _WrongFile(ValueError):
    """The file is sound, but not one that can be used here."""


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def write_archive(
    path: StrPath, kind: str, header: dict[str, Any], arrays: Arrays, inputs: Iterable[StrPath] = ()
) -> None:
    """The same contents always give the same bytes."""
    stamp = {"format": f"bfr_gpu {kind}", "version": VERSION, "written_by": __version__}
    text = json.dumps(stamp | header, allow_nan=False).encode()
    with atomic_output(path, inputs) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {"header": np.frombuffer(text, np.uint8), **arrays}.items():
            little = array.astype(array.dtype.newbyteorder("<"), copy=False)
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, little, (1, 0), allow_pickle=False)


class Archive:
    """Only uncompressed members are read, so memory is bounded by the size of the file."""

    def __init__(self, members: zipfile.ZipFile, file_bytes: int) -> None:
        entries = members.infolist()
        stored = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
        require(stored, "it has compressed arrays")
        claimed = sum(max(entry.file_size, entry.compress_size) for entry in entries)
        require(claimed <= file_bytes, f"it claims {claimed:,} bytes but has {file_bytes:,}")
        self._members = members
        self.header = json.loads(self.array("header", np.uint8, None).tobytes())
        require(isinstance(self.header, dict), "its header is not a JSON object")

    def field(self, name: str, kind: Any) -> Any:
        value = self.header.get(name, ...)
        require(isinstance(value, kind), f"the header has no valid {name!r}")
        return value

    def array(self, name: str, dtype: Any, *shape: int | None) -> np.ndarray:
        """The array, checked against a type and a shape in which None allows anything."""
        require(f"{name}.npy" in self._members.namelist(), f"it has no array {name!r}")
        array = self._read(name)
        require(dtype is None or array.dtype == dtype, f"{name} has type {array.dtype}")
        fits = all(wanted in (None, n) for wanted, n in zip(shape, array.shape, strict=False))
        require(fits and array.ndim == len(shape), f"{name} has shape {array.shape}, not {shape}")
        return array

    def _read(self, name: str) -> np.ndarray:
        entry = self._members.getinfo(f"{name}.npy")
        with self._members.open(entry) as member:
            magic, length = member.read(len(_MAGIC)), int.from_bytes(member.read(2), "little")
            described = _DESCRIPTION.fullmatch(member.read(length))
            if magic != _MAGIC or described is None:
                raise ValueError(f"{name} is not a plain numeric array")
            dtype = np.dtype(described[1].decode())
            shape = tuple(map(int, re.findall(rb"\d+", described[3])))
            size = math.prod(shape) * dtype.itemsize
            left = entry.file_size - member.tell()
            require(size == left, f"{name} claims {size:,} bytes but has {left:,}")
            raw = np.empty(size, np.uint8)
            for low in range(0, size, _READ_BYTES):
                part = raw[low : low + _READ_BYTES]
                require(member.readinto(part) == len(part), f"{name} is cut short")  # type: ignore[attr-defined]
        require(dtype.kind != "b" or raw.max(initial=0) <= 1, f"{name} has invalid booleans")
        # The order is kept, since it decides how NumPy rounds a sum.
        array = raw.view(dtype).reshape(shape, order="F" if described[2] == b"True" else "C")
        return array.astype(dtype.newbyteorder("="), copy=False)


@contextmanager
def read_archive(path: StrPath, kind: str) -> Iterator[Archive]:
    """Any ValueError inside the block is reported as damage to the file."""
    local = given_paths(path)[0]
    if os.path.exists(local) and not os.path.isfile(local):
        raise ValueError(f"{path} is a folder or a device. Give the name of a {kind} file.")
    with open(local, "rb") as file:
        try:
            with zipfile.ZipFile(file) as members:
                archive = Archive(members, os.fstat(file.fileno()).st_size)
                _check_stamp(archive, path, kind)
                yield archive
        except _WrongFile:
            raise
        except (ValueError, *_ZIP_ERRORS) as error:
            raise ValueError(
                f"{path} is damaged or is not a bfr_gpu {kind}: {str(error)[:300].rstrip('.')}. "
                "Check the name, or use another copy of the file."
            ) from error


def _check_stamp(archive: Archive, path: StrPath, kind: str) -> None:
    found = archive.field("format", str).removeprefix("bfr_gpu ")
    require(found in _KINDS, "its header names another format")
    if found != kind:
        raise _WrongFile(f"{path} is a {found}, not a {kind}. Give another file name.")
    version = archive.field("version", int)
    require(version >= 1, f"it has format version {version}")
    if version > VERSION:
        raise _WrongFile(
            f"{path} has format version {version}, but bfr_gpu {__version__} reads only up to "
            f"version {VERSION}. Upgrade bfr_gpu."
        )
