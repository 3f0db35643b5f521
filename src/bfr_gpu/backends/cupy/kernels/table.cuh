// The float64 definitions of distance, score and label, and views of the two buffers that
// tables.py and totals.py lay out.

constexpr int INVALID = -1;

__device__ inline double infinite() { return __longlong_as_double(0x7FF0000000000000LL); }
__device__ inline double not_a_number() { return __longlong_as_double(0x7FF8000000000000LL); }
__device__ inline int centre_of(int label) { return label < INVALID ? -2 - label : label; }

struct Measure {
  double distance, mahalanobis;
};

struct Table {
  int k, d;
  bool has_precision, by_precision;
  double cutoff, unit;
  const double *metric, *bias, *origin, *gain;
  const double *centres, *precision;      // (k, d), for threads that share a centre
  const double *centres_t, *precision_t;  // (d, k), for threads that share a row

  __device__ explicit Table(const double* packed)
      : k((int)packed[0]),
        d((int)packed[1]),
        has_precision(packed[2] != 0),
        by_precision(packed[3] != 0),
        cutoff(packed[4]),
        unit(packed[5]) {
    metric = packed + 6;
    bias = metric + d;
    origin = bias + k;
    gain = origin + d;
    centres = gain + d;
    precision = centres + cells();
    centres_t = precision + (has_precision ? cells() : 0);
    precision_t = centres_t + cells();
  }

  __device__ long long cells() const { return (long long)k * d; }

  // The part of a row's distances to centre j that lies in columns first, first + step, ...
  template <typename Value>
  __device__ Measure measure(const Value* row, int j, int first = 0, int step = 1) const {
    const long long start = (long long)j * d;
    Measure sums = {0, 0};
#pragma unroll 4
    for (int column = first; column < d; column += step) {
      const double gap = (double)row[column] - centres[start + column], square = gap * gap;
      sums.distance += square * metric[column];
      if (has_precision) sums.mahalanobis += square * precision[start + column];
    }
    return sums;
  }

  __device__ double score(Measure sums, int j) const {
    return (by_precision ? sums.mahalanobis : sums.distance) + bias[j];
  }

  // The same score, with reads that coalesce when adjacent threads take adjacent centres.
  template <typename Value>
  __device__ double scan_score(const Value* row, int j) const {
    double sum = 0;
#pragma unroll 8
    for (int column = 0; column < d; ++column) {
      const long long at = (long long)column * k + j;
      const double gap = (double)row[column] - centres_t[at];
      sum += gap * gap * (by_precision ? precision_t[at] : metric[column]);
    }
    return sum + bias[j];
  }

  __device__ int label(Measure sums, int j) const {
    if (!(sums.distance < infinite())) return INVALID;
    return sums.mahalanobis >= cutoff && cutoff < infinite() ? -2 - j : j;
  }

  // A valid label's place in Totals::weight.
  __device__ int bin(int label) const { return label < 0 ? k + centre_of(label) : label; }
};

struct Totals {
  double *cost, *peak_cost, *n_invalid;
  unsigned long long* listed;  // the length of a list of rows that a kernel appends to
  double* weight;              // (2, k): accepted, then rejected
  double *first, *second;      // (k, d), present only if moments are asked for

  __device__ Totals(double* packed, const Table& table)
      : cost(packed),
        peak_cost(packed + 1),
        n_invalid(packed + 2),
        listed((unsigned long long*)(packed + 3)),
        weight(packed + 4),
        first(weight + 2LL * table.k),
        second(first + table.cells()) {}

  // Doubles that are not negative sort as their bits do.
  __device__ void raise_peak(double value) const {
    if (value > 0)
      atomicMax((unsigned long long*)peak_cost, (unsigned long long)__double_as_longlong(value));
  }

  __device__ void add_moments(long long cell, double to_first, double to_second) const {
    atomicAdd(first + cell, to_first);
    atomicAdd(second + cell, to_second);
  }
};
