"""Kernels that list a row's scores: all of them, or the lowest few."""

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, inlined, inner, kernel
from bfr_gpu.backends.numba.direct import score_all, transpose
from bfr_gpu.backends.numba.machine import address, advance, first_bit
from bfr_gpu.backends.numba.simd import (
    bits,
    filled,
    four_columns,
    lane_count,
    load,
    minimum,
    root,
    store,
)
from bfr_gpu.backends.numba.tables import Direct
from bfr_gpu.backends.numba.tiles import TILE, Rows, fetch_tile, next_block, present, widen

CHUNK = 64  # centres scored at once, so that their scores stay in the cache


@inner
def _write_scores(
    scores: Pointer, count: int, size: int, unit: float, take_root: bool, out: Pointer, k: int
) -> None:
    """Transpose a chunk of scores into the output's rows."""
    for at in range(0, size * TILE, 8):
        values = load(scores, at, 8) * (1 / unit)
        store(scores, at, root(values) if take_root else values)
    step = lane_count(four_columns(scores, 0, 0)[0])
    whole_rows, whole = count - count % 4, size - size % step
    for row in range(0, whole_rows, 4):
        for i in range(0, whole, step):
            a, b, c, e = four_columns(scores, i * TILE + row, TILE)
            store(out, row * k + i, a)
            store(out, (row + 1) * k + i, b)
            store(out, (row + 2) * k + i, c)
            store(out, (row + 3) * k + i, e)
    for row in range(count):
        for i in range(whole if row < whole_rows else 0, size):
            out[row * k + i] = scores[i * TILE + row]


@kernel
def score_blocks(
    tickets: np.ndarray,
    rows: Rows,
    direct: Direct,
    ids: np.ndarray,
    take_root: bool,
    out: np.ndarray,
    stage: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill `out` with every score, in float64 throughout."""
    scores, k, d = address(scratch), len(ids), rows.d
    columns = advance(scores, (CHUNK + 4) * TILE)
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        for start in range(first_tile * TILE, last_tile * TILE, TILE):
            count = min(TILE, rows.n - start)
            widen(rows, start, count, address(stage))
            transpose(address(stage), count, d, direct, columns)
            for first in range(0, k, CHUNK):
                size, target = min(CHUNK, k - first), advance(address(out), start * k + first)
                score_all(columns, count, d, direct, advance(address(ids), first), size, scores)
                _write_scores(scores, count, size, direct.unit, take_root, target, k)


@inlined
def _insert(distances: Pointer, indices: Pointer, count: int, distance: float, index: int) -> None:
    at = count - 1
    while at > 0 and distances[at - 1] > distance:
        distances[at], indices[at] = distances[at - 1], indices[at - 1]
        at -= 1
    distances[at], indices[at] = distance, index


@kernel
def neighbour_blocks(
    tickets: np.ndarray,
    rows: Rows,
    direct: Direct,
    ids: np.ndarray,
    indices: np.ndarray,
    distances: np.ndarray,
    stage: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Keep each row's lowest scores, in order. `distances` starts out infinite."""
    worst, wanted, d = address(scratch), indices.shape[1], rows.d
    scores = advance(worst, TILE)
    columns = advance(scores, (CHUNK + 4) * TILE)
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        for tile in range(first_tile, last_tile):
            values, start, count = fetch_tile(rows, tile, address(stage))
            transpose(values, count, d, direct, columns)
            store(worst, 0, filled(load(worst, 0, TILE), np.inf))
            for first in range(0, len(ids), CHUNK):
                size = min(CHUNK, len(ids) - first)
                score_all(columns, count, d, direct, advance(address(ids), first), size, scores)
                for i in range(size):
                    line = minimum(load(scores, i * TILE, TILE), 3e38)
                    closer = bits(line < load(worst, 0, TILE)) & present(count)
                    while closer:
                        row = first_bit(closer)
                        closer &= closer - 1
                        at, score = (start + row) * wanted, min(scores[i * TILE + row], 3e38)
                        kept = advance(address(distances), at)
                        _insert(kept, advance(address(indices), at), wanted, score, first + i)
                        worst[row] = kept[wanted - 1]
