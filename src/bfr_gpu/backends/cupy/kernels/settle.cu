// The two kernels that do not depend on how a row's centre was picked.
#include "block.cuh"
#include "table.cuh"
#include "accumulate.cuh"
#include "ranking.cuh"
#include "proof.cuh"

// Records the picks that tensor.cu or shortlist.cu has left in `labels`, where `runners_up` proves
// them, and lists the other rows in `doubts`. A thread takes one row.
extern "C" __global__ void __launch_bounds__(TILE)
    prove(const Row* __restrict__ rows, long long n_rows, const double* __restrict__ packed,
          const float* runners_up, long long* doubts, const double* weights, int* labels,
          double* distances, double* mahalanobis, double* packed_totals) {
  const Table table(packed);
  const Totals totals(packed_totals, table);
  Ledger ledger = {weights, labels, distances, mahalanobis};
  for (long long first = first_of_block(); first < n_rows; first += grid_threads()) {
    const long long row = first + threadIdx.x < n_rows ? first + threadIdx.x : NO_ROW;
    Ranking ranking;
    if (row != NO_ROW) ranking.pick = labels[row], ranking.runner_up = runners_up[row];
    const int pick = max(ranking.pick, 0);
    const Measure sums = measure_picks(row, pick, rows, table);
    if (row == NO_ROW) continue;
    if (in_doubt(ranking, sums, table)) {
      doubts[atomicAdd(totals.listed, 1ULL)] = row;
    } else {
      ledger.record(row, pick, sums, table);
    }
  }
  ledger.close(totals);
}

// Adds up the weights of labelled rows, and with `moments` those of the accepted rows too.
extern "C" __global__ void __launch_bounds__(TILE)
    tally(const Row* rows, long long n_rows, const double* packed, const double* weights,
          const int* __restrict__ labels, long long moments, double* packed_totals) {
  const Table table(packed);
  const Totals totals(packed_totals, table);
  accumulate(rows, n_rows, weights, moments, table, totals, [&](long long row) {
    return labels[row] == INVALID ? NO_BIN : table.bin(labels[row]);
  });
}
