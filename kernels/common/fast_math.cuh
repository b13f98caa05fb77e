// One-instruction approximations, good to about 2 units in the last place. Subnormal arguments and
// results are flushed to zero.
#pragma once

#ifdef __CUDACC__
__device__ __forceinline__ float fast_rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float fast_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float fast_sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#else
#include <twins/fast_math.h>
#endif
