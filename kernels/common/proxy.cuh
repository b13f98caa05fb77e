// Ordering between ordinary accesses to global memory and bulk copies.
#pragma once

#ifdef __CUDACC__
// Lets later bulk copies see what this thread has acquired. Unlike fence_proxy_async_all, it does
// not wait for the thread's own writes.
__device__ __forceinline__ void fence_proxy_async_global() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}
#else
#include <twins/proxy.h>
#endif
