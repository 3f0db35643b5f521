// Adds a tile's rows to the float64 totals.
//
// Each thread brings one row. Rows of the same bin are linked into a chain; then a thread per
// (chain, column) sums its chain in registers. An address thus gets at most one atomic per tile,
// even when every row falls in one cluster.

constexpr int NO_BIN = -1;

struct Chains {
  long long row[TILE];
  double weight[TILE];
  int bin[TILE], next[TILE], heads[TILE], n_heads;
};

// Links this thread's row to the next of its bin, and returns whether it is the first.
__device__ inline bool link_row(Chains& chains, int bin) {
  const int me = threadIdx.x;
  int head = TILE, next = TILE;
  for (int other = 0; other < TILE; ++other) {
    const int match = chains.bin[other] == bin ? other : TILE;
    head = min(head, match);
    next = min(next, other > me ? match : TILE);
  }
  chains.next[me] = next;
  return head == me;
}

__device__ inline void add_chain_moments(const Chains& chains, int head, int column,
                                         const Row* rows, const Table& table,
                                         const Totals& totals) {
  const long long cell = (long long)chains.bin[head] * table.d + column;
  const double centre = table.centres[cell];
  double first = 0, second = 0;
  for (int at = head; at < TILE; at = chains.next[at]) {
    const double gap = (double)rows[chains.row[at] * table.d + column] - centre;
    first += chains.weight[at] * gap;
    second += chains.weight[at] * gap * gap;
  }
  totals.add_moments(cell, first, second);
}

// The whole block calls. Every bin gets its weight; with `moments`, bins below k get those too.
__device__ inline void accumulate(Chains& chains, long long row, int bin, double weight,
                                  bool moments, const Row* rows, const Table& table,
                                  const Totals& totals) {
  const int me = threadIdx.x;
  if (!(weight > 0)) bin = NO_BIN;
  chains.row[me] = row;
  chains.bin[me] = bin;
  chains.weight[me] = weight;
  if (me == 0) chains.n_heads = 0;
  __syncthreads();

  const bool is_head = bin != NO_BIN && link_row(chains, bin);
  if (is_head && moments && bin < table.k) chains.heads[atomicAdd(&chains.n_heads, 1)] = me;
  __syncthreads();

  if (is_head) {
    double sum = 0;
    for (int at = me; at < TILE; at = chains.next[at]) sum += chains.weight[at];
    atomicAdd(totals.weight + bin, sum);
  }
  const unsigned d = table.d, items = chains.n_heads * d;
  for (unsigned item = me; item < items; item += TILE) {
    add_chain_moments(chains, chains.heads[item / d], item % d, rows, table, totals);
  }
  __syncthreads();
}
