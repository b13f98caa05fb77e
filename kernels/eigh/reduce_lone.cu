// The two ends of the blocked reduction: making the tiles, and the last rows, by one block each.
#include "reduce_pack.cuh"
#include "reduce_relay.cuh"

extern "C" int pack_tiles(const float* source, const float* scale, const float* shift, void* tiles,
                          int batch, int n) {
  const int size = ceil_div(n, kTile);
  const bool aligned_pairs = n % 2 == 0 && reinterpret_cast<uintptr_t>(source) % 8 == 0;
  const LaunchConfig config{dim3(batch * round_up(size, 4)), dim3(32 * kPackWarps)};
  return launch(aligned_pairs ? pack_tiles_kernel<true> : pack_tiles_kernel<false>, config, source,
                scale, shift, static_cast<Tile*>(tiles), n, size <= lone_block_size(batch));
}

extern "C" int reduce_in_lone_blocks(const float* scale, const float* norms, void* tiles,
                                     void* panels, float* vectors, void* reflectors, int batch,
                                     int n, int size) {
  Relay relay(scale, norms, tiles, panels, vectors, reflectors, batch, n,
              std::min(size, lone_block_size(batch)));
  relay.reduce_to<BlockLayout>(batch > sm_count() ? CornerLayout::kSize : 0);
  relay.reduce_to<CornerLayout>();
  return relay.status;
}
