// Labels rows by float32 differences.
//
// A block takes TILE rows at a time, one to a thread:
//   1. Scan: the thread holds float32 sums for GROUP centres in registers, while the block moves
//      rows and centres through shared memory, COLUMNS at a time.
//   2. Measure: a team of lanes per row computes the picked centre's distances in float64.
//   3. Recheck: a warp per row whose pick is not proven scans every centre in float64.
#include "block.cuh"
#include "table.cuh"
#include "bounds.cuh"
#include "proof.cuh"

constexpr int COLUMNS = 32;
constexpr int PLANES = BY_PRECISION ? 2 : 1;  // places, then slopes
constexpr int QUADS = GROUP / 4;
constexpr float FARTHEST = 1e6f;

// With e = 2^-24, the computed differences are within 4e |place| + 6e sqrt(score) of the true ones,
// as vectors. Since (a + b)^2 <= (1 + h) a^2 + (1 + 1/h) b^2, taking h = 2^-16 gives
//   score >= sum * (1 - 2^-16 - (d + 16) 2e) - 2^-27 |place|^2.
__device__ inline float sum_factor(int d) { return 1 - 0x1p-16f - (d + 16) * 0x1p-23f; }
constexpr double PLACE_FACTOR = 0x1p-27;
constexpr double FLUSHED = 1e-25;  // in each column, to subnormals: 2^-126 times FARTHEST^2

// A warp per centre, padding included. terms is (groups, d, PLANES, GROUP).
extern "C" __global__ void pack_terms(const double* packed, long long padded, float* terms,
                                      float* constants) {
  const Table table(packed);
  for (long long j = first_of_warp() / WARP; j < padded; j += grid_threads() / WARP) {
    double slack = 0;
    for (int column = threadIdx.x % WARP; column < table.d; column += WARP) {
      const Term term(table, j, column);
      float* cell = terms + (j / GROUP * table.d + column) * PLANES * GROUP + j % GROUP;
      cell[0] = (float)term.place;
      if (BY_PRECISION) cell[GROUP] = (float)term.slope;
      slack += PLACE_FACTOR * term.place * term.place + FLUSHED;
    }
    slack = team_sum(slack, WARP);
    if (threadIdx.x % WARP == 0)
      constants[j] = j < table.k ? (float)(least_bias(table, j, 0x1p-21) - slack) : NEVER;
  }
}

struct Tile {
  float4 terms[COLUMNS * PLANES * QUADS];
  float values[COLUMNS][TILE + 1];  // the odd length spreads a row's writes over the banks
  long long row[TILE];
};

__device__ inline void stage_rows(Tile& tile, const Row* rows, const Table& table, int start,
                                  int width) {
  int lanes = 1;
  while (lanes < width) lanes *= 2;
  const int offset = threadIdx.x % lanes, column = start + offset;
  if (offset >= width) return;
  const double origin = table.origin[column], gain = table.gain[column];
#pragma unroll 4
  for (int slot = threadIdx.x / lanes; slot < TILE; slot += TILE / lanes) {
    // A slot past the end reads row 0, which keeps the loop free of branches.
    const long long row = max(tile.row[slot], 0LL);
    tile.values[offset][slot] = narrow(rows[row * table.d + column], origin, gain, FARTHEST);
  }
}

__device__ inline void add_square(float& sum, float value, float slope, float place) {
  const float gap = BY_PRECISION ? fmaf(value, slope, -place) : value - place;
  sum = fmaf(gap, gap, sum);
}

__device__ inline void add_columns(float (&sums)[GROUP], const Tile& tile, int width) {
  for (int offset = 0; offset < width; ++offset) {
    const float value = tile.values[offset][threadIdx.x];
    const float4* terms = tile.terms + offset * PLANES * QUADS;
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad) {
      const float4 place = terms[quad], slope = terms[(PLANES - 1) * QUADS + quad];
      add_square(sums[4 * quad], value, slope.x, place.x);
      add_square(sums[4 * quad + 1], value, slope.y, place.y);
      add_square(sums[4 * quad + 2], value, slope.z, place.z);
      add_square(sums[4 * quad + 3], value, slope.w, place.w);
    }
  }
}

__device__ inline Ranking rank(Tile& tile, const Row* rows, const Table& table, const float4* terms,
                               const float* constants) {
  Ranking ranking;
  const float factor = sum_factor(table.d);
  for (int first = 0; first < table.k; first += GROUP) {
    float sums[GROUP] = {};
    for (int start = 0; start < table.d; start += COLUMNS) {
      const int width = min(COLUMNS, table.d - start), quads = width * PLANES * QUADS;
      __syncthreads();
      if (first == 0 || table.d > COLUMNS) stage_rows(tile, rows, table, start, width);
      for (int at = threadIdx.x; at < quads; at += TILE) tile.terms[at] = terms[at];
      terms += quads;
      __syncthreads();
      add_columns(sums, tile, width);
    }
#pragma unroll
    for (int j = 0; j < GROUP; ++j)
      ranking.offer(fmaf(sums[j], factor, constants[first + j]), first + j);
  }
  return ranking;
}

// The whole warp finds one row's first centre of lowest float64 score.
__device__ inline int exact_pick(const Row* row, const Table& table) {
  double least = infinite();
  int pick = 0;
  for (int j = threadIdx.x % WARP; j < table.k; j += WARP) {
    const double score = table.scan_score(row, j);
    if (score < least) least = score, pick = j;
  }
  for (int gap = 1; gap < WARP; gap *= 2) {
    const double score = __shfl_xor_sync(ALL_LANES, least, gap);
    const int j = __shfl_xor_sync(ALL_LANES, pick, gap);
    if (score < least || (score == least && j < pick)) least = score, pick = j;
  }
  return pick;
}

__device__ inline void recheck(bool doubted, long long row, int& pick, Measure& sums,
                               const Row* rows, const Table& table) {
  for (unsigned lanes = __ballot_sync(ALL_LANES, doubted); lanes; lanes &= lanes - 1) {
    const int owner = __ffs(lanes) - 1;
    const int exact = exact_pick(rows + __shfl_sync(ALL_LANES, row, owner) * table.d, table);
    if (threadIdx.x % WARP == owner) pick = exact;
  }
  if (doubted) sums = table.measure(rows + row * table.d, pick);
}

// Takes the rows listed in `doubts`, or every row if that is null.
extern "C" __global__ void __launch_bounds__(TILE, 4)
    scan(const Row* __restrict__ rows, long long n_rows, const double* __restrict__ packed,
         const float4* __restrict__ terms, const float* __restrict__ constants,
         const long long* doubts, const double* weights, int* labels, double* distances,
         double* mahalanobis, double* packed_totals) {
  __shared__ Tile tile;
  const Table table(packed);
  const Totals totals(packed_totals, table);
  const long long count = doubts ? (long long)*totals.listed : n_rows;
  Ledger ledger = {weights, labels, distances, mahalanobis};
  for (long long first = first_of_block(); first < count; first += grid_threads()) {
    const long long at = first + threadIdx.x;
    const long long row = at >= count ? NO_ROW : doubts ? doubts[at] : at;
    tile.row[threadIdx.x] = row;
    const Ranking ranking = rank(tile, rows, table, terms, constants);
    int pick = max(ranking.pick, 0);
    Measure sums = measure_picks(row, pick, rows, table);
    recheck(row != NO_ROW && in_doubt(ranking, sums, table), row, pick, sums, rows, table);
    if (row != NO_ROW) ledger.record(row, pick, sums, table);
  }
  ledger.close(totals);
}
