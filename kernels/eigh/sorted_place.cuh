// Sorting by counting, for the rare matrix whose eigenvalues do not come in order.
#pragma once

// Where a stable sort puts keys[own]. None of the keys may be NaN.
__device__ __forceinline__ int sorted_place(const float* keys, int count, int own) {
  const float key = keys[own];
  int place = 0;
#pragma unroll 8
  for (int i = 0; i < count; ++i) place += i < own ? keys[i] <= key : keys[i] < key;
  return place;
}
