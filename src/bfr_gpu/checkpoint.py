"""Save a fit as it goes, and resume it. docs/long-jobs.md describes the behaviour."""

import glob
import hashlib
import os
import signal
import threading
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from time import monotonic, time
from typing import Any, NamedTuple, Self

import numpy as np

from bfr_gpu.algorithm.state import State
from bfr_gpu.fitted import Fitted
from bfr_gpu.outputs.atomic import StrPath, check_output
from bfr_gpu.reading import Batch, Reader
from bfr_gpu.sources.paths import given_paths
from bfr_gpu.storage.archive import read_archive, require, write_archive
from bfr_gpu.storage.arrays import state_arrays, under
from bfr_gpu.storage.models import read_stream
from bfr_gpu.storage.parameters import default_parameters, encode_parameters

# The last two act only through the load size and the sample size, which are compared instead.
_FREE_TO_CHANGE = ("verbose", "compute_labels", "label_outliers", "memory_limit", "batch_size")
_MOST_CHANGES_NAMED = 5
_WEIGHTS_AT_ONCE = 1 << 17


class _Progress(NamedTuple):
    state: State
    trail: str = ""
    finished: bool = False


class Checkpointer:
    """Surrounds one pass. Read through its `reader`, and call `after_load` after each load."""

    def __init__(
        self, path: StrPath, every: float, params: dict[str, Any], held: Fitted, reader: Reader
    ) -> None:
        if not (isinstance(every, int | float | np.number) and every >= 0):
            raise ValueError(f"checkpoint_every must be 0 or more seconds, not {every!r}.")
        check_output(path, reader.source.paths)
        self._path, self._every, self._held = path, every, held
        self._target = os.path.realpath(given_paths(path)[0])
        self._job = _parameter_facts(params) | _input_facts(held, reader)
        self._position = _Position()
        self.reader = _ResumingReader(**vars(reader), position=self._position)
        self._read = self._resumable = self._saved = _Progress(held.state)
        self._saved_at = monotonic()
        self._saving = self._signalled = False
        self._previous_handler: Any = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGTERM)
            # None is a handler set outside Python, which could not be put back.
            if handler not in (None, signal.SIG_IGN):
                self._previous_handler = handler
                signal.signal(signal.SIGTERM, self._on_sigterm)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            # A pipe whose writer has died also ends without an error.
            if error is None and self.reader.source.rereadable and not self._read.finished:
                self._resumable = self._read._replace(finished=True)
            self._save()
        except OSError as failure:
            if error is None:
                raise
            error.add_note(f"The checkpoint could not be brought up to date: {failure}")
        finally:
            if self._previous_handler is not None:
                signal.signal(signal.SIGTERM, self._previous_handler)

    def resume(self) -> State:
        """The state in the file, or the empty one if there is no file."""
        if os.path.exists(self._target):
            self._read = self._resumable = self._saved = self._load()
            _, self._position.trail, self._position.finished = self._saved
        _remove_stale_temporaries(self._target)
        return self._saved.state

    def after_load(self, state: State) -> None:
        self._read = _Progress(state, self._position.trail)
        # A short load is the last one, or else comes just before a failure. An unbroken run
        # would not stop there, so it counts only once the pass has ended well.
        if state.rows_read % self.reader.batch_size == 0:
            self._resumable = self._read
            if monotonic() - self._saved_at >= self._every:
                self._save()

    def _load(self) -> _Progress:
        held = self._held
        with read_archive(self._path, "checkpoint") as archive:
            changes = _changes(archive.field("job", dict), self._job)
            if not changes:
                state = read_stream(archive, held.state.n_features, held.fixed, held.sample_size)
                n_rows = self.reader.source.n_rows
                require(n_rows is None or state.rows_read <= n_rows, "it is past the last row")
                return _Progress(
                    state, archive.field("trail", str), archive.field("finished", bool)
                )
        raise _refusal(self._path, changes)

    def _save(self) -> None:
        state, trail, finished = progress = self._resumable
        if progress is self._saved:
            return
        header = {"job": self._job, "trail": trail, "finished": finished}
        self._saving = True
        try:
            write_archive(self._path, "checkpoint", header, under("state", state_arrays(state)))
            self._saved, self._saved_at = progress, monotonic()
        finally:
            self._saving = False
            if self._signalled:
                self._signalled = False
                self._pass_on_sigterm()

    def _on_sigterm(self, number: int, frame: Any) -> None:
        """States never change, so one can be saved at any moment but during another save."""
        if self._saving:
            self._signalled = True
            return
        try:
            self._save()
        finally:
            self._pass_on_sigterm()

    def _pass_on_sigterm(self) -> None:
        signal.signal(signal.SIGTERM, self._previous_handler)
        signal.raise_signal(signal.SIGTERM)
        # The program's own handler has chosen to go on.
        self._previous_handler = signal.signal(signal.SIGTERM, self._on_sigterm)


@dataclass
class _Position:
    """How far the input has been read, besides the number of rows."""

    trail: str = ""  # of a read-once input: a hash of the first and last row of every load
    finished: bool = False


@dataclass(frozen=True)
class _ResumingReader(Reader):
    """Reads nothing of a finished pass, and checks that a read-once input is the same again."""

    position: _Position = field(default_factory=_Position)

    def batches(
        self, action: str, start: int = 0, *, kept: bool = False
    ) -> Generator[Batch, None, None]:
        if not self.source.rereadable:
            batches: Any = super().batches(action, 0, kept=kept)
            with closing(batches):
                self._replay(batches, start)
                for batch in batches:
                    self.position.trail = _extended(self.position.trail, batch)
                    yield batch
        elif not self.position.finished:
            yield from super().batches(action, start, kept=kept)

    def _replay(self, batches: Iterator[Batch], start: int) -> None:
        trail, seen = "", 0
        while seen < start and (batch := next(batches, None)) is not None:
            trail, seen = _extended(trail, batch), seen + len(batch.rows)
        if seen != start or trail != self.position.trail:
            raise _refusal("the checkpoint", [f"the input's first {start:,} rows are not the same"])


def _extended(trail: str, batch: Batch) -> str:
    ends = [float(value) for row in (0, -1) for value in batch.rows[row].tolist()]
    return hashlib.sha256(f"{trail}{ends}".encode()).hexdigest()


def _parameter_facts(params: dict[str, Any]) -> dict[str, Any]:
    encoded = encode_parameters(params)[0]
    return {name: value for name, value in encoded.items() if name not in _FREE_TO_CHANGE}


def _input_facts(held: Fitted, reader: Reader) -> dict[str, Any]:
    return {
        **{f"the input ({name})": fact for name, fact in reader.source.fingerprint().items()},
        "the number of columns": int(held.state.n_features),
        "sample_weight": _describe_weights(reader.weights),
        "the load size (batch_size)": int(reader.batch_size),
        "the rows sampled (sample_size)": int(held.sample_size),
    }


def _describe_weights(weights: np.ndarray | None) -> str | None:
    if weights is None:
        return None
    checksum = 0
    for low in range(0, len(weights), _WEIGHTS_AT_ONCE):
        part = np.ascontiguousarray(weights[low : low + _WEIGHTS_AT_ONCE], "<f8")
        checksum = zlib.crc32(part.data, checksum)
    return f"{len(weights)} weights, checksum {checksum}"


def _changes(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    saved = _parameter_facts(default_parameters()) | saved
    return [
        f"{name} was {saved.get(name)!r} and is now {now.get(name)!r}"
        for name in now | saved
        if saved.get(name) != now.get(name)
    ]


def _refusal(path: StrPath, changes: list[str]) -> ValueError:
    named, others = changes[:_MOST_CHANGES_NAMED], len(changes) - _MOST_CHANGES_NAMED
    return ValueError(
        f"Cannot resume from {path}: {'; '.join(named)}{f'; and {others} more' * (others > 0)}. "
        "Undo the change, or delete the checkpoint to start again."
    )


def _remove_stale_temporaries(target: str) -> None:
    """Those that `atomic_output` had open when an earlier run was killed."""
    folder, name = os.path.split(target)
    # They hold only the start of a long name, so a fresh one may be another job's.
    least_age = 600 if len(name) >= 40 else -np.inf
    stem = glob.escape(os.path.join(folder, f".{name[:40]}."))
    for path in glob.glob(f"{stem}{'[0-9a-f]' * 12}.tmp"):
        with suppress(OSError):
            if time() - os.path.getmtime(path) > least_age:
                os.unlink(path)
