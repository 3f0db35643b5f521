// Screens rows against many centres on the tensor cores. fused.cu then proves or redoes each pick.
//
// Expanded, a score is a dot product plus a constant. One step of the product takes eight features:
// x in eight columns, or under a precision x and x^2 in four. A warp takes 32 rows against GROUP
// centres, as 2 x 16 tiles of sums in registers. Both operands are stored in the order that the
// lanes need, the rows in scratch memory that only the writing thread reads, so there are no
// barriers and d is not limited by shared memory.
#include "block.cuh"
#include "table.cuh"
#include "bounds.cuh"

constexpr int PAIRS = GROUP / 16;  // a float4 holds a lane's share of two tiles of centres
constexpr int STEP_COLUMNS = BY_PRECISION ? 4 : 8;

// Rounding both factors to TF32 changes a product by 2^-10 of itself, and each addition may
// truncate. Since 2 |x c| <= x^2 + c^2, with g = product_error,
//   score >= (1 - 2g) |slope x|^2 - 2 (slope x . place) + (1 - g) |place|^2, as computed.
__device__ inline double sum_error(long long steps) { return (8 * steps + 32) * 0x1p-21; }
__device__ inline double product_error(long long steps) { return 0x1p-10 + sum_error(steps); }

// The tensor cores would truncate, which doubles the error.
__device__ inline float round_to_tf32(float value) {
  return value == value ? __uint_as_float((__float_as_uint(value) + 0x1000u) & ~0x1FFFu) : value;
}

// A thread per centre, padding included. terms is (groups, steps, PAIRS, WARP) of float4.
extern "C" __global__ void pack_terms(const double* packed, long long padded, float* terms,
                                      float* constants) {
  const Table table(packed);
  const long long steps = (table.d + STEP_COLUMNS - 1) / STEP_COLUMNS;
  const double error = product_error(steps);
  for (long long j = first_of_block() + threadIdx.x; j < padded; j += grid_threads()) {
    double norm = 0;
    for (int column = 0; column < steps * STEP_COLUMNS; ++column) {
      const Term term(table, j, column);
      const long long pair = (j / GROUP * steps + column / STEP_COLUMNS) * PAIRS + j % GROUP / 16;
      float* cell = terms + (pair * WARP + j % 8 * 4 + column % 4) * 4 + j % 16 / 8 * 2;
      cell[column % STEP_COLUMNS / 4] = round_to_tf32((float)(-2 * term.slope * term.place));
      if (BY_PRECISION) cell[1] = round_to_tf32((float)((1 - 2 * error) * term.slope * term.slope));
      norm += term.place * term.place;
    }
    constants[j] = constant_part(table, j, sum_error(steps), (1 - error) * norm);
  }
}

__device__ inline float value_at(const Row* row, const Table& table, int column) {
  return column < table.d ? narrow(row[column], table.origin[column], table.gain[column]) : 0.0f;
}

// Writes this lane's share of the warp's rows to `features`, and their squares to `norms`.
__device__ inline void pack_rows(float4* features, float (&norms)[4], const Row* rows,
                                 long long first, long long n_rows, const Table& table, int steps) {
  const int lane = threadIdx.x % WARP;
  for (int step = 0; step < steps; ++step) {
    const int column = step * STEP_COLUMNS + lane % 4;
    float low[4], high[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const Row* row = rows + min(first + 8 * r + lane / 4, n_rows - 1) * table.d;
      const float value = value_at(row, table, column);
      low[r] = round_to_tf32(value);
      high[r] = round_to_tf32(BY_PRECISION ? value * value : value_at(row, table, column + 4));
      norms[r] += low[r] * low[r] + (BY_PRECISION ? 0.0f : high[r] * high[r]);
    }
    features[2LL * step * TILE] = make_float4(low[0], low[1], high[0], high[1]);
    features[(2LL * step + 1) * TILE] = make_float4(low[2], low[3], high[2], high[3]);
  }
}

__device__ inline void rank_group(Ranking (&rankings)[4], const float4* features,
                                  const float4* terms, const float* constants, int first_centre,
                                  int steps) {
  const int lane = threadIdx.x % WARP, own_centre = first_centre + lane % 4 * 2;
  float top[2 * PAIRS][4], bottom[2 * PAIRS][4];
#pragma unroll
  for (int tile = 0; tile < 2 * PAIRS; ++tile) {
#pragma unroll
    for (int e = 0; e < 4; ++e)
      top[tile][e] = bottom[tile][e] = constants[own_centre + 8 * tile + e % 2];
  }
  for (long long step = 0; step < steps; ++step) {
    const float4 upper = features[2 * step * TILE], lower = features[(2 * step + 1) * TILE];
#pragma unroll
    for (int pair = 0; pair < PAIRS; ++pair) {
      const float4 term = terms[(step * PAIRS + pair) * WARP + lane];
      multiply_tiles(top[2 * pair], upper, term.x, term.y);
      multiply_tiles(bottom[2 * pair], lower, term.x, term.y);
      multiply_tiles(top[2 * pair + 1], upper, term.z, term.w);
      multiply_tiles(bottom[2 * pair + 1], lower, term.z, term.w);
    }
  }
#pragma unroll
  for (int tile = 0; tile < 2 * PAIRS; ++tile) {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      rankings[e / 2].offer(top[tile][e], own_centre + 8 * tile + e % 2);
      rankings[2 + e / 2].offer(bottom[tile][e], own_centre + 8 * tile + e % 2);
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

// scratch is (blocks, steps, 2, TILE) of float4.
extern "C" __global__ void __launch_bounds__(TILE)
    screen(const Row* __restrict__ rows, long long n_rows, const double* __restrict__ packed,
           const float4* __restrict__ terms, const float* __restrict__ constants, long long steps,
           float4* scratch, int* picks, float* runners_up) {
  const Table table(packed);
  const int lane = threadIdx.x % WARP;
  const float norm_factor = BY_PRECISION ? 0.0f : (float)(1 - 2 * product_error(steps));
  float4* features = scratch + first_of_block() * steps * 2 + threadIdx.x;

  for (long long first = first_of_block() + threadIdx.x - lane; first < n_rows;
       first += grid_threads()) {
    float norms[4] = {};
    Ranking rankings[4];
    pack_rows(features, norms, rows, first, n_rows, table, steps);
    for (int centre = 0; centre < table.k; centre += GROUP) {
      rank_group(rankings, features, terms + centre / GROUP * steps * PAIRS * WARP, constants,
                 centre, steps);
    }
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      merge_lanes(rankings[r], norms[r]);
      const long long row = first + 8 * r + lane / 4;
      if (lane % 4 == 0 && row < n_rows) {
        picks[row] = rankings[r].pick;
        runners_up[row] = fmaf(norm_factor, norms[r], rankings[r].runner_up);
      }
    }
  }
}
