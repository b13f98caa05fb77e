// Asynchronous copies. What a copy writes may be read only after the wait that belongs to it.
#pragma once
#include "smem.cuh"

#ifdef __CUDACC__
// Copies 4, 8 or 16 aligned bytes from global memory. 16-byte copies bypass L1; the others do not,
// so they may miss what another block of the same launch wrote.
template <int kBytes>
__device__ __forceinline__ void cp_async(Smem to, const void* from) {
  if constexpr (kBytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :: "r"(to.address), "l"(from) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                 :: "r"(to.address), "l"(from), "n"(kBytes) : "memory");
}

// Reads only the first `valid_bytes`, which may be none, and fills the rest with zeros.
template <int kBytes>
__device__ __forceinline__ void cp_async_zfill(Smem to, const void* from, int valid_bytes) {
  if constexpr (kBytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(to.address), "l"(from), "r"(valid_bytes) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(to.address), "l"(from), "n"(kBytes), "r"(valid_bytes) : "memory");
}

__device__ __forceinline__ void cp_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's committed groups but the latest kPending.
template <int kPending>
__device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" :: "n"(kPending) : "memory");
}

// Bulk copies are issued by one thread. Addresses and sizes are multiples of 16 bytes.

// Global to shared memory; counts `bytes` on the mbarrier.
__device__ __forceinline__ void bulk_load(Smem to, const void* from, uint32_t bytes, Smem barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1], %2, [%3];"
               :: "r"(to.address), "l"(from), "r"(bytes), "r"(barrier.address) : "memory");
}

// To another block of the cluster; `to` and `barrier` are peer addresses in that block.
__device__ __forceinline__ void bulk_copy_to_peer(Smem to, Smem from, uint32_t bytes,
                                                  Smem barrier) {
  asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes "
               "[%0], [%1], %2, [%3];"
               :: "r"(to.address), "r"(from.address), "r"(bytes), "r"(barrier.address) : "memory");
}

// Shared to global memory; completes by bulk_commit and bulk_wait.
__device__ __forceinline__ void bulk_store(void* to, Smem from, uint32_t bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
               :: "l"(to), "r"(from.address), "r"(bytes) : "memory");
}

__device__ __forceinline__ void bulk_commit() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

template <int kPending>
__device__ __forceinline__ void bulk_wait() {
  asm volatile("cp.async.bulk.wait_group %0;" :: "n"(kPending) : "memory");
}

// Waits only until the sources may be overwritten.
template <int kPending>
__device__ __forceinline__ void bulk_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(kPending) : "memory");
}

// Orders ordinary accesses to shared memory before later bulk copies.
__device__ __forceinline__ void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The same for global memory as well, at the price of a full memory barrier.
__device__ __forceinline__ void fence_proxy_async_all() {
  asm volatile("fence.proxy.async;" ::: "memory");
}

__device__ __forceinline__ void prefetch_l2(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(line));
}

__device__ __forceinline__ void bulk_prefetch_l2(const void* from, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes));
}
#else
#include <twins/copy.h>
#endif

// Commits this thread's copies and waits for all of them.
__device__ __forceinline__ void cp_async_wait_all() {
  cp_async_commit();
  cp_async_wait<0>();
}
