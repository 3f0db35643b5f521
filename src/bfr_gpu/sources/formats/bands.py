"""Read a table that is stored by column, and too wide for memory, a few columns at a time."""

import errno
import tempfile
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, pairwise

import pyarrow as pa

from bfr_gpu.sources.columns import Layout
from bfr_gpu.sources.shards import MIB

Batches = Iterator[pa.RecordBatch]


def cut_into_bands(layout: Layout, held: Mapping[str, int], block_bytes: int) -> list[list[str]]:
    """The columns to read together, given the bytes that reading each one holds.

    The kept columns all come first, so only numbers go through the temporary file.
    """
    if not layout.frugal:
        return [layout.needed]
    most, bands = max(8 * block_bytes, 8 * MIB), [list(layout.kept.names)]
    size = sum(held[name] for name in bands[0])
    for name in [name for name in layout.widths if name not in bands[0]]:
        if bands[-1] and size + held[name] > most:
            bands.append([])
            size = 0
        bands[-1].append(name)
        size += held[name]
    return bands


def largest_band(bands: list[list[str]], held: Mapping[str, int]) -> int:
    return max(sum(held[name] for name in band) for band in bands)


def read_bands(bands: list[list[str]], read: Callable[[list[str]], Batches], shard: str) -> Batches:
    """Join the bands side by side. `read` gives each at least one batch, cut at the same rows."""
    if len(bands) == 1:
        yield from read(bands[0])
        return
    try:
        with tempfile.TemporaryFile(prefix="bfr-gpu-") as spool:
            ends = [0]
            for batches in map(read, bands[1:]):
                first = next(batches)
                with pa.ipc.new_stream(spool, first.schema) as writer:
                    for batch in chain([first], batches):
                        writer.write_batch(batch)
                ends.append(spool.tell())
            del first, batch  # a slice holds its whole band
            whole = pa.PythonFile(spool, "r")
            spooled = [pa.ipc.open_stream(whole.get_stream(a, b - a)) for a, b in pairwise(ends)]
            for parts in zip(read(bands[0]), *spooled, strict=True):
                columns = [column for part in parts for column in part.columns]
                yield pa.record_batch(columns, [n for part in parts for n in part.schema.names])
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise ValueError(
            f"{shard} is too wide for memory_limit, and {tempfile.gettempdir()} has no room for a "
            "copy of some of its rows. Raise memory_limit, or set TMPDIR to a folder with room."
        ) from error
