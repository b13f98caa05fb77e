// One-instruction first guesses in double precision, good to about 20 bits, for Newton's method.
// Subnormal arguments and results are flushed to zero.
#pragma once

#ifdef __CUDACC__
__device__ __forceinline__ double rough_rcp(double x) {
  asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

__device__ __forceinline__ double rough_rsqrt(double x) {
  asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}
#else
#include <twins/rough_math.h>
#endif
