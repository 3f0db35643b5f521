"""Whatever goes wrong becomes one line and an exit status."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any

import typer

from bfr_gpu.cli.spelling import as_options
from bfr_gpu.cli.terminal import OutputError, note, remark

_TRACEBACK = "BFR_GPU_TRACEBACK"
_EXTRAS = {"matplotlib": "plot", "dask": "dask", "distributed": "dask"}


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised so that temporary files are removed as they are on Ctrl-C."""


def explained(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**values: Any) -> None:
        try:
            with _warnings_as_notes(), _sigterm_raised():
                command(**values)
        except (Exception, KeyboardInterrupt) as error:
            if os.environ.get(_TRACEBACK):
                raise
            raise typer.Exit(report_failure(error)) from None

    return run


def report_failure(error: BaseException) -> int:
    """Print the one line, and return the exit status."""
    if isinstance(error, OutputError):
        _abandon_stdout()
    remark(" ".join([_describe(error), *getattr(error, "__notes__", ())]))
    if isinstance(error, KeyboardInterrupt):
        return 128 + (signal.SIGTERM if isinstance(error, Terminated) else signal.SIGINT)
    return 1


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    return f"Error: {_one_line(_cause(error))}"


def _cause(error: BaseException) -> str:
    text = str(error)
    if isinstance(error, MemoryError) and "memory_limit" not in text:
        return "Out of memory. Lower --memory-limit or --batch-size, or use fewer clusters."
    if isinstance(error, ModuleNotFoundError) and error.name and "pip install" not in text:
        package = error.name.partition(".")[0]
        wanted = f"'bfr-gpu[{_EXTRAS[package]}]'" if package in _EXTRAS else package
        return f"This needs {package}, which is not installed: pip install {wanted}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    if text and isinstance(error, ValueError | OSError | RuntimeError | ImportError | MemoryError):
        return text
    return f"Unexpected {type(error).__name__}: {text}. Set {_TRACEBACK}=1 to see where."


def _one_line(message: str) -> str:
    return as_options(" ".join(line.strip() for line in message.split("\n") if line.strip()))


def _abandon_stdout() -> None:
    """Python would otherwise try the same write again at exit, and complain."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    seen: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            note(_one_line(str(message)))

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextmanager
def _sigterm_raised() -> Iterator[None]:
    def terminate(*_: Any) -> None:
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
