// Picks each row's best candidate in float64, for settle.cu to measure and accumulate.
// A team of lanes takes one row.
#include "block.cuh"
#include "table.cuh"

// candidates is (groups, width). An infinite bound makes every pick of finite score stand.
extern "C" __global__ void __launch_bounds__(TILE)
    choose(const Row* __restrict__ rows, long long n_rows, const double* __restrict__ packed,
           const int* groups, const int* __restrict__ candidates, long long width, int* picks,
           float* runners_up) {
  const Table table(packed);
  const int team = team_for(table.d), member = threadIdx.x % team;
  for (long long first = first_of_block(); first < n_rows * team; first += grid_threads()) {
    // Teams past the end repeat the last row, since they take part in the shuffles.
    const long long place = (first + threadIdx.x) / team, row = min(place, n_rows - 1);
    const int* own = candidates + groups[row] * width;
    double least = infinite();
    int pick = own[0];
    for (long long at = 0; at < width; ++at) {
      const int j = own[at];
      const Measure part = table.measure(rows + row * table.d, j, member, team);
      const double sum = team_sum(table.by_precision ? part.mahalanobis : part.distance, team);
      const double score = sum + table.bias[j];
      if (score < least || (score == least && j < pick)) least = score, pick = j;
    }
    if (member == 0 && place < n_rows) picks[row] = pick, runners_up[row] = (float)infinite();
  }
}
