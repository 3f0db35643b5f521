"""The fused kernel: pick, test and accumulate while a tile is in the cache."""

from typing import NamedTuple

import numpy as np

from bfr_gpu.backends.numba.compiling import Pointer, inlined, kernel
from bfr_gpu.backends.numba.exact import measure, score_of, settle, tile_cost
from bfr_gpu.backends.numba.machine import address, advance, count_bits, first_bit, prefetch
from bfr_gpu.backends.numba.noting import Notes
from bfr_gpu.backends.numba.panels import Screen
from bfr_gpu.backends.numba.picking import pick
from bfr_gpu.backends.numba.recalling import add_changes, copy_picks, recall_tile, write_notes
from bfr_gpu.backends.numba.screen import COARSE_SAVES, FINE_SAVES, screen_tile
from bfr_gpu.backends.numba.simd import filled, load, store, view
from bfr_gpu.backends.numba.tables import Direct, Exact, Grid
from bfr_gpu.backends.numba.tiles import TILE, Rows, fetch_tile, next_block
from bfr_gpu.backends.numba.totals import (
    Totals,
    accept_tile,
    add_rows,
    fold_copies,
    judge,
    open_copies,
    open_line,
)

# In 4-byte values: three float64, a label, a gap and a note per row precede the scans' space.
ROW_SCRATCH = 9 * TILE
_REST = 32  # tiles, before an integer scan that did not pay is tried again
_LEAST_AHEAD = 2048  # values: nearer ones would not arrive from memory in time


class Outputs(NamedTuple):
    """Per-row arrays; those not wanted are empty."""

    weights: np.ndarray
    labels: np.ndarray
    distances: np.ndarray
    mahalanobis: np.ndarray


@inlined
def tile_candidates(rows: Rows, start: int, groups: np.ndarray, candidates: np.ndarray) -> Pointer:
    group = groups[rows.order[start]] if len(rows.order) else 0
    return advance(address(candidates), group * candidates.shape[1])


@inlined
def gather_tile(source: np.ndarray, rows: Rows, start: int, count: int, target: Pointer) -> None:
    if count == TILE and not len(rows.order):
        store(target, 0, load(address(source), start, TILE))
    else:
        for i in range(count):
            target[i] = source[rows.order[start + i] if len(rows.order) else start + i]


@inlined
def _scatter_tile(source: Pointer, rows: Rows, start: int, count: int, array: np.ndarray) -> None:
    target = address(array)
    if len(rows.order):
        order = advance(address(rows.order), start)
        for i in range(count):
            target[order[i]] = source[i]
    elif count == TILE:
        store(target, start, load(source, 0, TILE))
        # Stores finish in order, so one that waited for memory would hold up the next tile's.
        for i in range(0, TILE, 64 // array.itemsize):
            prefetch(target, start + 2 * TILE + i)
    else:
        for i in range(count):
            target[start + i] = source[i]


@inlined
def _scan_tile(
    values: Pointer,
    count: int,
    d: int,
    tables: tuple[Exact, Direct, Grid],
    on_grid: bool,
    ids: Pointer,
    n_ids: int,
    columns: Pointer,
    picked: Pointer,
    noting: bool,
    gaps: Pointer,
    ahead: int,
) -> tuple[bool, bool]:
    """Write each row's best centre, and fetch as many values `ahead` unless that is 0.

    Returns whether the grid was tried and proved too coarse, and whether all rows are surely valid.
    """
    (exact, direct, grid), results = tables, (columns, picked, noting, gaps)
    too_coarse, valid = False, True
    while True:
        unsure = pick(values, count, d, direct, grid, on_grid, ids, n_ids, *results, ahead)
        if not on_grid or count_bits(unsure) <= 1 + d // 4:
            break
        on_grid, too_coarse = False, True
    if n_ids < len(exact.bias):
        for i in range(count):
            picked[i] = ids[picked[i]]
    while unsure:
        i = first_bit(unsure)
        picked[i] = settle(advance(values, i * d), exact, ids, n_ids)
        valid &= score_of(advance(values, i * d), exact, picked[i]) < np.inf
        unsure &= unsure - 1
    return too_coarse, valid


@kernel
def assign_blocks(
    tickets: np.ndarray,
    rows: Rows,
    exact: Exact,
    direct: Direct,
    grid: Grid,
    screen: Screen,
    groups: np.ndarray,
    candidates: np.ndarray,
    notes: Notes,
    only_labels: bool,
    wants_cost: bool,
    out: Outputs,
    totals: Totals,
    copy_room: np.ndarray,
    stage: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill `out`, and a line of `totals` per block. To read notes, `stage` holds two tiles."""
    near = view(address(scratch), np.float64)
    scaled, weights = advance(near, TILE), advance(near, 2 * TILE)
    labels = view(advance(near, 3 * TILE), np.int32)
    gaps, words = advance(address(scratch), 7 * TILE), advance(labels, 2 * TILE)
    space, d, n_ids = advance(address(scratch), ROW_SCRATCH), rows.d, candidates.shape[1]
    gathered = advance(address(stage), len(stage) // 2)
    costs_only = only_labels and not (notes.writing or notes.summed)
    skips_cost = costs_only and not wants_cost
    notes_suffice = notes.summed and not len(notes.moved)
    # The screen fetches ahead by itself, in step with its longer work.
    ahead = 0 if screen.size else max(TILE * d, _LEAST_AHEAD)
    store(weights, 0, filled(load(weights, 0, TILE), 1.0))
    while True:
        block, first_tile, last_tile = next_block(tickets, rows.n_tiles)
        if block < 0:
            return
        kept = open_line(totals, block)
        line, rest, coarse_rest = open_copies(totals, kept, copy_room), 0, 0
        for tile in range(first_tile, last_tile):
            if notes_suffice and copy_picks(notes, rows, tile * TILE, out.labels):
                continue
            values, start, count = fetch_tile(rows, tile, address(stage))
            ids, full = tile_candidates(rows, start, groups, candidates), count == TILE
            results = (space, labels, notes.writing, gaps)
            done, valid = n_ids == 1, False
            if done:
                store(labels, 0, filled(load(labels, 0, TILE), ids[0]))
            if notes.needed:
                gather_tile(notes.words, rows, start, count, words)
                done = recall_tile(
                    notes, words, values, count, d, exact, screen, ids, gathered, space, labels
                )
            # Crowded centres, or columns of very unequal size, leave a screen too coarse to pay.
            if not done and screen.coarse.words and coarse_rest <= 0:
                allowance = n_ids / COARSE_SAVES
                done = screen_tile(
                    values, count, d, screen, screen.coarse, exact, allowance, *results
                )
                coarse_rest = 0 if done else _REST
            if not done and screen.size and rest <= 0:
                allowance = n_ids / FINE_SAVES
                done = screen_tile(
                    values, count, d, screen, screen.fine, exact, allowance, *results
                )
                rest, coarse_rest = 0 if done else _REST, coarse_rest - 1
            if not done:
                tables, on_grid = (exact, direct, grid), grid.steps > 0 and rest <= 0
                coarse, valid = _scan_tile(
                    values, count, d, tables, on_grid, ids, n_ids, *results, ahead * skips_cost
                )
                rest = _REST if coarse else rest - 1
            cost = np.nan
            if costs_only and full:
                cost = 0.0 if skips_cost and valid else tile_cost(exact, values, d, labels, ahead)
            if notes.summed:
                add_changes(notes.mask, words, values, count, d, exact, labels, line)
            elif cost < np.inf:
                accept_tile(labels, cost, line, totals.spread)
            else:
                if len(out.weights):
                    gather_tile(out.weights, rows, start, count, weights)
                measure(exact, values, count, d, labels, near, scaled, ahead)
                if notes.writing:
                    write_notes(notes, labels, near, gaps, direct.unit, words)
                    _scatter_tile(words, rows, start, count, notes.words)
                slots = view(space, np.int32)
                judge(
                    count, labels, weights, near, scaled, exact.cutoff, line, totals.spread, slots
                )
            if totals.moments_at:
                add_rows(
                    exact, values, count, d, labels, weights, line, totals, view(space, np.int64)
                )
            _scatter_tile(labels, rows, start, count, out.labels)
            if len(out.distances):
                _scatter_tile(near, rows, start, count, out.distances)
            if len(out.mahalanobis):
                _scatter_tile(scaled, rows, start, count, out.mahalanobis)
        fold_copies(totals, kept, line)
