"""Outputs that appear whole or not at all, and never replace an input."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

StrPath = str | os.PathLike[str]
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_output(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse an output that cannot be written, before any work is done for it."""
    if "://" in os.fspath(path):
        raise ValueError(f"Cannot write {path}: an output must be a local file.")
    target = _resolve(path)
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"Cannot write {path}: the folder {folder} does not exist.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise ValueError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    for given in inputs:
        source = _resolve(given)
        is_same = os.path.exists(source) and os.path.exists(target)
        if (is_same and os.path.samefile(source, target)) or target.startswith(source + os.sep):
            raise ValueError(
                f"Cannot write {path}: that would change the input {given}. Choose another name."
            )
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write {path}: the folder {folder} is not writable.")


@contextmanager
def atomic_output(path: StrPath, inputs: Iterable[StrPath] = ()) -> Iterator[BinaryIO]:
    """A binary file that takes the name `path` when the block ends without an error."""
    check_output(path, inputs)
    target = _resolve(path)
    folder, name = os.path.split(target)
    # The leading dot keeps it out of the shards of a folder that is being read.
    temporary = os.path.join(folder, f".{name[:40]}.{secrets.token_hex(6)}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(OSError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(
            error.errno,
            f"Cannot write {path}: {os.strerror(error.errno)}. Nothing was changed. "
            "Free some space, or write to another disk.",
        ) from error
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _resolve(path: StrPath) -> str:
    return os.path.realpath(os.path.expanduser(os.fspath(path).removeprefix("file://")))
