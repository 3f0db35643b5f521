// What follows a low-precision scan: measuring its pick in float64, and recording the result.

constexpr long long NO_ROW = -1;

// The whole warp calls, and each lane gets the distances of its own row to its own pick. A team
// takes its members' rows in turn, so that reads coalesce.
__device__ inline Measure measure_picks(long long row, int pick, const Row* rows,
                                        const Table& table) {
  const int team = team_for(table.d), member = threadIdx.x % team;
  const int leader = threadIdx.x % WARP - member;
  Measure own = {0, 0};
  for (int turn = 0; turn < team; ++turn) {
    const long long shared_row = __shfl_sync(ALL_LANES, max(row, 0LL), leader + turn);
    const int j = __shfl_sync(ALL_LANES, pick, leader + turn);
    Measure sums = table.measure(rows + shared_row * table.d, j, member, team);
    sums.distance = team_sum(sums.distance, team);
    if (table.has_precision) sums.mahalanobis = team_sum(sums.mahalanobis, team);
    if (member == turn) own = sums;
  }
  return own;
}

// Whether another centre may do as well as the pick. An invalid row needs no better pick.
__device__ inline bool in_doubt(const Ranking& ranking, Measure sums, const Table& table) {
  const bool proven = ranking.pick != NO_PICK &&
                      table.score(sums, ranking.pick) * table.unit * table.unit < ranking.runner_up;
  return !proven && sums.distance == sums.distance;
}

// A thread's results. `weights`, `distances` and `mahalanobis` may be null.
struct Ledger {
  const double* weights;
  int* labels;
  double *distances, *mahalanobis;
  double cost = 0, peak_cost = 0, n_invalid = 0;

  __device__ void record(long long row, int pick, Measure sums, const Table& table) {
    if ((labels[row] = table.label(sums, pick)) == INVALID) {
      sums.distance = sums.mahalanobis = not_a_number();
      n_invalid += 1;
    } else {
      const double own = (weights ? weights[row] : 1.0) * sums.distance;
      cost += own;
      peak_cost = fmax(peak_cost, own);
    }
    if (distances) distances[row] = sums.distance;
    if (mahalanobis) mahalanobis[row] = sums.mahalanobis;
  }

  // The whole warp calls.
  __device__ void close(const Totals& totals) const {
    add_warp_sum(totals.cost, cost);
    add_warp_sum(totals.n_invalid, n_invalid);
    const double peak = team_max(peak_cost, WARP);
    if (threadIdx.x % WARP == 0) totals.raise_peak(peak);
  }
};
