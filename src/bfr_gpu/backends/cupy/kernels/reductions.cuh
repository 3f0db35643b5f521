// The reductions of general.py.

struct Choice {
  double score;
  int centre;

  __device__ Choice() : score(infinite()), centre(0x7FFFFFFF) {}
  // NaN ranks as infinity, so that every row picks a real centre.
  __device__ Choice(double value, int j) : score(value == value ? value : infinite()), centre(j) {}
};

__device__ inline Choice better(const Choice& a, const Choice& b) {
  return a.score < b.score || (a.score == b.score && a.centre < b.centre) ? a : b;
}

// log(exp(a) + exp(b))
__device__ inline double log_add(double a, double b) {
  return a == -infinite() ? b : b == -infinite() ? a : fmax(a, b) + log1p(exp(-fabs(a - b)));
}
