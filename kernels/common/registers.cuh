// Control of registers, for blocks whose groups of four warps have different jobs.
#pragma once

#ifdef __CUDACC__
// All threads of a group call together; the count is a multiple of 8.
template <int kCount>
__device__ __forceinline__ void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(kCount));
}

// Waits until other groups have given up enough.
template <int kCount>
__device__ __forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(kCount));
}

// No instruction is scheduled across this. The compiler plans for the registers that a thread has
// at launch, so in a group that claims more it would move every load down to its first use.
__device__ __forceinline__ void scheduling_fence() { asm volatile("pmevent 0;" ::: "memory"); }
#else
#include <twins/registers.h>
#endif

// The same value, but the compiler will keep it in a register instead of working it out again.
// All lanes call.
__device__ __forceinline__ int pinned(int value) {
  return __shfl_sync(0xffffffffu, value, threadIdx.x % 32);
}
