// What the two low-precision scans share.
//
// A scan computes a lower bound on every score, times unit^2. It reports the centre with the least
// bound, and the least bound of all the others. If that centre's float64 score is below the
// latter, no other centre can win or tie.
//
// Scans work on (value - origin) * gain, which puts every centre in [-1, 1].

constexpr float FARTHEST = 1e6f;  // beyond this a value becomes NaN, so no sum can overflow
constexpr float NEVER = 3e38f;    // the bound of the centres that pad the last group
constexpr int NO_PICK = -1;

struct Ranking {
  float least = NEVER, runner_up = NEVER;
  int pick = NO_PICK;  // stays so for a row with a NaN

  __device__ void offer(float bound, int centre) {
    runner_up = fminf(runner_up, fmaxf(bound, least));
    if (bound < least) {
      least = bound;
      pick = centre;
    }
  }
};

__device__ inline float narrow(double value, double origin, double gain) {
  const float scaled = (float)((value - origin) * gain);
  return fabsf(scaled) < FARTHEST ? scaled : __uint_as_float(0x7FC00000u);
}

// One column's term of a scaled score is (slope * x - place)^2, with both in [-1, 1].
struct Term {
  double slope = 0, place = 0;

  __device__ Term(const Table& table, int j, int column) {
    if (j >= table.k || column >= table.d) return;
    const long long at = (long long)column * table.k + j;
    const double gain = table.gain[column];
    slope = BY_PRECISION ? sqrt(table.precision_t[at]) * table.unit / gain : 1.0;
    place = (table.centres_t[at] - table.origin[column]) * gain * slope;
  }
};

// The part of centre j's bound that no row affects. `slack` is the share of the bias that rounding
// can add. The last term covers flushed subnormals: 2^-126 times FARTHEST^2 in each column.
__device__ inline float constant_part(const Table& table, int j, double slack, double extra) {
  if (j >= table.k) return NEVER;
  const double bias = fmin(table.bias[j] * table.unit * table.unit, 1e30);
  return (float)(bias * (1 - slack) + extra - 1e-25 * table.d);
}
