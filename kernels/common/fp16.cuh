// Pairs of fp16 numbers in 32-bit words, as tensor cores take them. The first is in the low bits.
#pragma once
#include <cuda_fp16.h>

#include <cstdint>

__device__ __forceinline__ uint32_t as_word(__half2 pair) {
  const __half2_raw raw = pair;
  uint32_t word;
  memcpy(&word, &raw, sizeof word);
  return word;
}

__device__ __forceinline__ __half2 as_half2(uint32_t word) {
  __half2_raw raw;
  memcpy(&raw, &word, sizeof word);
  return raw;
}

__device__ __forceinline__ uint32_t pack_half2(float first, float second) {
  return as_word(__floats2half2_rn(first, second));
}

__device__ __forceinline__ float2 unpack_half2(uint32_t word) {
  return __half22float2(as_half2(word));
}

__device__ __forceinline__ float round_to_half(float x) { return __half2float(__float2half_rn(x)); }

// x = high + low / low_scale to 22 bits. A scale of kSplitScale keeps the low part as far from
// underflow as the high part; a scale of 1 lets all products share one accumulator.
constexpr float kSplitScale = 2048.0f;
struct SplitHalf2 {
  uint32_t high, low;
};

__device__ __forceinline__ SplitHalf2 split_half2(float first, float second, float low_scale) {
  const uint32_t high = pack_half2(first, second);
  const float2 kept = unpack_half2(high);
  return {high, pack_half2((first - kept.x) * low_scale, (second - kept.y) * low_scale)};
}
