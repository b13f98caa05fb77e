// The last resort for a matrix in which a pivot has failed: factors it again in double precision.
//
// A pivot near the rounding error of float32 may fail by chance. After this, a matrix gets NaN only
// if it is not positive definite to about 48 bits. The factorisation is left-looking, a thread a
// row. An entry of L waits as two floats, the second in its mirror image above the diagonal.
#pragma once
#include <cmath>

// All `threads` threads of a team call, and `meet` is their barrier. Rows of `l` are `pitch` apart.
template <class Meet>
__device__ __forceinline__ void rescue(const float* a, float* l, int n, int pitch, int thread,
                                       int threads, Meet meet) {
  const auto entry = [&](int i, int k) { return double(l[i * pitch + k]) + l[k * pitch + i]; };
  const auto remainder = [&](int i, int j) {
    double sum = a[i * n + j];
#pragma unroll 2
    for (int k = 0; k < j; ++k) sum -= entry(i, k) * entry(j, k);
    return sum;
  };

  bool positive = true;
#pragma unroll 1
  for (int j = 0; j < n && positive; ++j) {
    const double pivot = remainder(j, j);
    positive = pivot > 0.0 && pivot < INFINITY;
    const double scale = rsqrt(pivot);
#pragma unroll 1
    for (int i = j + thread; i < n; i += threads) {
      const double value = remainder(i, j) * scale;
      l[j * pitch + i] = value - float(value);
      l[i * pitch + j] = value;
    }
    meet();
  }
#pragma unroll 1
  for (int at = thread; at < n * n; at += threads) {
    const int i = at / n, j = at % n;
    if (j > i || !positive) l[i * pitch + j] = j > i ? 0.0f : NAN;
  }
}
