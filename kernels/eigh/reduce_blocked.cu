// The blocked reduction of a batch: the layouts that it is built for, and when each is used.
#include <algorithm>

#include "reduce_blocked.cuh"
#include "reduce_pack.cuh"

namespace {

using WidestLayout = ClusterLayout<16, 128, 256, 18, 22>;
using WideLayout = ClusterLayout<16, 64, 128, 36, 48>;
using EightLayout = ClusterLayout<8, 24, 64, 36, 28>;
using FourLayout = ClusterLayout<4, 32, 44, 20, 24>;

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

// Launches for ever smaller sizes, each of which takes over the matrix in global memory.
struct Relay {
  BlockedRange range;
  Reduction<__half> out;
  int status;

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

// For n up to 4096. `tiles` and `panels` are scratch: see BlockedRange.
extern "C" int reduce_blocked(const float* source, const float* scale, const float* shift,
                              void* tiles, void* panels, float* vectors, void* reflectors,
                              int batch, int n, int m) {
  const int size = ceil_div(n, kTile);
  if (size > WidestLayout::kSize) return cudaErrorInvalidValue;
  Relay relay{{scale, static_cast<Tile*>(tiles), static_cast<uint4*>(panels), batch, n, size},
              {vectors, static_cast<__half*>(reflectors), m, int64_t(batch) * m}};

  // A size takes the fewest blocks that hold it on chip, unless the card has SMs to spare.
  const bool has_room = batch <= resident_matrices<EightLayout>();
  const bool lone_block = size <= (has_room ? EightLayout::kSizeLeft : BlockLayout::kSize);
  relay.status = pack_tiles(source, scale, shift, relay.range.tiles, batch, n, lone_block);
  relay.reduce_to<WidestLayout>();
  relay.reduce_to<WideLayout>();
  relay.reduce_to<EightLayout>(has_room ? EightLayout::kSizeLeft : FourLayout::kSize);
  relay.reduce_to<FourLayout>();
  relay.reduce_to<BlockLayout>(batch > sm_count() ? CornerLayout::kSize : 0);
  relay.reduce_to<CornerLayout>();
  return relay.status;
}
