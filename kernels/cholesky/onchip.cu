// Cholesky factors of matrices up to 448 x 448, each by one thread block or two.
//
// The matrix is cut into 16 x 16 blocks and factored left-looking; warp i owns block row i. See
// onchip_row.cuh for its work and precision, and onchip_layout.cuh for where the blocks are.
//
// Where SMs would stand idle, a pair of them shares a matrix: the first takes the upper rows and
// copies them to the second as they finish. A warp without a row does the copying.
#include <initializer_list>

#include "onchip_row.cuh"
#include "rescue.cuh"

namespace {

// One thread of the first of a pair copies the finished rows to the second.
template <int kRows>
__device__ __forceinline__ void forward_rows(const Triangle<kRows>& kept, int count) {
  const auto forward = [](const PlainBlock* from, int blocks, uint64_t* ready) {
    mbarrier_wait(ready, 0);
    fence_proxy_async();
    if (blocks > 0)
      bulk_copy_to_peer(peer_address(from, 1), from, blocks * sizeof *from, peer_address(ready, 1));
  };
#pragma unroll 1
  for (int p = 0; p < count; ++p) {
    forward(kept.row(p), p, &kept.shared.row_ready[p]);
    forward(kept.inverse(p), 1, &kept.shared.inverse_ready[p]);
    forward(kept.factor(p), 1, &kept.shared.factor_ready[p]);
  }
}

// By one thread. The barriers of a row that is copied in count its bytes.
template <int kRows>
__device__ __forceinline__ void initialise_barriers(Workspace<kRows>& shared, int i,
                                                    bool is_copied) {
  mbarrier_init(&shared.row_ready[i], is_copied ? 1 : 32);
  mbarrier_init(&shared.inverse_ready[i], 1);
  mbarrier_init(&shared.factor_ready[i], is_copied ? 1 : 32);
  if (!is_copied) return;
  mbarrier_arrive_expect_tx(&shared.row_ready[i], i * sizeof(PlainBlock));
  mbarrier_arrive_expect_tx(&shared.inverse_ready[i], sizeof(PlainBlock));
  mbarrier_arrive_expect_tx(&shared.factor_ready[i], sizeof(PlainBlock));
}

// The bounds give kNarrow and kLean 64 registers.
template <int kRows, bool kPaired, bool kWhole>
__global__ void __launch_bounds__(kRows <= kLean ? 512 : 32 * kRows, kRows <= kLean ? 2 : 1)
    cholesky_onchip(const float* __restrict__ a, float* __restrict__ l, uint4* far, int n,
                    int near) {
  Workspace<kRows>& shared = *dynamic_smem<Workspace<kRows>>();
  const int i = uniform_warp(), rows = blockDim.x / 32;
  // Later rows are more work. Far blocks are not copied.
  const int upper_rows = min(rows * 5 / 8, near + 1);
  const bool second = kPaired && blockIdx.x % 2, owner = !kPaired || second == (i >= upper_rows);
  const int row = kBlockSide * i + lane_row();
  const int64_t index = blockIdx.x >> kPaired, matrix = index * n * n;
  if (kRows == kTall) far += index * blocks_above(rows - near) * 2 * kPlane + lane_index();

  RowFactor<kRows, kWhole> work{
      {shared, far, near}, {a + matrix + row * n + lane_column(), n, row}, {l + matrix, n, i}, i};
  if (owner) work.fetch(0);
  if (lane_index() == 0) {
    initialise_barriers(shared, i, second && !owner);
    if (kPaired) mbarrier_init_fence();
  }
  __syncwarp();
  if (kPaired) cluster_arrive_relaxed();
  if (i == 0) shared.minus_gain.put_identity(-kInverseGain);
  work.publish_scales();
  __syncthreads();
  if (kPaired) cluster_wait();

  bool failed = false;
  if (owner) {
    // Memory is busiest during the first columns, so the zeros trail the factorisation.
    failed = work.run([&](int p) {
      const int awaited = kPaired && !second ? upper_rows - 1 : min(p + 1, rows - 1);
      if (kWhole) mbarrier_wait(&shared.inverse_ready[awaited], 0);
    });
  } else if constexpr (kPaired) {
    if (second) {
      for (uint64_t* ready : {shared.row_ready, shared.inverse_ready, shared.factor_ready})
        mbarrier_wait(ready + i, 0);
    } else if (threadIdx.x == 32 * upper_rows) {
      forward_rows(work.kept, upper_rows);
    }
    __syncwarp();
  }

  // The first of a pair stays until its copies have landed, and its stores precede a rescue.
  if (kPaired) {
    if (second) cluster_arrive_relaxed();
    else cluster_arrive();
    cluster_wait();
  }
  if (__syncthreads_or(failed && i + 1 == rows))
    rescue(a + matrix, {l + matrix, n}, n, threadIdx.x, blockDim.x, [] { __syncthreads(); });
}

template <int kRows, bool kPaired>
int launch_onchip(const float* a, float* l, void* far, int64_t batch, int n) {
  const bool whole = n % kBlockSide == 0 && reinterpret_cast<uintptr_t>(a) % 16 == 0;
  const int rows = ceil_div(n, kBlockSide), cluster = kPaired ? 2 : 1;
  const int near = kRows == kTall ? Workspace<kTall>::near_columns(rows) : rows;
  const LaunchConfig config{unsigned(batch) * cluster, 32u * rows,
                            size_t(Workspace<kRows>::bytes(rows, near)), cluster};
  const auto kernel =
      whole ? cholesky_onchip<kRows, kPaired, true> : cholesky_onchip<kRows, kPaired, false>;
  return launch(kernel, config, a, l, static_cast<uint4*>(far), n, near);
}

auto* choose_launcher(int64_t batch, int rows) {
  const bool paired = rows > 8 && 2 * batch <= sm_count();
  if (rows > kWide) return paired ? launch_onchip<kTall, true> : launch_onchip<kTall, false>;
  // An SM has the registers for 20 warps of kWide.
  const bool crowded = batch > sm_count() * (20 / rows);
  if (rows <= kNarrow) return launch_onchip<kNarrow, false>;
  if (crowded && rows <= kLean) return launch_onchip<kLean, false>;
  return paired ? launch_onchip<kWide, true> : launch_onchip<kWide, false>;
}

}  // namespace

// The global memory that a matrix needs for its far columns.
extern "C" int onchip_far_bytes(int64_t* bytes, int n) {
  const int rows = ceil_div(n, kBlockSide);
  const int far = rows > kWide ? rows - Workspace<kTall>::near_columns(rows) : 0;
  *bytes = blocks_above(far) * sizeof(PlainBlock);
  return 0;
}

// n is at most 448.
extern "C" int factor_onchip(const float* a, float* l, void* far, int64_t batch, int n) {
  return choose_launcher(batch, ceil_div(n, kBlockSide))(a, l, far, batch, n);
}
