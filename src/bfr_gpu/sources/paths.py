"""From paths, folders, globs and URLs to a list of files."""

import glob
import os
import re
from collections.abc import Mapping
from typing import Any

STDIN = "-"
_DATA_SUFFIX = re.compile(
    r"\.(npy|parquet|parq|pq|arrows?|feather|ipc|h5|hdf5?|zarr"
    r"|(csv|tsv|tab|txt|dat|data)(\.(gz|bz2|xz|zst|zip))?)$",
    re.IGNORECASE,
)
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def is_paths(X: Any) -> bool:
    several = X if isinstance(X, list | tuple) and X else [X]
    return all(isinstance(item, str | os.PathLike) for item in several)


def given_paths(X: Any) -> list[str]:
    paths = [os.fspath(item) for item in (X if isinstance(X, list | tuple) else [X])]
    return [os.path.expanduser(path.removeprefix("file://")) for path in paths]


def is_url(path: str) -> bool:
    return "://" in path


def is_pipe(path: str) -> bool:
    """Whether reading the path uses it up, as with stdin or a shell's `<(command)`."""
    if path == STDIN:
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def list_shards(X: Any, storage_options: Mapping[str, Any] | None = None) -> list[str]:
    """The files of `X`. Folders and globs expand in natural order, and a list keeps its order."""
    return find_files(X, storage_options)[0]


def find_files(X: Any, storage_options: Mapping[str, Any] | None) -> tuple[list[str], list[str]]:
    """The data files, and the other files that were found in folders."""
    files: list[str] = []
    ignored: list[str] = []
    for path in given_paths(X):
        if path == STDIN:
            files.append(path)
            continue
        tree = _RemoteTree(path, storage_options) if is_url(path) else _LocalTree(path)
        found: list[str] = []
        for match in tree.matches():
            inside = _walk(tree, match)
            data = [name for name in inside if _DATA_SUFFIX.search(name)] or inside
            ignored += [tree.address(name) for name in sorted(set(inside) - set(data))]
            found += data
        if not found:
            raise FileNotFoundError(f"No data file was found at {path}.")
        files += [tree.address(name) for name in sorted(set(found), key=_natural_key)]
    return files, ignored


class _LocalTree:
    def __init__(self, path: str) -> None:
        self._path = path

    def matches(self) -> list[str]:
        if os.path.exists(self._path):
            return [self._path]
        return _visible(glob.glob(self._path, recursive=True), self._path)

    def children(self, path: str) -> list[str] | None:
        if not os.path.isdir(path):
            return None
        return [os.path.join(path, name) for name in os.listdir(path)]

    def address(self, path: str) -> str:
        return path


class _RemoteTree:
    def __init__(self, url: str, storage_options: Mapping[str, Any] | None) -> None:
        import fsspec

        self._url = url
        self._fs, self._path = fsspec.url_to_fs(url, **(storage_options or {}))

    def matches(self) -> list[str]:
        if self._fs.exists(self._path):
            return [self._path]
        return _visible(self._fs.glob(self._path), self._path)

    def children(self, path: str) -> list[str] | None:
        if self._fs.isfile(path):
            return None
        names = (name.rstrip("/") for name in self._fs.ls(path, detail=False))
        return [name for name in names if name != path.rstrip("/")]

    def address(self, path: str) -> str:
        if path == self._path:
            return self._url
        _, chained, outer = self._url.partition("::")
        return self._fs.unstrip_protocol(path) + chained + outer


def _walk(tree: _LocalTree | _RemoteTree, path: str) -> list[str]:
    children = tree.children(path)
    if children is None or any(os.path.basename(name) in _ZARR_MARKERS for name in children):
        return [path]
    return [name for child in _visible(children) for name in _walk(tree, child)]


def _visible(paths: list[str], pattern: str = "") -> list[str]:
    """Without the markers and checksums of Spark and the like, unless the pattern asks."""
    if os.path.basename(pattern).startswith(("_", ".")):
        return paths
    return [path for path in paths if not os.path.basename(path).startswith(("_", "."))]


def _natural_key(path: str) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path
