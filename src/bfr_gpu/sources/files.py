"""The bytes behind a shard: a local file, a URL or a pipe."""

import io
import lzma
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from bfr_gpu import threads
from bfr_gpu.sources.columns import Layout
from bfr_gpu.sources.options import FormatOptions
from bfr_gpu.sources.paths import STDIN, given_paths, is_paths, is_pipe, is_url
from bfr_gpu.sources.shards import Shard

_LEAST_PIECE_BYTES = 4 << 20
_LIBRARY_ERRORS = (
    pa.ArrowException,
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


class File:
    seekable = True

    def __init__(self, path: str, options: FormatOptions) -> None:
        self.name = path
        self.path = path if is_url(path) or path == STDIN else os.path.abspath(path)
        self.options = options

    def _remote(self) -> tuple[Any, str]:
        import fsspec

        return fsspec.url_to_fs(self.path, **(self.options.storage_options or {}))

    def open(self, *, last: bool = False) -> BinaryIO:
        """The bytes from the start. `last` tells a pipe that they are not needed again."""
        if is_url(self.path):
            fs, path = self._remote()
            return fs.open(path, "rb")
        return open(self.path, "rb")

    def read_into(self, stream: Any, out: np.ndarray, offset: int) -> None:
        """Fill `out` with the open file's bytes. Several threads share a long local read."""
        shared = not is_url(self.path) and hasattr(os, "preadv")

        def read(piece: slice) -> None:
            at = piece.start
            while at < piece.stop:
                rest = out[at : piece.stop].data
                if shared:
                    count = os.preadv(stream.fileno(), [rest], offset + at)
                else:
                    stream.seek(offset + at)
                    count = stream.readinto(rest)
                if not count:
                    raise EOFError("it ends before its last row")
                at += count

        if shared:
            # Short pieces would defeat the system's read-ahead. Half the cores are for the kernels.
            readers = max(threads.thread_count() // 2, 1)
            threads.in_pieces(out, read, max(len(out) // readers, _LEAST_PIECE_BYTES))
        else:
            read(slice(0, len(out)))

    def open_for_arrow(self) -> Any:
        """A native file where possible, which Arrow reads without the interpreter's lock."""
        return self.open() if is_url(self.path) else pa.OSFile(self.path)

    def is_folder(self) -> bool:
        if is_url(self.path):
            fs, path = self._remote()
            return not fs.isfile(path)
        return os.path.isdir(self.path)

    def fingerprint(self) -> str:
        if is_url(self.path):
            fs, path = self._remote()
            names = fs.find(path) if self.is_folder() else [path]
            stamp = zlib.crc32("".join(str(fs.ukey(name)) for name in names).encode())
            return f"{os.path.basename(path)}, {sum(fs.sizes(names))} bytes, version {stamp}"
        inside = [os.path.join(at, name) for at, _, names in os.walk(self.path) for name in names]
        stats = [os.stat(name) for name in inside or [self.path]]
        size, modified = sum(s.st_size for s in stats), max(s.st_mtime_ns for s in stats)
        return f"{self.path}, {size} bytes, modified at {modified} ns"


class Pipe(File):
    """Bytes that come once. Those read to find the format are remembered and replayed."""

    seekable = False

    def __init__(self, path: str, options: FormatOptions) -> None:
        super().__init__(path, options)
        self.name = "standard input" if path == STDIN else path
        self._stream = _open_pipe(path)
        self._head: bytearray | None = bytearray()

    def open(self, *, last: bool = False) -> BinaryIO:
        head = self._head
        if head is None:
            raise ValueError(f"{self.name} can be read only once. Save it to a file first.")
        if last:
            self._head = None
        return io.BufferedReader(_Replay(head, self._stream, not last, owner=self.path != STDIN))

    def fingerprint(self) -> str:
        return "a pipe"


class _Replay(io.RawIOBase):
    def __init__(self, head: bytearray, rest: BinaryIO, remember: bool, owner: bool) -> None:
        self._head, self._rest, self._remember, self._owner = head, rest, remember, owner
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = bytes(self._head[self._position : self._position + len(buffer)])
        if not data:
            data = self._rest.read(len(buffer))
            if self._remember:
                self._head += data
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if self._owner and not self._remember:
            self._rest.close()
        super().close()


def _open_pipe(path: str) -> BinaryIO:
    # Unbuffered, since a thread that waits inside a buffered stdin aborts Python at its exit.
    if path == STDIN:
        return getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    return open(path, "rb", buffering=0)


@contextmanager
def spool_stdin(X: Any, folder: str | None = None) -> Iterator[Any]:
    """`X` with stdin and other pipes replaced by temporary files, which are removed afterwards."""
    if not is_paths(X) or not any(map(is_pipe, given_paths(X))):
        yield X
        return
    with tempfile.TemporaryDirectory(prefix="bfr-gpu-", dir=folder) as spool:
        paths = given_paths(X)
        for i, path in enumerate(paths):
            if is_pipe(path):
                paths[i] = os.path.join(spool, "stdin" if path == STDIN else f"pipe-{i}")
                with Pipe(path, FormatOptions()).open(last=True) as pipe:
                    _save(pipe, paths[i])
        yield paths


def _save(pipe: BinaryIO, path: str) -> None:
    try:
        with open(path, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot copy the input to {path}: {error.strerror}. "
            "Set TMPDIR to a folder with room for it.",
        ) from error


class FileShard(Shard):
    """A shard in one of the file formats."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.name = file.name
        self.path = None if file.path == STDIN else file.name
        self.rereadable = file.seekable
        with self.reading():
            self.inspect()

    @abstractmethod
    def inspect(self) -> None:
        """Set `header`, reading as little as possible."""

    def fingerprint(self, layout: Layout) -> str:
        return self.file.fingerprint()

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError, MemoryError):
            raise
        except _LIBRARY_ERRORS as error:
            raise ValueError(
                f"Cannot read {self.name}, which may be truncated or damaged: {error}"
            ) from error
