// Sampling of rows that are already labelled. A thread takes one row, except where gather says.
#include "block.cuh"
#include "table.cuh"
#include "accumulate.cuh"

// hashing.uniform, whose multipliers the launcher defines.
__device__ inline double uniform(unsigned long long key, unsigned long long number) {
  const unsigned high = (unsigned)(number >> 32) * HASH_FIRST + (unsigned)(key >> 32);
  unsigned bits = (unsigned)number * HASH_SPREAD + (unsigned)key;
  bits = (bits ^ (bits >> 16)) * HASH_FIRST + high;
  bits = (bits ^ (bits >> 13)) * HASH_SECOND;
  bits = (bits ^ (bits >> 16)) * HASH_SPREAD;
  return (bits + 0.5) * 0x1p-32;
}

// totals gets the sum of the costs below `cap`, then how many are not. NaN counts in neither.
extern "C" __global__ void clip_cost(const double* distances, const double* weights,
                                     long long n_rows, double cap, double* totals) {
  double below = 0, n_capped = 0;
  for (long long row = first_of_block() + threadIdx.x; row < n_rows; row += grid_threads()) {
    const double cost = (weights ? weights[row] : 1.0) * distances[row];
    if (cost < cap) below += cost;
    if (cost >= cap) n_capped += 1;
  }
  add_warp_sum(totals, below);
  add_warp_sum(totals + 1, n_capped);
}

// Appends the drawn rows to `winners` and `chances`, in any order, and accumulates the fringe.
extern "C" __global__ void __launch_bounds__(TILE)
    draw(const Row* rows, long long n_rows, const double* packed, const double* weights,
         const int* labels, const double* distances, double per_cost, const double* per_weight,
         unsigned long long key, long long first_row, long long isolate_all, long long* winners,
         double* chances, double* packed_totals) {
  const Table table(packed);
  const Totals totals(packed_totals, table);
  accumulate(rows, n_rows, weights, true, table, totals, [&](long long row) {
    const int label = labels[row];
    if (label == INVALID) return NO_BIN;
    const bool rejected = label < INVALID;
    const double weight = weights ? weights[row] : 1.0;
    double chance = weight * (per_cost * distances[row] + per_weight[centre_of(label)]);
    if (isolate_all && rejected && weight > 0) chance = 1;
    if (uniform(key, first_row + row) < chance) {
      const unsigned long long place = atomicAdd(totals.listed, 1ULL);
      winners[place] = row;
      chances[place] = fmin(chance, 1.0);
    }
    return rejected && chance < 1 ? centre_of(label) : NO_BIN;
  });
}

// Packs the winners for one copy to the host: all positions, then chances, then labels (in 8 bytes
// each, to keep the rest aligned), then rows. A thread takes one value of a row.
extern "C" __global__ void gather(const Row* rows, long long d, const int* labels,
                                  const long long* winners, const double* chances, long long count,
                                  long long* parcel) {
  Row* values = (Row*)(parcel + 3 * count);
  for (long long at = first_of_block() + threadIdx.x; at < count * d; at += grid_threads()) {
    values[at] = rows[winners[at / d] * d + at % d];
    if (at < count) {
      parcel[at] = winners[at];
      parcel[count + at] = __double_as_longlong(chances[at]);
      parcel[2 * count + at] = labels[winners[at]];
    }
  }
}
