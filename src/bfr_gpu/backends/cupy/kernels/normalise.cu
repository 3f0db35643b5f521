// Scales rows to unit length. A team of lanes takes one row.
#include "block.cuh"

extern "C" __global__ void normalise(const Row* rows, long long n_rows, long long d, UNIT* units) {
  const int team = team_for(d), member = threadIdx.x % team;
  for (long long first = first_of_block(); first < n_rows * team; first += grid_threads()) {
    const long long row = (first + threadIdx.x) / team, start = row * d + member;
    // Teams past the end have no values, but still take part in the shuffles.
    const long long stop = row < n_rows ? (row + 1) * d : 0;

    // Dividing by the largest value first keeps the squares in range.
    double peak = 0, squares = 0;
    for (long long at = start; at < stop; at += team) peak = fmax(peak, fabs((double)rows[at]));
    peak = team_max(peak, team);
    if (peak == 0) peak = 1;
    for (long long at = start; at < stop; at += team) {
      const double value = (double)rows[at] / peak;
      squares += value * value;
    }
    const double shrink = 1 / fmax(sqrt(team_sum(squares, team)), 1.0);
    for (long long at = start; at < stop; at += team)
      units[at] = (UNIT)((double)rows[at] / peak * shrink);
  }
}
