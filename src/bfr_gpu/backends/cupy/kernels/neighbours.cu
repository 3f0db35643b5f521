// The nearest points to each query, from a float32 table of squared distances.
#include "block.cuh"

constexpr int QUERIES = 8;

// A thread takes one point and QUERIES queries. points is (d, n_points), queries (n_queries, d).
extern "C" __global__ void tabulate(const float* __restrict__ queries, long long n_queries,
                                    const float* __restrict__ points, long long n_points,
                                    long long d, float* table) {
  const long long items = (n_queries + QUERIES - 1) / QUERIES * n_points;
  for (long long item = first_of_block() + threadIdx.x; item < items; item += grid_threads()) {
    const long long first = item / n_points * QUERIES, point = item % n_points;
    float sums[QUERIES] = {};
    for (long long column = 0; column < d; ++column) {
      const float value = points[column * n_points + point];
#pragma unroll
      for (int q = 0; q < QUERIES; ++q) {
        const float gap = queries[min(first + q, n_queries - 1) * d + column] - value;
        sums[q] = fmaf(gap, gap, sums[q]);
      }
    }
#pragma unroll
    for (int q = 0; q < QUERIES; ++q) {
      if (first + q < n_queries) table[(first + q) * n_points + point] = sums[q];
    }
  }
}

// A distance's bits above its point's number, so that keys are distinct and sort as wanted.
typedef unsigned long long Key;

__device__ inline Key least_key(const float* distances, long long start, long long stop, int step,
                                Key from) {
  Key least = ~0ULL;
  for (long long point = start; point < stop; point += step) {
    const Key key = (Key)__float_as_uint(distances[point]) << 32 | point;
    if (key >= from) least = min(least, key);
  }
  return least;
}

__device__ inline Key warp_min(Key key) {
  for (int gap = 1; gap < WARP; gap *= 2) key = min(key, __shfl_xor_sync(ALL_LANES, key, gap));
  return key;
}

// A warp takes one query. Each lane keeps the least key left in its stripe of the points, so taking
// one costs a new search of that stripe only, which the whole warp shares.
extern "C" __global__ void select_nearest(const float* table, long long n_queries,
                                          long long n_points, long long count, Key* nearest) {
  const int lane = threadIdx.x % WARP;
  for (long long query = (first_of_block() + threadIdx.x) / WARP; query < n_queries;
       query += grid_threads() / WARP) {
    const float* distances = table + query * n_points;
    Key own = least_key(distances, lane, n_points, WARP, 0);
    for (long long rank = 0; rank < count; ++rank) {
      const Key taken = warp_min(own);
      const int stripe = taken % WARP;
      const Key next =
          warp_min(least_key(distances, stripe + lane * WARP, n_points, WARP * WARP, taken + 1));
      if (lane == stripe) {
        nearest[query * count + rank] = taken;
        own = next;
      }
    }
  }
}
