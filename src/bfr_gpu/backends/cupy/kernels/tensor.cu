// Screens rows against many centres on the tensor cores. settle.cu then proves each pick.
//
// Expanded, a score is a dot product plus a constant. One step of the product takes 16 features:
// x in 16 columns, or under a precision x and x^2 in eight. A warp takes STRIPS strips of 16 rows
// against GROUP centres, with the sums in registers. Both operands are stored in the order that the
// lanes need, the rows in scratch memory that only the writing thread reads, so there are no
// barriers and d is not limited by shared memory.
#include "block.cuh"
#include "table.cuh"
#include "bounds.cuh"

constexpr int PAIRS = GROUP / 16;  // a uint4 holds a lane's share of two tiles of centres
constexpr int LANE_COLUMNS = BY_PRECISION ? 2 : 4, STEP_COLUMNS = 4 * LANE_COLUMNS;
constexpr int OWN_ROWS = 2 * STRIPS, WARP_ROWS = 16 * STRIPS;
constexpr float FARTHEST = 64;
constexpr double BOOST = 0x1p14;  // on the centres' side, which keeps small terms from underflow

// Rounding both factors to float16 changes a product by 2^-10 of itself, and each addition may
// truncate. Since 2 |x c| <= x^2 + c^2, with g = product_error,
//   score >= (1 - 2g) |slope x|^2 - 2 (slope x . place) + (1 - g) |place|^2, as computed.
// A subnormal float16 is off by up to 2^-25 instead. For x, that costs at most
// 2^-14 place^2 + 2^-36, and for x^2 it costs 2^-25 slope^2. For a boosted term it costs 2^-39 of
// x, or of x^2.
__device__ inline double sum_error(long long steps) { return (16 * steps + 32) * 0x1p-21; }
__device__ inline double product_error(long long steps) { return 0x1.1p-10 + sum_error(steps); }
constexpr double UNDERFLOW_ERROR = BY_PRECISION ? 0x1p-25 + 0x1p-26 : 0x1p-32;

// A warp per centre, padding included. terms is (groups, steps, PAIRS, WARP) of uint4.
extern "C" __global__ void pack_terms(const double* packed, long long padded, unsigned* terms,
                                      float* constants) {
  const Table table(packed);
  const long long steps = (table.d + STEP_COLUMNS - 1) / STEP_COLUMNS;
  const double error = product_error(steps);
  for (long long j = first_of_warp() / WARP; j < padded; j += grid_threads() / WARP) {
    double constant = 0;
    for (int share = threadIdx.x % WARP; share < 4 * steps; share += WARP) {
      float factors[4];
#pragma unroll
      for (int i = 0; i < LANE_COLUMNS; ++i) {
        const Term term(table, j, share * LANE_COLUMNS + i);
        factors[i] = (float)(-2 * BOOST * term.slope * term.place);
        if (BY_PRECISION)
          factors[2 + i % 2] = (float)((1 - 2 * error) * BOOST * term.slope * term.slope);
        constant += (1 - error) * term.place * term.place - UNDERFLOW_ERROR;
      }
      const long long pair = (j / GROUP * steps + share / 4) * PAIRS + j % GROUP / 16;
      unsigned* cell = terms + (pair * WARP + j % 8 * 4 + share % 4) * 4 + j % 16 / 8 * 2;
      cell[0] = pack_halves(factors[0], factors[1]);
      cell[1] = pack_halves(factors[2], factors[3]);
    }
    constant = team_sum(constant, WARP);
    if (j < table.k) constant += least_bias(table, j, sum_error(steps));
    if (threadIdx.x % WARP == 0) constants[j] = j < table.k ? (float)(BOOST * constant) : NEVER;
  }
}

// Writes this lane's share of the warp's rows to `features`, and their squares to `norms`.
__device__ inline void pack_rows(uint4* features, float (&norms)[OWN_ROWS], const Row* rows,
                                 long long first, long long n_rows, const Table& table, int steps) {
  const int lane = threadIdx.x % WARP;
  for (int step = 0; step < steps; ++step) {
    float x[OWN_ROWS][4];
#pragma unroll
    for (int i = 0; i < LANE_COLUMNS; ++i) {
      // A column past the end reads the last one with no gain, so the loop has no branches.
      const int wanted = step * STEP_COLUMNS + lane % 4 * LANE_COLUMNS + i;
      const int column = min(wanted, table.d - 1);
      const double origin = table.origin[column], gain = wanted < table.d ? table.gain[column] : 0;
#pragma unroll
      for (int r = 0; r < OWN_ROWS; ++r) {
        const Row* row = rows + min(first + 8 * r + lane / 4, n_rows - 1) * table.d;
        x[r][i] = narrow(row[column], origin, gain, FARTHEST);
        if (BY_PRECISION) x[r][2 + i % 2] = x[r][i] * x[r][i];
        norms[r] = fmaf(x[r][i], x[r][i], norms[r]);
      }
    }
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
      const float *upper = x[2 * strip], *lower = x[2 * strip + 1];
      features[(step * STRIPS + strip) * TILE] = {
          pack_halves(upper[0], upper[1]), pack_halves(lower[0], lower[1]),
          pack_halves(upper[2], upper[3]), pack_halves(lower[2], lower[3])};
    }
  }
}

// A lane's share of both operands of one step.
struct Operands {
  uint4 features[STRIPS], terms[PAIRS];

  __device__ Operands(const uint4* all_features, const uint4* step_terms, int step) {
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip)
      features[strip] = all_features[(step * STRIPS + strip) * TILE];
#pragma unroll
    for (int pair = 0; pair < PAIRS; ++pair) terms[pair] = __ldg(step_terms + pair * WARP);
  }
};

__device__ inline void rank(Ranking (&rankings)[OWN_ROWS], const uint4* features,
                            const uint4* terms, const float* constants, int k, int steps) {
  terms += threadIdx.x % WARP;
  Operands next(features, terms, 0);
  for (int first = 0; first < k; first += GROUP) {
    const int own_centre = first + threadIdx.x % 4 * 2;
    float sums[STRIPS][2 * PAIRS][4];
#pragma unroll
    for (int tile = 0; tile < 2 * PAIRS; ++tile) {
#pragma unroll
      for (int e = 0; e < 4 * STRIPS; ++e)
        sums[e / 4][tile][e % 4] = constants[own_centre + 8 * tile + e % 2];
    }
#pragma unroll 2
    for (int step = 0; step < steps; ++step) {
      // Each step's operands are read during the one before.
      const Operands now = next;
      const bool last = step + 1 == steps;
      if (!last || first + GROUP < k) terms += PAIRS * WARP;
      next = Operands(features, terms, last ? 0 : step + 1);
#pragma unroll
      for (int pair = 0; pair < PAIRS; ++pair) {
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) {
          const uint4 term = now.terms[pair];
          multiply_tiles(sums[strip][2 * pair], now.features[strip], term.x, term.y);
          multiply_tiles(sums[strip][2 * pair + 1], now.features[strip], term.z, term.w);
        }
      }
    }
#pragma unroll
    for (int tile = 0; tile < 2 * PAIRS; ++tile) {
#pragma unroll
      for (int e = 0; e < 4 * STRIPS; ++e)
        rankings[e / 2].offer(sums[e / 4][tile][e % 4], own_centre + 8 * tile + e % 2);
    }
  }
}

// Four lanes hold each row's centres between them.
__device__ inline void merge_lanes(Ranking& ranking, float& norm) {
  for (int gap = 1; gap < 4; gap *= 2) {
    const float least = __shfl_xor_sync(ALL_LANES, ranking.least, gap);
    const float runner_up = __shfl_xor_sync(ALL_LANES, ranking.runner_up, gap);
    ranking.offer(least, __shfl_xor_sync(ALL_LANES, ranking.pick, gap));
    ranking.runner_up = fminf(ranking.runner_up, runner_up);
    norm += __shfl_xor_sync(ALL_LANES, norm, gap);
  }
}

// scratch is (blocks, steps, STRIPS, TILE) of uint4.
extern "C" __global__ void __launch_bounds__(TILE, BLOCKS)
    screen(const Row* __restrict__ rows, long long n_rows, const double* __restrict__ packed,
           const uint4* __restrict__ terms, const float* __restrict__ constants, long long steps,
           uint4* __restrict__ scratch, int* picks, float* runners_up) {
  const Table table(packed);
  const int lane = threadIdx.x % WARP;
  const float norm_factor = BY_PRECISION ? 0.0f : (float)(1 - 2 * product_error(steps));
  uint4* features = scratch + first_of_block() * steps * STRIPS + threadIdx.x;

  for (long long first = first_of_warp() / WARP * WARP_ROWS; first < n_rows;
       first += grid_threads() / WARP * WARP_ROWS) {
    float norms[OWN_ROWS] = {};
    Ranking rankings[OWN_ROWS];
    pack_rows(features, norms, rows, first, n_rows, table, steps);
    rank(rankings, features, terms, constants, table.k, steps);
#pragma unroll
    for (int r = 0; r < OWN_ROWS; ++r) {
      merge_lanes(rankings[r], norms[r]);
      const long long row = first + 8 * r + lane / 4;
      if (lane % 4 == 0 && row < n_rows) {
        picks[row] = rankings[r].pick;
        runners_up[row] = fmaf(norm_factor, norms[r], rankings[r].runner_up / (float)BOOST);
      }
    }
  }
}
