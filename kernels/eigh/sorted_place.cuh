// Sorting by counting, for the rare matrix whose eigenvalues do not come in order.
#pragma once
#include "../common/warp.cuh"

// Where a stable sort puts key number `own`. The keys are `pitch` apart, and none may be NaN.
// kLanes lanes, 1 or 32, call together.
template <int kLanes = 1>
__device__ __forceinline__ int sorted_place(const float* keys, int count, int own,
                                            int64_t pitch = 1) {
  const float key = keys[own * pitch];
  int place = 0;
#pragma unroll 8
  for (int i = threadIdx.x % kLanes; i < count; i += kLanes)
    place += i < own ? keys[i * pitch] <= key : keys[i * pitch] < key;
  return warp_sum<kLanes>(place);
}
