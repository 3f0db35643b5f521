// What a low-precision scan reports of a row.
//
// A scan computes a lower bound on every score, times unit^2. It reports the centre with the least
// bound, and the least bound of all the others. If that centre's float64 score is below the
// latter, no other centre can win or tie.

constexpr float NEVER = 3e38f;  // the bound of the centres that pad the last group
constexpr int NO_PICK = -1;

struct Ranking {
  float least = NEVER, runner_up = NEVER;
  int pick = NO_PICK;  // stays so for a row with a NaN

  __device__ void offer(float bound, int centre) {
    runner_up = fminf(runner_up, fmaxf(bound, least));
    pick = bound < least ? centre : pick;
    least = fminf(least, bound);
  }
};
