// What every raw kernel shares: the block size, the type of a row's values, and warp arithmetic.
// Integer parameters are all long long, which is how CuPy passes a Python int.
#include "hardware.cuh"

constexpr int TILE = 128;  // threads in a block, and rows that it takes at a time
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFFu;

struct Half {
  unsigned short bits;
  __device__ operator double() const { return half_to_float(bits); }
};

typedef ROW Row;

__device__ inline long long first_of_block() { return (long long)blockIdx.x * TILE; }
__device__ inline long long first_of_warp() { return first_of_block() + threadIdx.x / WARP * WARP; }
__device__ inline long long grid_threads() { return (long long)gridDim.x * TILE; }

// A team is a power of two of adjacent lanes. The whole warp calls, and each lane gets its team's.
__device__ inline double team_sum(double value, int team) {
  for (int gap = 1; gap < team; gap *= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
  return value;
}

__device__ inline double team_max(double value, int team) {
  for (int gap = 1; gap < team; gap *= 2)
    value = fmax(value, __shfl_xor_sync(ALL_LANES, value, gap));
  return value;
}

// Lanes that share a row of d values: enough to coalesce reads, too few to stand idle.
__device__ inline int team_for(long long d) {
  return d <= 8 ? 1 : d <= 32 ? 4 : d <= 256 ? 8 : WARP;
}

__device__ inline void add_warp_sum(double* total, double value) {
  value = team_sum(value, WARP);
  if (threadIdx.x % WARP == 0 && value != 0) atomicAdd(total, value);
}
