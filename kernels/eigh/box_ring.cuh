// A ring of stages in shared memory, which one thread fills by bulk copies and kReaders warps read.
// Step s uses stage s % kStages. Readers never wait for each other, so they drift apart and hide
// each other's latencies.
#pragma once
#include "../common/copy.cuh"
#include "../common/launch.cuh"
#include "../common/registers.cuh"
#include "../common/sync.cuh"
#include "../common/tensor_copy.cuh"
#include "../common/warp.cuh"

template <int kStages, int kReaders>
struct BoxRing {
  uint64_t filled[kStages], emptied[kStages];

  // By the whole block, which must synchronise before it uses the ring.
  __device__ __forceinline__ void init() {
    if (threadIdx.x < kStages) {
      mbarrier_init(&filled[threadIdx.x], 1);
      mbarrier_init(&emptied[threadIdx.x], 32 * kReaders);
    }
    mbarrier_init_fence();
  }

  // For the filler: waits until the readers have left the stage that this step is to use.
  __device__ __forceinline__ void acquire(unsigned step) {
    if (step >= kStages) mbarrier_wait(&emptied[step % kStages], (step / kStages + 1) % 2);
  }

  // Returns the mbarrier for the step's copies.
  __device__ __forceinline__ uint64_t* expect(unsigned step, uint32_t bytes) {
    mbarrier_arrive_expect_tx(&filled[step % kStages], bytes);
    return &filled[step % kStages];
  }

  __device__ __forceinline__ void enter(unsigned step) {
    mbarrier_wait(&filled[step % kStages], step / kStages % 2);
  }

  // Without the fence, the next copy can overtake this warp's last loads from the stage.
  __device__ __forceinline__ void leave(unsigned step) {
    fence_proxy_async();
    mbarrier_arrive(&emptied[step % kStages]);
  }
};

// Dynamic shared memory that starts with boxes. A launch asks for kBoxAlignment more bytes.
template <class Shared>
__device__ __forceinline__ Shared& box_smem() {
  char* memory = dynamic_smem<char>();
  return *reinterpret_cast<Shared*>(memory + -smem_address(memory) % kBoxAlignment);
}

// Issuing a box takes a warp some 60 cycles, so a block has four warps for that after its workers.
constexpr int kFeederWarps = 4;

// Runs work(warp) in the first kWorkers warps, and feed(0), feed(1), ... in one lane of each other.
// Eight workers take over the feeders' registers, which needs __launch_bounds__(384, 1).
template <int kWorkers, class Work, class Feed>
__device__ __forceinline__ void work_and_feed(Work work, Feed feed) {
  __syncthreads();
  const int warp = uniform_warp();
  if (warp < kWorkers) {
    if constexpr (kWorkers == 8) claim_registers<232>();
    work(warp);
  } else {
    if constexpr (kWorkers == 8) keep_registers<40>();
    if (threadIdx.x % 32 == 0) feed(warp - kWorkers);
  }
}
