// A ring of stages in shared memory that bulk copies fill and all warps of a block read.
//
// No warp is set aside to issue the copies, since a ninth would cost the others a third of their
// registers. The last warp to leave a stage refills it, so no warp waits for another to catch up
// until it is a whole ring ahead. Step s uses stage s % kStages.
#pragma once
#include "../common/copy.cuh"
#include "../common/launch.cuh"
#include "../common/sync.cuh"
#include "../common/tensor_copy.cuh"
#include "../common/warp.cuh"

template <int kStages, int kWarps>
struct BoxRing {
  uint64_t filled[kStages], emptied[kStages];
  unsigned leavers[kStages];

  // By the whole block. Also publishes any other mbarriers initialised so far.
  __device__ __forceinline__ void init() {
    if (threadIdx.x < kStages) {
      mbarrier_init(&filled[threadIdx.x], 1);
      mbarrier_init(&emptied[threadIdx.x], kWarps);
      leavers[threadIdx.x] = 0;
    }
    mbarrier_init_fence();
    __syncthreads();
  }

  // By the one thread that fills a stage. Returns the mbarrier for its copies.
  __device__ __forceinline__ uint64_t* expect(int stage, uint32_t bytes) {
    mbarrier_arrive_expect_tx(&filled[stage], bytes);
    return &filled[stage];
  }

  __device__ __forceinline__ void enter(unsigned step) {
    mbarrier_wait(&filled[step % kStages], step / kStages % 2);
  }

  // One thread of the block calls refill(stage), on behalf of step + kStages.
  template <class Refill>
  __device__ __forceinline__ void leave(unsigned step, Refill refill) {
    const int stage = step % kStages;
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      mbarrier_arrive(&emptied[stage]);
      if (atomicAdd(&leavers[stage], 1u) == (step / kStages + 1) * kWarps - 1) {
        mbarrier_wait(&emptied[stage], step / kStages % 2);
        refill(stage);
      }
    }
    __syncwarp();
  }
};

// Dynamic shared memory that starts with boxes. A launch asks for kBoxAlignment more bytes.
template <class Shared>
__device__ __forceinline__ Shared& box_smem() {
  char* memory = dynamic_smem<char>();
  return *reinterpret_cast<Shared*>(memory + -smem_address(memory) % kBoxAlignment);
}

// The warp's number, in a form that the compiler knows to be the same in all lanes.
__device__ __forceinline__ int uniform_warp() { return __shfl_sync(kFullWarp, threadIdx.x / 32, 0); }
