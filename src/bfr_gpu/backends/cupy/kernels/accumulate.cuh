// Adds rows to the float64 totals of their bins.
//
// A block sorts a span of rows by bin. Threads then walk the sorted rows, sum each run of one bin
// in registers, and add it with one atomic. An address thus gets a few atomics per span, even when
// every row falls in one cluster. Bins that share a bucket may interleave, which only splits runs.

constexpr int NO_BIN = -1;
constexpr int LONGEST_SPAN = 16 * TILE;  // as in programs.py
constexpr int BUCKETS_EACH = 8, BUCKETS = BUCKETS_EACH * TILE;
constexpr int IN_FLIGHT = 8;  // rows that a thread reads before it uses any

struct Span {
  int bin[LONGEST_SPAN];
  unsigned short order[LONGEST_SPAN];
  int ends[BUCKETS];  // each bucket's size, then its start in `order`, and at last its end
  int warp_totals[TILE / WARP];
};

__device__ inline void sizes_to_starts(Span& span) {
  int* own = span.ends + threadIdx.x * BUCKETS_EACH;
  int before = 0, total = 0;
  for (int i = 0; i < BUCKETS_EACH; ++i) total += own[i];
  for (int gap = 1; gap < WARP; gap *= 2) {
    const int other = __shfl_xor_sync(ALL_LANES, total, gap);
    if (threadIdx.x & gap) before += other;
    total += other;
  }
  if (threadIdx.x % WARP == 0) span.warp_totals[threadIdx.x / WARP] = total;
  __syncthreads();
  for (int warp = 0; warp < threadIdx.x / WARP; ++warp) before += span.warp_totals[warp];
  for (int i = 0; i < BUCKETS_EACH; ++i) {
    const int size = own[i];
    own[i] = before;
    before += size;
  }
}

template <typename BinOf>
__device__ inline void sort_span(Span& span, long long first, int length, BinOf bin_of) {
  for (int bucket = threadIdx.x; bucket < BUCKETS; bucket += TILE) span.ends[bucket] = 0;
  __syncthreads();
#pragma unroll 4
  for (int at = threadIdx.x; at < length; at += TILE) {
    const int bin = span.bin[at] = bin_of(first + at);
    if (bin != NO_BIN) atomicAdd(&span.ends[bin % BUCKETS], 1);
  }
  __syncthreads();
  sizes_to_starts(span);
  __syncthreads();
  for (int at = threadIdx.x; at < length; at += TILE) {
    if (span.bin[at] != NO_BIN) span.order[atomicAdd(&span.ends[span.bin[at] % BUCKETS], 1)] = at;
  }
  __syncthreads();
}

// A thread takes a bucket.
__device__ inline void add_weights(const Span& span, const double* weights, const Totals& totals) {
  for (int bucket = threadIdx.x; bucket < BUCKETS; bucket += TILE) {
    int current = NO_BIN;
    double sum = 0;
    for (int place = bucket ? span.ends[bucket - 1] : 0; place < span.ends[bucket]; ++place) {
      const int at = span.order[place];
      if (span.bin[at] != current && current != NO_BIN) {
        atomicAdd(totals.weight + current, sum);
        sum = 0;
      }
      current = span.bin[at];
      sum += weights ? weights[at] : 1.0;
    }
    if (current != NO_BIN) atomicAdd(totals.weight + current, sum);
  }
}

// One column of the sorted rows from `start` to `stop`. Only bins below k have moments.
__device__ inline void add_column(const Span& span, int start, int stop, int column,
                                  const Row* __restrict__ rows, const double* __restrict__ weights,
                                  const Table& table, const Totals& totals) {
  const long long d = table.d;
  int current = NO_BIN;
  double first = 0, second = 0;
  for (int place = start; place < stop; place += IN_FLIGHT) {
    int bins[IN_FLIGHT];
    double gaps[IN_FLIGHT], masses[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      const int at = span.order[min(place + i, stop - 1)], bin = span.bin[at];
      bins[i] = place + i < stop && bin < table.k ? bin : NO_BIN;
      gaps[i] = (double)rows[at * d + column] - table.centres[max(bins[i], 0) * d + column];
      masses[i] = weights ? weights[at] : 1.0;
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      if (bins[i] == NO_BIN) continue;
      if (bins[i] != current && current != NO_BIN) {
        totals.add_moments(current * d + column, first, second);
        first = second = 0;
      }
      current = bins[i];
      first += masses[i] * gaps[i];
      second += masses[i] * gaps[i] * gaps[i];
    }
  }
  if (current != NO_BIN) totals.add_moments(current * d + column, first, second);
}

// The whole grid calls. `bin_of` is called once for each row. `weights` may be null.
template <typename BinOf>
__device__ inline void accumulate(const Row* rows, long long n_rows, const double* weights,
                                  bool moments, const Table& table, const Totals& totals,
                                  BinOf bin_of) {
  __shared__ Span span;
  const long long step = min((n_rows + gridDim.x - 1) / gridDim.x, (long long)LONGEST_SPAN);
  for (long long first = blockIdx.x * step; first < n_rows; first += gridDim.x * step) {
    sort_span(span, first, (int)min(step, n_rows - first), [&](long long row) {
      const int bin = bin_of(row);
      return !weights || weights[row] > 0 ? bin : NO_BIN;
    });
    const double* own_weights = weights ? weights + first : nullptr;
    add_weights(span, own_weights, totals);
    // Narrow rows are cut into slices, so that every thread has a column of one to walk.
    const int count = span.ends[BUCKETS - 1], slices = max(2 * TILE / table.d, 1);
    for (int item = threadIdx.x; moments && item < slices * table.d; item += TILE) {
      const int slice = item / table.d;
      add_column(span, count * slice / slices, count * (slice + 1) / slices, item % table.d,
                 rows + first * table.d, own_weights, table, totals);
    }
    __syncthreads();
  }
}
