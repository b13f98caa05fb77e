// A team is the threads that own one small matrix: an aligned part of a warp, or a whole block.
//
// Teams that share a warp move in step: all of them call every function below. So a loop runs
// until the last of them is done, and a team that has finished must keep its results unchanged.
#pragma once
#include "launch.cuh"
#include "warp.cuh"

// What a solver reports for each matrix.
enum SolveStatus : int { kConverged = 0, kNonFiniteInput = 1, kLimitReached = 2 };

template <int kSize>
struct Team {
  static constexpr bool kInWarp = kSize <= 32;
  static constexpr int kBlockThreads = kInWarp ? 64 : kSize;
  static constexpr int kPerBlock = kBlockThreads / kSize;
  static constexpr int kWarps = (kSize + 31) / 32;

  static __device__ int rank() { return threadIdx.x % kSize; }
  static __device__ int in_block() { return kInWarp ? threadIdx.x / kSize : 0; }
  static __device__ int64_t in_grid() { return int64_t(blockIdx.x) * kPerBlock + in_block(); }

  static __device__ void sync() {
    if constexpr (kInWarp) __syncwarp();
    else __syncthreads();
  }

  // Whether any thread of this team votes yes. Also a sync.
  static __device__ bool any(bool vote) {
    if constexpr (!kInWarp) {
      return __syncthreads_or(vote);
    } else {
      __syncwarp();
      const unsigned votes = __ballot_sync(kFullWarp, vote) >> (threadIdx.x % 32 - rank());
      return votes << (32 - kSize) != 0;
    }
  }

  // Whether this team, or one that moves in step with it, has a flag that its threads agree on.
  static __device__ bool any_in_step(bool flag) {
    if constexpr (kSize < 32) return __any_sync(kFullWarp, flag);
    else return flag;
  }

  // The team's largest value. Also a sync; `scratch` may be used again after the next one.
  static __device__ unsigned largest(unsigned value, unsigned (&scratch)[kWarps]) {
    if constexpr (kSize < 32) value = warp_max<kSize>(value);
    else value = __reduce_max_sync(kFullWarp, value);
    if (!kInWarp && threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = value;
    sync();
    if constexpr (!kInWarp)
      for (unsigned other : scratch) value = max(value, other);
    return value;
  }

  // Teams in one warp start in different banks, as if each lane held one word.
  template <class Workspace>
  static constexpr size_t kStride =
      kSize < 32 ? round_up(sizeof(Workspace), 128) + round_up(4 * kSize, 16) : sizeof(Workspace);

  template <class Workspace>
  static __device__ Workspace& workspace() {
    return *reinterpret_cast<Workspace*>(dynamic_smem<char>() + in_block() * kStride<Workspace>);
  }

  // Starts a team for each of problem.batch matrices. A block's spare teams run too.
  template <class Workspace, class Problem>
  static int start(void (*kernel)(Problem), const Problem& problem) {
    const unsigned blocks = ceil_div(problem.batch, kPerBlock);
    return launch(kernel, {blocks, kBlockThreads, kPerBlock * kStride<Workspace>}, problem);
  }
};
