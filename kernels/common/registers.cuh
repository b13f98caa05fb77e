// Moving registers between the groups of four warps in a block that give them different jobs.
// All threads of a group call together; the count is a multiple of 8.
#pragma once

#ifdef __CUDACC__
template <int kCount>
__device__ __forceinline__ void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(kCount));
}

// Waits until other groups have given up enough.
template <int kCount>
__device__ __forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(kCount));
}
#else
#include <twins/registers.h>
#endif
