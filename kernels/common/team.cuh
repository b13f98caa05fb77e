// A team is the threads that own one small matrix: an aligned part of a warp, or a whole block.
// Teams of any other size lie end to end across the warps of a block, kPacked of them to a block.
//
// Teams that share a warp or a block's barrier move in step: all of them call every function below.
// So a loop runs until the last is done, and a team that has finished must keep its results.
#pragma once
#include "launch.cuh"
#include "warp.cuh"

// What a solver reports for each matrix.
enum SolveStatus : int { kConverged = 0, kNonFiniteInput = 1, kLimitReached = 2 };

template <int kSize, int kPacked = 1>
struct Team {
  static constexpr bool kInWarp = 32 % kSize == 0, kStraddles = !kInWarp && kSize % 32 != 0;
  static_assert(kStraddles || kPacked == 1);
  static constexpr int kBlockThreads = kInWarp ? 64 : kPacked * kSize;
  static constexpr int kPerBlock = kBlockThreads / kSize;
  static constexpr int kWarps = (kSize + 31) / 32;

  static __device__ int rank() { return threadIdx.x % kSize; }
  static __device__ int in_block() { return kPerBlock > 1 ? threadIdx.x / kSize : 0; }
  static __device__ int64_t in_grid() { return int64_t(blockIdx.x) * kPerBlock + in_block(); }

  static __device__ void sync() {
    if constexpr (kInWarp) __syncwarp();
    else __syncthreads();
  }

  // Whether any thread of this team votes yes. Also a sync.
  static __device__ bool any(bool vote) {
    if constexpr (kStraddles) {
      return largest_across_warps(vote);
    } else if constexpr (!kInWarp) {
      return __syncthreads_or(vote);
    } else {
      __syncwarp();
      const unsigned votes = __ballot_sync(kFullWarp, vote) >> (threadIdx.x % 32 - rank());
      return votes << (32 - kSize) != 0;
    }
  }

  // Whether this team, or one that moves in step with it, has a flag that its threads agree on.
  static __device__ bool any_in_step(bool flag) {
    if constexpr (kStraddles) return __syncthreads_or(flag);
    else if constexpr (kSize < 32) return __any_sync(kFullWarp, flag);
    else return flag;
  }

  // The team's largest value. Also a sync; `scratch` may be used again after the next one.
  static __device__ unsigned largest(unsigned value, unsigned (&scratch)[kWarps]) {
    if constexpr (kStraddles) return largest_across_warps(value);
    else if constexpr (kSize < 32) value = warp_max<kSize>(value);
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
      kSize % 32 ? round_up(sizeof(Workspace), 128) + round_up(4 * kSize, 16) : sizeof(Workspace);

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

 private:
  static __device__ unsigned largest_across_warps(unsigned value) {
    __shared__ __align__(16) unsigned values[kPerBlock][kSize];
    __syncthreads();
    values[in_block()][rank()] = value;
    __syncthreads();
#pragma unroll
    for (unsigned other : values[in_block()]) value = max(value, other);
    return value;
  }
};
