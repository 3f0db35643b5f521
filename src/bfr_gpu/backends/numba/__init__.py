"""The CPU back end: allocates, and launches the kernels of this package on threads."""

from typing import Any

import numpy as np

from bfr_gpu.backends.numba.assign import ROW_SCRATCH, Outputs, assign_blocks
from bfr_gpu.backends.numba.blending import blend_blocks
from bfr_gpu.backends.numba.lottery import clip_costs, draw_blocks, list_bits
from bfr_gpu.backends.numba.noting import keep_basis, notes_for, with_noted_totals
from bfr_gpu.backends.numba.padding import aligned_zeros
from bfr_gpu.backends.numba.pairwise import CHUNK, neighbour_blocks, score_blocks
from bfr_gpu.backends.numba.panels import Screen, no_screen
from bfr_gpu.backends.numba.screen import scratch_size
from bfr_gpu.backends.numba.tables import NO_GRID, Grid, Layouts
from bfr_gpu.backends.numba.threads import block_count, run_blocks
from bfr_gpu.backends.numba.tiles import SLACK, TILE, Rows, as_tiles, working_type
from bfr_gpu.backends.numba.totals import (
    COST,
    N_INVALID,
    PEAK,
    add_up,
    copy_room,
    empty_totals,
    with_copies,
)
from bfr_gpu.backends.numba.unit import normalise_blocks
from bfr_gpu.backends.numpy import NumpyBackend, drawn_rows
from bfr_gpu.backends.protocol import Assignment, Draw, Lottery, Memo, Moments, Shortlist, Table

_NOTHING = np.empty(0)
_NO_GROUPS = np.empty(0, np.int32)
_SMALL_TABLE = 1600  # scanning one in full is quicker than sorting rows for a shortlist


def _stage(d: int, dtype: Any, tiles: int = 1) -> np.ndarray:
    return aligned_zeros(tiles * (TILE * d + SLACK), dtype)


def _columns_size(d: int) -> int:
    """For a transposed tile."""
    return (d + 4) * TILE


def _writable(weights: np.ndarray | None) -> np.ndarray:
    """Read-only weights would make Numba compile each kernel a second time."""
    if weights is None:
        return _NOTHING
    return weights if weights.flags.carray else weights.copy()


def _tiles(rows: np.ndarray, k: int, shortlist: Shortlist | None) -> tuple[Rows, Any, np.ndarray]:
    """The rows in tiles, each row's group, and each group's candidates."""
    if shortlist is None or shortlist.candidates.shape[1] >= k:
        return as_tiles(rows, working_type(rows)), _NO_GROUPS, np.arange(k, dtype=np.int32)[None]
    groups, candidates = shortlist
    return (
        as_tiles(rows, working_type(rows), groups, len(candidates)),
        groups,
        np.ascontiguousarray(candidates),
    )


def _integer_scans(
    layouts: Layouts, n: int, compared: int, working: np.dtype
) -> tuple[Grid, Screen]:
    """The grid for narrow rows or the screen for wide ones, once enough rows repay its layout."""
    k, d = layouts.k, layouts.d
    layouts.rows_scanned += n
    if compared == k and layouts.rows_scanned >= 2048:
        if d >= 64 and k >= (48 if d <= 128 else 24):
            return NO_GRID, layouts.screen(working)
        if 2 <= d <= 128 and k >= 8 and layouts.rows_scanned * k * d >= 4e6:
            return layouts.grid(working), no_screen(working)
    return NO_GRID, no_screen(working)


class NumbaBackend(NumpyBackend):
    """See `Backend` for what each operation means."""

    name = "numba"

    def normalise(self, rows: np.ndarray) -> np.ndarray:
        tiles, unit = as_tiles(rows, working_type(rows)), np.empty(rows.shape, working_type(rows))
        run_blocks(
            block_count(rows.size + 30 * len(rows)),
            lambda tickets: normalise_blocks(tickets, tiles, unit, _stage(tiles.d, unit.dtype)),
        )
        return unit

    def prepare(self, table: Table) -> Layouts:
        return Layouts(table)

    @np.errstate(invalid="ignore", over="ignore")
    def assign(
        self,
        rows: np.ndarray,
        prepared: Layouts,
        weights: np.ndarray | None = None,
        *,
        moments: bool = False,
        distances: bool = False,
        mahalanobis: bool = False,
        cost: bool = True,
        shortlist: Shortlist | None = None,
        out: np.ndarray | None = None,
        memo: Memo | None = None,
    ) -> Assignment:
        (n, d), k, working = rows.shape, prepared.k, working_type(rows)
        tiles, groups, candidates = _tiles(
            rows, k, shortlist if k * (d + 8) > _SMALL_TABLE else None
        )
        compared = candidates.shape[1]
        grid, screen = _integer_scans(prepared, n, compared, working)
        direct = prepared.direct(working)
        tables = (prepared.exact, direct, grid, screen)
        outputs = Outputs(
            _writable(weights),
            np.empty(n, np.int32) if out is None else out,
            np.empty(n) if distances else _NOTHING,
            np.empty(n) if mahalanobis else _NOTHING,
        )
        only_labels = weights is None and not (
            moments or distances or mahalanobis or prepared.table.cutoff < np.inf
        )
        notes = notes_for(
            memo if compared == k else None,
            prepared,
            with_moments=moments and weights is None,
            only_labels=only_labels,
        )
        cycles = n * (12 + 2 * d + compared * (d + 2) / 32)
        totals = with_copies(
            empty_totals(prepared, n, cycles, moments=moments, sorts_rejected=notes.summing), n
        )
        scratch = ROW_SCRATCH + max(
            _columns_size(d), TILE + scratch_size(screen), len(notes.moved) + 1
        )

        def work(tickets: np.ndarray) -> None:
            assign_blocks(
                tickets, tiles, *tables, groups, candidates, notes, only_labels, cost, outputs,
                totals, copy_room(totals), _stage(d, working, 2 if notes.needed else 1),
                aligned_zeros(scratch, np.float32),
            )  # fmt: skip

        run_blocks(len(totals.lines), work)
        peak = float(totals.lines[:, PEAK].max()) if distances else 0.0
        sums = add_up(totals, prepared)
        found = Assignment(
            labels=outputs.labels,
            distances=outputs.distances if distances else None,
            mahalanobis=outputs.mahalanobis if mahalanobis else None,
            weight=sums.weight,
            cost=float(sums.line[COST]),
            peak_cost=peak,
            n_invalid=int(sums.line[N_INVALID]),
            moments=sums.accepted if moments else None,
            evaluations=n * compared,
        )
        if memo is not None and notes.writing:
            keep_basis(memo, notes, prepared, direct.unit, sums)
        if memo is not None and notes.summed:
            return with_noted_totals(memo, prepared, found) or self.assign(rows, prepared, out=out)
        return found

    def clip_cost(
        self, found: Assignment, weights: np.ndarray | None, cap: float
    ) -> tuple[float, int]:
        below, above = clip_costs(found.distances, _writable(weights), float(cap))
        return below, int(above)

    @np.errstate(invalid="ignore", over="ignore")
    def draw(
        self,
        rows: np.ndarray,
        prepared: Layouts,
        weights: np.ndarray | None,
        found: Assignment,
        lottery: Lottery,
    ) -> Draw:
        n, d = rows.shape
        tiles, drawn = as_tiles(rows, working_type(rows)), np.empty(-(-n // TILE), np.int64)
        totals = empty_totals(prepared, n // 16, n * (4 + d / 16), moments=True)
        key = (lottery.key & 0xFFFFFFFF, lottery.key >> 32)
        odds = (float(lottery.per_cost), float(lottery.per_weight.max()))
        terms = (*odds, *key, int(lottery.first_row), bool(lottery.isolate_all))
        given = (found.labels, found.distances, _writable(weights), _writable(lottery.per_weight))

        def work(tickets: np.ndarray) -> None:
            draw_blocks(
                tickets, tiles, prepared.exact, *given, terms, drawn, totals,
                _stage(d, working_type(rows)), np.empty(6 * TILE, np.int64),
            )  # fmt: skip

        run_blocks(len(totals.lines), work)
        positions = np.empty(np.bitwise_count(drawn.view(np.uint64)).sum(), np.int64)
        list_bits(drawn, positions)
        fringe = add_up(totals, prepared).accepted
        return drawn_rows(rows, weights, found, lottery, positions, fringe)

    def scores(self, rows: np.ndarray, prepared: Layouts, *, root: bool = False) -> np.ndarray:
        (n, d), k, wide = rows.shape, prepared.k, np.dtype(np.float64)
        tiles = as_tiles(rows, wide)
        direct, ids = prepared.direct(wide, np.float64), np.arange(k, dtype=np.int32)
        out = np.empty((n, k))

        def work(tickets: np.ndarray) -> None:
            scratch = aligned_zeros((CHUNK + 4) * TILE + _columns_size(d))
            score_blocks(tickets, tiles, direct, ids, root, out, _stage(d, wide), scratch)

        run_blocks(block_count(n * (d + k * (3 + d / 16))), work)
        return out

    @np.errstate(invalid="ignore", over="ignore")
    def blend(
        self,
        rows: np.ndarray,
        prepared: Layouts,
        weights: np.ndarray,
        shortlist: Shortlist | None = None,
    ) -> tuple[Moments, float, int]:
        (n, d), working = rows.shape, working_type(rows)
        tiles, groups, candidates = _tiles(rows, prepared.k, shortlist)
        compared, tables = candidates.shape[1], (prepared.exact, prepared.direct(working))
        cycles = n * (50 + 2 * d + compared * (d + 16) / 16)
        totals = empty_totals(prepared, n, cycles, moments=True)
        scratch = ROW_SCRATCH + (compared + 4) * TILE + _columns_size(d)

        def work(tickets: np.ndarray) -> None:
            blend_blocks(
                tickets, tiles, *tables, groups, candidates, _writable(weights), totals,
                _stage(d, working), aligned_zeros(scratch, np.float32),
            )  # fmt: skip

        run_blocks(len(totals.lines), work)
        sums = add_up(totals, prepared)
        return sums.accepted, float(sums.line[COST]), n * compared

    def neighbours(
        self, queries: np.ndarray, points: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        (n, d), wide = queries.shape, np.dtype(np.float64)
        tiles = as_tiles(np.ascontiguousarray(queries), wide)
        direct = Layouts(Table(points.astype(wide, copy=False))).direct(wide)
        ids = np.arange(len(points), dtype=np.int32)
        indices, distances = np.zeros((n, count), np.int32), np.full((n, count), np.inf)

        def work(tickets: np.ndarray) -> None:
            scratch = aligned_zeros((CHUNK + 5) * TILE + _columns_size(d), np.float32)
            neighbour_blocks(
                tickets, tiles, direct, ids, indices, distances, _stage(d, wide), scratch
            )

        run_blocks(block_count(n * (200 * count + len(points) * (d + 4) / 32)), work)
        return indices, distances / direct.unit
