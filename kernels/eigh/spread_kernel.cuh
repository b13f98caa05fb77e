// The blocked reduction of a matrix too large for a cluster, spread over up to 128 blocks.
//
// The method is that of reduce_blocked.cuh, and the whole matrix is on chip. But the blocks talk
// through L2, and that sets the pace: they all run at once, and poll for each other's letters.
#pragma once
#include <algorithm>

#include "../common/grid.cuh"
#include "reduce_range.cuh"
#include "spread_matrix.cuh"
#include "spread_vector.cuh"

namespace spread {

// Reduces matrices from range.first_item on by range.slice_tiles; `mails` has room for each.
__global__ void __launch_bounds__(kThreads, 1)
    reduce_spread_kernel(BlockedRange range, Reduction<__half> out, Mail* mails) {
  const int blocks = ceil_div(range.size, 2), warp = uniform_warp(), lane = threadIdx.x % 32;
  const int64_t matrix = range.first_item + blockIdx.x / blocks;
  Share share{int(blockIdx.x % blocks), ceil_div(range.n, kTile), range.size};
  const int side = round_up(share.all_tiles, 4);
  const int size_left = round_up(range.size, 4) - range.slice_tiles;
  Tile* const tiles = range.tiles + matrix * side * side * 32;
  PanelRow* const panel = reinterpret_cast<PanelRow*>(range.panels + matrix * side * kPanelPieces);
  Mail& mail = mails[matrix];
  const auto is_live = [&, skipped = range.scale[matrix] == 0.0f] {
    return !skipped && share.rank < share.live_blocks();
  };

  clear_shared<Shared, kThreads>();
  // The mail starts as after an odd step.
  for (int i = share.rank * kThreads + threadIdx.x; i < sizeof(Mail) / sizeof(float2);
       i += blocks * kThreads)
    post(reinterpret_cast<float2*>(&mail)[i], {}, 1);
  grid_sync();

  Shared& shared = *dynamic_smem<Shared>();
  TilePair held[kHeldPairs] = {};
  const MatrixPart own{shared, share, warp, lane, held};
  VectorPart vector{shared, share, out.of(matrix), lane};
  if (is_live()) {
    own.for_tiles(tiles, side, [](Tile& here, const Tile& there) { here = there; });
    if (warp == 0) vector.load();
  }
  while (share.size > size_left) {
    if (is_live()) {
      own.show_heads();
#pragma unroll 1
      for (int step = 0; step < kTile; ++step) {
        if (warp == 0) vector.publish(mail, step);
        __syncthreads();  // Until here the other warps would only crowd L2 with their polling.
        if (warp == 1) post_sums(mail, shared, share, step, lane);
        if (warp == 2) post_head_pairs(mail, shared, share, step, lane);
        own.run_pass(mail, step);
        __syncthreads();
        if (warp == 0) vector.finish_step(mail, step);
      }
      if (warp == 0) vector.share_panel(panel);
    }
    grid_sync();
    --share.size;
    if (is_live()) own.update(panel);
  }
  if (is_live()) {
    own.for_tiles(tiles, side, [](const Tile& here, Tile& there) { there = here; });
    if (warp == 0) vector.store();
  }
}

inline LaunchConfig config_for(int blocks) {
  return {dim3(blocks), dim3(kThreads), sizeof(Shared), 1, true};
}

inline int blocks_at_once() {
  static const int blocks = resident_blocks(reduce_spread_kernel, config_for(1));
  return blocks;
}

// The most tiles, a multiple of 4, that the card can hold.
inline int largest_size() { return std::min(blocks_at_once(), kMostBlocks) / 2 * 4; }

// How many matrices of `size` tiles it can hold at once. It may be none.
inline int resident_matrices(int size) {
  return size <= largest_size() ? blocks_at_once() / ceil_div(size, 2) : 0;
}

// Takes range.size down to size_left, a multiple of 4.
inline int reduce_to(BlockedRange& range, Reduction<__half> out, void* mails, int size_left) {
  if (range.size <= size_left) return 0;
  const int most = resident_matrices(range.size), blocks = ceil_div(range.size, 2);
  if (most == 0) return cudaErrorInvalidValue;
  range.slice_tiles = round_up(range.size, 4) - size_left;
  for (range.first_item = 0; range.first_item < range.batch; range.first_item += most) {
    const LaunchConfig config = config_for(std::min(most, range.batch - range.first_item) * blocks);
    if (int status = launch(reduce_spread_kernel, config, range, out, static_cast<Mail*>(mails)))
      return status;
  }
  range.size = size_left;
  return 0;
}

}  // namespace spread
