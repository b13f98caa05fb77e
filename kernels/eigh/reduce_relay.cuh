// The launches of the blocked reduction: ever smaller layouts, each of which takes over the matrix
// in global memory. A size gets the fewest blocks that hold it on chip, unless SMs are to spare.
//
// The kernels are in two units, which compile side by side. Each has an entry point with the
// parameters of Relay's constructor, and takes the matrices as the one before it left them.
#pragma once
#include <algorithm>

#include "reduce_blocked.cuh"

using WideLayout = ClusterLayout<16, 64, 128, 36, 48>;
using EightLayout = ClusterLayout<8, 24, 64, 36, 28>;
using FourLayout = ClusterLayout<4, 32, 44, 20, 24>;

// Whether eight blocks a matrix make one wave. Clusters do not fill the card to the last SM.
inline bool has_room(int batch) { return batch * EightLayout::kBlocks <= sm_count() * 15 / 16; }

inline int lone_block_size(int batch) {
  return has_room(batch) ? EightLayout::kSizeLeft : FourLayout::kSizeLeft;
}

namespace {

template <class Layout>
LaunchConfig config_for(int matrices) {
  return {dim3(matrices * Layout::kBlocks), dim3(kThreads), sizeof(BlockedShared<Layout>),
          Layout::kBlocks};
}

template <class Layout>
int resident_matrices() {
  static const int count = resident_clusters(reduce_blocked_kernel<Layout>, config_for<Layout>(1));
  return count;
}

struct Relay {
  BlockedRange range;
  Reduction<__half> out;
  int status = 0;

  // The first four are as BlockedRange has them.
  Relay(const float* scale, const float* norms, void* tiles, void* panels, float* vectors,
        void* reflectors, int batch, int n, int largest_size)
      : range{scale,
              norms,
              static_cast<Tile*>(tiles),
              static_cast<uint4*>(panels),
              batch,
              n,
              std::min(ceil_div(n, kTile), largest_size)},
        out{vectors, static_cast<__half*>(reflectors), round_up(n, 32),
            int64_t(batch) * round_up(n, 32)} {}

  // A last wave with few matrices would take as long as a full one. Then the matrices take turns
  // instead: each launch fills the card with the next slices, at most one of each matrix.
  template <class Layout>
  void reduce_to(int size_left = Layout::kSizeLeft) {
    if (status || range.size <= size_left) return;
    const int batch = range.batch, resident = resident_matrices<Layout>();
    const bool take_turns =
        0 < resident && resident < batch && round_up(batch, resident) > 1.4f * batch;
    const int tiles = round_up(range.size, 4) - size_left;
    range.slice_tiles = take_turns ? 4 : tiles;
    const int items = tiles / range.slice_tiles * batch, most = take_turns ? resident : batch;
    for (range.first_item = 0; range.first_item < items && !status; range.first_item += most) {
      const LaunchConfig config = config_for<Layout>(std::min(most, items - range.first_item));
      status = launch(reduce_blocked_kernel<Layout>, config, range, out);
    }
    range.size = size_left;
  }
};

}  // namespace
