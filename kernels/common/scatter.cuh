// Sums many values over a group of lanes at once, halving their number with each shuffle.
#pragma once
#include "warp.cuh"

// Sums each of the first kCount values over an aligned group of kWidth lanes. The sum of value
// kWidth * i + l is left in values[i] of the group's lane l; other places hold leftovers.
template <int kWidth, int kCount, int kDistance = 1, int kSize>
__device__ __forceinline__ void scatter_sums(float (&values)[kSize], int lane) {
  if constexpr (kDistance < kWidth) {
    const bool upper = lane & kDistance;
#pragma unroll
    for (int i = 0; 2 * i < kCount; ++i) {
      const float even = values[2 * i], odd = values[2 * i + (2 * i + 1 < kCount)];
      values[i] = (upper ? odd : even) + __shfl_xor_sync(kFullWarp, upper ? even : odd, kDistance);
    }
    scatter_sums<kWidth, (kCount + 1) / 2, 2 * kDistance>(values, lane);
  }
}
