// Reads fp16 tiles of scale * (A - shift I), a symmetric matrix, from the lower triangle of A.
#pragma once
#include "reduce_layout.cuh"

struct InputMatrix {
  const float* entries;
  int n;
  float scale, shift;

  __device__ __forceinline__ bool has_aligned_pairs() const {
    return n % 2 == 0 && reinterpret_cast<uintptr_t>(entries) % 8 == 0;
  }

  // The tile with this first row and column. Past the matrix it is zero.
  template <bool kAlignedPairs>
  __device__ __forceinline__ Tile tile(int top, int left, int lane) const {
    const int g = lane / 4, t = lane % 4;
    const float2 shifts = make_float2(top == left && g == 2 * t ? shift : 0.0f,
                                      top == left && g == 2 * t + 1 ? shift : 0.0f);
    uint32_t lower[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int r = max(top, left) + g + i % 2 * 8, c = min(top, left) + 2 * t + i / 2 * 8;
      const float* row = entries + min(r, n - 1) * n;
      float2 pair = kAlignedPairs ? *reinterpret_cast<const float2*>(row + min(c, n - 2))
                                  : make_float2(row[min(c, n - 1)], row[min(c + 1, n - 1)]);
      if (i == 0 || i == 3) pair.x -= shifts.x, pair.y -= shifts.y;
      lower[i] = r < n ? pack_half2(scale * pair.x, scale * pair.y) : 0u;
    }
    const int below = top - left + g - 2 * t;
    const uint32_t on_diagonal = below > 0 ? ~0u : below == 0 ? 0xffffu : 0u;
    const uint32_t keep[] = {on_diagonal, top >= left ? ~0u : 0u, top > left ? ~0u : 0u, on_diagonal};
    Tile result;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      result.words[i] = (lower[i] & keep[i]) | (movmatrix(lower[i % 2 * 2 + i / 2]) & ~keep[i]);
    return result;
  }
};
