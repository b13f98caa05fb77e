// Reductions over aligned groups of kWidth lanes. All 32 lanes call; each gets its group's result,
// with the same bits in every lane.
#pragma once

constexpr unsigned kFullWarp = 0xffffffffu;

// Lane 0's value. The compiler knows that branches on it do not diverge.
__device__ __forceinline__ int warp_uniform(int value) { return __shfl_sync(kFullWarp, value, 0); }

__device__ __forceinline__ int uniform_warp() { return warp_uniform(threadIdx.x / 32); }

template <int kWidth = 32, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kWidth / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(kFullWarp, value, distance));
  return value;
}

template <int kWidth = 32, class T>
__device__ __forceinline__ T warp_sum(T value) {
  return warp_reduce<kWidth>(value, [](T a, T b) { return a + b; });
}

// Like fmaxf and fminf, these two skip NaN.
template <int kWidth = 32, class T>
__device__ __forceinline__ T warp_max(T value) {
  return warp_reduce<kWidth>(value, [](T a, T b) { return max(a, b); });
}

template <int kWidth = 32, class T>
__device__ __forceinline__ T warp_min(T value) {
  return warp_reduce<kWidth>(value, [](T a, T b) { return min(a, b); });
}

// The largest magnitude in the warp, or NaN if there is one, in a single instruction.
__device__ __forceinline__ float warp_max_abs(float value) {
  return __uint_as_float(__reduce_max_sync(kFullWarp, __float_as_uint(value) & 0x7fffffffu));
}
