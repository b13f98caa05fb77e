// Synchronisation inside a block and a cluster: named barriers, mbarriers, stores to a peer.
#pragma once
#include <cstring>

#include "smem.cuh"

#ifdef __CUDACC__
// Barriers 1 to 15 (0 is __syncthreads). `threads` counts arrivers and waiters, in whole warps.
__device__ __forceinline__ void barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" :: "r"(id), "r"(threads) : "memory");
}

__device__ __forceinline__ void barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" :: "r"(id), "r"(threads) : "memory");
}

__device__ __forceinline__ unsigned cluster_rank() { return __clusterRelativeBlockRank(); }
__device__ __forceinline__ unsigned cluster_size() { return __clusterSizeInBlocks(); }

__device__ __forceinline__ void cluster_arrive() {
  asm volatile("barrier.cluster.arrive;" ::: "memory");
}

// Publishes no earlier write, except mbarriers behind mbarrier_init_fence.
__device__ __forceinline__ void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void cluster_wait() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

// The same place in the shared memory of block `rank`, which must have started and not yet exited.
__device__ __forceinline__ uint32_t peer_address(Smem local, unsigned rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(local.address), "r"(rank));
  return address;
}

template <class T>
__device__ __forceinline__ T* peer_smem(T* local, unsigned rank) {
  return static_cast<T*>(__cluster_map_shared_rank(local, rank));
}

// An mbarrier is a uint64_t in shared memory. A phase ends when `arrivals` have come and all
// expected bytes have landed.
__device__ __forceinline__ void mbarrier_init(Smem barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"(barrier.address), "r"(arrivals) : "memory");
}

// Goes between mbarrier_init and the barrier after which peers or bulk copies use the mbarrier.
__device__ __forceinline__ void mbarrier_init_fence() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ void mbarrier_arrive(Smem barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier.address) : "memory");
}

// Expects bytes without arriving.
__device__ __forceinline__ void mbarrier_expect_tx(Smem barrier, uint32_t bytes) {
  asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;"
               :: "r"(barrier.address), "r"(bytes) : "memory");
}

__device__ __forceinline__ void mbarrier_arrive_expect_tx(Smem barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(barrier.address), "r"(bytes) : "memory");
}

// Arrives at a peer address. A signal only: it publishes no earlier write to the peer.
__device__ __forceinline__ void mbarrier_arrive_peer(Smem barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" :: "r"(barrier.address) : "memory");
}

// Also publishes earlier writes, at the price of a fence. Pairs with mbarrier_wait_cluster.
__device__ __forceinline__ void mbarrier_arrive_peer_release(Smem barrier) {
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];"
               :: "r"(barrier.address) : "memory");
}

// Waits for the end of the phase with this parity: 0 for the first, then 1, 0, ...
// What bulk copies and st_async counted on that phase can then be read.
__device__ __forceinline__ void mbarrier_wait(Smem barrier, uint32_t parity) {
  asm volatile("{ .reg .pred done;\n"
               "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra again; }"
               :: "r"(barrier.address), "r"(parity) : "memory");
}

// Arrives, and waits for the phase to end: a barrier for a part of the block. Unlike barrier_sync,
// it does not make compute-sanitizer's racecheck lose track of the block's other barriers.
__device__ __forceinline__ void mbarrier_meet(Smem barrier) {
  asm volatile("{ .reg .b64 phase; .reg .pred done;\n"
               "mbarrier.arrive.shared::cta.b64 phase, [%0];\n"
               "again: mbarrier.try_wait.shared::cta.b64 done, [%0], phase;\n"
               "@!done bra again; }"
               :: "r"(barrier.address) : "memory");
}

// Also acquires the ordinary writes of other blocks that arrived with release.
__device__ __forceinline__ void mbarrier_wait_cluster(Smem barrier, uint32_t parity) {
  asm volatile("{ .reg .pred done;\n"
               "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra again; }"
               :: "r"(barrier.address), "r"(parity) : "memory");
}

// Stores 4, 8 or 16 aligned bytes in a block of the cluster and counts them on an mbarrier there.
// `to` and `barrier` are peer addresses.
template <class T>
__device__ __forceinline__ void st_async(Smem to, T value, Smem barrier) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  uint32_t w[sizeof(T) / 4];
  memcpy(w, &value, sizeof(T));
  if constexpr (sizeof(T) == 4)
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];"
                 :: "r"(to.address), "r"(barrier.address), "r"(w[0]) : "memory");
  else if constexpr (sizeof(T) == 8)
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2,%3}, [%1];"
                 :: "r"(to.address), "r"(barrier.address), "r"(w[0]), "r"(w[1]) : "memory");
  else
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
                 "[%0], {%2,%3,%4,%5}, [%1];"
                 :: "r"(to.address), "r"(barrier.address), "r"(w[0]), "r"(w[1]), "r"(w[2]),
                    "r"(w[3]) : "memory");
}
#else
#include <twins/sync.h>
#endif

__device__ __forceinline__ void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

// One arrival for a whole warp, after what all its lanes have written.
__device__ __forceinline__ void warp_arrive(Smem barrier) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) mbarrier_arrive(barrier);
}
