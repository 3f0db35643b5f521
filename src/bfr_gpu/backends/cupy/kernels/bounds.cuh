// What the two low-precision scans share. They work on (value - origin) * gain, which puts every
// centre in [-1, 1].
#include "ranking.cuh"

// From `farthest` on, a value becomes NaN, so that no sum can overflow.
__device__ inline float narrow(double value, double origin, double gain, float farthest) {
  const float scaled = (float)((value - origin) * gain);
  return fabsf(scaled) < farthest ? scaled : __uint_as_float(0x7FC00000u);
}

// One column's term of a scaled score is (slope * x - place)^2, with both in [-1, 1].
struct Term {
  double slope = 0, place = 0;

  __device__ Term(const Table& table, int j, int column) {
    if (j >= table.k || column >= table.d) return;
    const long long at = (long long)j * table.d + column;
    const double gain = table.gain[column];
    slope = BY_PRECISION ? sqrt(table.precision[at]) * table.unit / gain : 1.0;
    place = (table.centres[at] - table.origin[column]) * gain * slope;
  }
};

// Centre j's scaled bias, less the share `slack` that rounding can add to it.
__device__ inline double least_bias(const Table& table, int j, double slack) {
  return fmin(table.bias[j] * table.unit * table.unit, 1e30) * (1 - slack);
}
