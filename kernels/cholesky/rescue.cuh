// The last resort for a matrix in which a pivot has failed: factors it again in double precision.
//
// A pivot near the rounding error of float32 may fail by chance. After this, a matrix gets NaN only
// if it is not positive definite to about 48 bits. The factorisation is left-looking, a thread a
// row. tile_rescue.cuh does the same for large matrices, by panels.
#pragma once
#include <cmath>

// L in the result's own memory. An entry waits as two floats, the second in its mirror image.
template <class Index>
struct DoubleFactor {
  float* l;
  Index pitch;

  __device__ __forceinline__ double get(int i, int k) const {
    return double(l[i * pitch + k]) + l[k * pitch + i];
  }
  __device__ __forceinline__ void set(int i, int k, double value) const {
    l[k * pitch + i] = value - float(value);
    l[i * pitch + k] = value;
  }
  __device__ __forceinline__ void finish(int i, int k, bool positive) const {
    if (k > i || !positive) l[i * pitch + k] = k > i ? 0.0f : NAN;
  }
};

__device__ __forceinline__ bool is_valid_pivot(double pivot) {
  return pivot > 0.0 && pivot < INFINITY;
}

// All `threads` threads of a team call, and `meet` is their barrier.
template <class Meet>
__device__ __forceinline__ void rescue(const float* a, DoubleFactor<int> l, int n, int thread,
                                       int threads, Meet meet) {
  const auto remainder = [&](int i, int j) {
    double sum = a[i * n + j];
#pragma unroll 2
    for (int k = 0; k < j; ++k) sum -= l.get(i, k) * l.get(j, k);
    return sum;
  };

  bool positive = true;
#pragma unroll 1
  for (int j = 0; j < n && positive; ++j) {
    const double pivot = remainder(j, j);
    positive = is_valid_pivot(pivot);
    const double scale = rsqrt(pivot);
#pragma unroll 1
    for (int i = j + thread; i < n; i += threads) l.set(i, j, remainder(i, j) * scale);
    meet();
  }
#pragma unroll 1
  for (int at = thread; at < n * n; at += threads) l.finish(at / n, at % n, positive);
}
