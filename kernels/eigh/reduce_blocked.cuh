// Blocked Householder reduction with the matrix on chip in fp16, by one block or a cluster.
//
// A panel is 16 steps, whose heads make up one tile. Within it the matrix stays as it is, and
// products are corrected by the panel U, which holds the pairs (v, w) of the steps so far in fp16.
// One tensor-core pass a step gives both A x and the head's column, as two columns of one operand.
// The matrix is rounded once a panel.
//
// Eight matrix warps do nothing but the passes and the panel's update, with nearly all registers
// full of tiles. Four vector warps do the rest, most of it while the pass runs.
#pragma once
#include "reduce_matrix.cuh"
#include "reduce_range.cuh"
#include "reduce_vector.cuh"

template <class Layout>
__global__ void __launch_bounds__(kThreads, Layout::kResident)
    reduce_blocked_kernel(BlockedRange range, Reduction<__half> out) {
  using Shared = BlockedShared<Layout>;
  constexpr int kBlocks = Layout::kBlocks;
  const int item = range.first_item + blockIdx.x / kBlocks;
  const int slice_start = round_up(range.size, 4) - item / range.batch * range.slice_tiles;
  const int64_t matrix = item % range.batch;
  if (range.scale[matrix] == 0.0f) return;

  clear_shared<Shared, kThreads>();
  __syncthreads();
  Shared& shared = *dynamic_smem<Shared>();
  if (threadIdx.x < kSignals)
    mbarrier_init(&shared.signals[threadIdx.x], threadIdx.x <= kOperandSignal ? kVectorThreads : 1);
  if constexpr (kBlocks > 1)
    mbarrier_init_fence(), cluster_sync();
  else
    __syncthreads();

  const BlockShare<Layout> share{int(blockIdx.x % kBlocks), ceil_div(range.n, kTile),
                                 min(range.size, slice_start), slice_start - range.slice_tiles};
  const int side = round_up(share.all_tiles, 4), lane = pinned(threadIdx.x % 32) & 31;
  const int warp = uniform_warp() & 15;
  // A scheduler's three warps start with 168 registers each.
  constexpr int kMatrixRegisters = 208, kVectorRegisters = 3 * 168 - 2 * kMatrixRegisters;
  if (warp < kMatrixWarps) {
    if constexpr (Layout::kResident == 1) claim_registers<kMatrixRegisters>();
    Tile held[Layout::kHeld];
    Tile* far = range.tiles + (matrix * side + share.tile_of(warp)) * side * 32 + lane;
    MatrixWarp<Layout> own{shared, share, warp, lane, far, kMatrixWarps * kBlocks * side * 32,
                           held};
    own.load();
    own.run();
    own.store();
  } else {
    if constexpr (Layout::kResident == 1) keep_registers<kVectorRegisters>();
    // |v.y| <= |v|^2 |A| < 4 |A|.
    const float dot_scale = float(1 << 28) / (range.norms ? range.norms[matrix] : range.n);
    float x[VectorWarp<Layout>::kOwn] = {}, diagonal[2] = {};
    uint4* panel = range.panels + matrix * side * kPanelPieces;
    VectorWarp<Layout> own{shared,    share, out.of(matrix), panel, warp % kVectorWarps, lane,
                           dot_scale, x,     diagonal};
    own.run();
  }
  if constexpr (kBlocks > 1) cluster_arrive_relaxed(), cluster_wait();
}
