// The blocked reduction of a batch: the layouts that it is built for, and when each is used.
#include "reduce_blocked.cuh"
#include "reduce_pack.cuh"

namespace {

using WidestLayout = ClusterLayout<16, 128, 256, 18, 22>;
using WideLayout = ClusterLayout<16, 64, 128, 36, 48>;
using EightLayout = ClusterLayout<8, 24, 64, 36, 28>;
using FourLayout = ClusterLayout<4, 32, 44, 20, 24>;

// Launches for ever smaller sizes, each of which takes over the matrix in global memory.
struct Relay {
  int batch;
  BlockedRange range;
  Reduction<__half> out;
  int status;

  template <class Layout>
  void reduce_to(int size_left = Layout::kSizeLeft) {
    if (status || range.size <= size_left) return;
    range.size_left = size_left;
    const LaunchConfig config{dim3(batch * Layout::kBlocks), dim3(kThreads),
                              sizeof(BlockedShared<Layout>), Layout::kBlocks};
    status = launch(reduce_blocked_kernel<Layout>, config, range, out);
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
  Relay relay{batch,
              {scale, static_cast<Tile*>(tiles), static_cast<uint4*>(panels), n, size},
              {vectors, static_cast<__half*>(reflectors), m, int64_t(batch) * m}};

  // A size takes the fewest blocks that hold it on chip, unless the card has SMs to spare. Clusters
  // do not fill the card to the last SM.
  const bool has_room = batch * EightLayout::kBlocks <= sm_count() * 15 / 16;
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
