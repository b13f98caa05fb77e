// Blocked Householder reduction with the matrix on chip in fp16, by one block or a cluster.
//
// A panel is 16 steps, whose heads make up one tile. Within it the matrix stays as it is, and
// products are corrected by the panel U, which holds the pairs (v, w) of the steps so far in fp16.
// One tensor-core pass a step gives both A x and the head's column, as two columns of one operand.
// The matrix is rounded once a panel.
//
// Eight matrix warps do nothing but the passes and the panel's update, with nearly all registers
// full of tiles. Four vector warps do the rest, most of it while the pass runs. In a cluster a step
// waits for two exchanges, of x and of v.y: stores to peers, counted on mbarriers. Each exchange
// separates the readers of the other's buffers from their next writers.
#include "reduce_matrix.cuh"
#include "reduce_pack.cuh"
#include "reduce_vector.cuh"

namespace {

struct BlockedRange {
  const float* scale;   // Zero for a matrix that is not to be reduced.
  Tile* tiles;          // (batch, side, side, 32): the first size, rounded up to a multiple of 4.
  uint4* panels;        // (batch, side) of PanelTile, through which a cluster shares its panel.
  int n, size, size_left, cluster;
};

constexpr int kRegistersOfThreeWarps = 504;

template <class Layout>
__host__ __device__ int operand_tiles(int cluster) {
  return Layout::kRows * kMatrixWarps * cluster;
}

template <class Layout>
__global__ void __launch_bounds__(kThreads, Layout::kResident)
    reduce_blocked_kernel(BlockedRange range, Reduction<__half> out) {
  using Shared = BlockedShared<Layout>;
  const int cluster = Layout::kClustered ? range.cluster : 1;
  const int64_t matrix = blockIdx.x / cluster;
  const float scale = range.scale[matrix];
  if (scale == 0.0f) return;

  // Dead rows and columns meet only zeros, but must not be NaN.
  const int bytes = Shared::bytes(operand_tiles<Layout>(cluster));
  for (int i = threadIdx.x; i < bytes / 16; i += kThreads) dynamic_smem<uint4>()[i] = make_uint4(0, 0, 0, 0);
  __syncthreads();
  Shared& shared = *dynamic_smem<Shared>();
  if constexpr (Layout::kClustered) {
    if (threadIdx.x < kSignals)
      mbarrier_init(&shared.signals[threadIdx.x], threadIdx.x == kOperandSignal ? kVectorWarps : 1);
    mbarrier_init_fence();
    cluster_sync();
  }

  const BlockShare share{cluster, int(blockIdx.x % cluster), ceil_div(range.n, kTile), range.size, range.size_left};
  // The shuffle tells the compiler that branches on the warp's index do not diverge.
  const int warp = __shfl_sync(kFullWarp, threadIdx.x / 32, 0), lane = pinned(threadIdx.x % 32) & 31;
  const int side = round_up(share.all_tiles, 4);
  constexpr int kMatrixRegisters = 4 * Layout::kHeld + (Layout::kBlocks > 8 ? 56 : 48);
  if (warp < kMatrixWarps) {
    if constexpr (Layout::kResident == 1) claim_registers<kMatrixRegisters>();
    Tile held[Layout::kHeld];
    MatrixWarp<Layout> own{shared, share, warp, lane,
                           range.tiles + (matrix * side + share.tile_of(warp)) * side * 32 + lane,
                           kMatrixWarps * cluster * side * 32, held};
    own.load();
    own.run();
    own.store();
  } else {
    if constexpr (Layout::kResident == 1) keep_registers<kRegistersOfThreeWarps - 2 * kMatrixRegisters>();
    const float dot_scale = float(1 << 28) / range.n;  // |v.y| <= |v|^2 |A| < 4n.
    float x[VectorWarp<Layout>::kOwn] = {}, diagonal[2] = {};
    VectorWarp<Layout> own{shared, share, out.of(matrix), range.panels + matrix * side * kPanelPieces, warp - kMatrixWarps, lane, dot_scale, x, diagonal};
    own.run();
  }
  if constexpr (Layout::kClustered) cluster_arrive_relaxed(), cluster_wait();
}

template <class Layout>
int launch_blocked(int batch, BlockedRange range, Reduction<__half> out) {
  const LaunchConfig config{dim3(batch * range.cluster), dim3(kThreads),
                            size_t(BlockedShared<Layout>::bytes(operand_tiles<Layout>(range.cluster))),
                            unsigned(range.cluster)};
  return launch(reduce_blocked_kernel<Layout>, config, range, out);
}

}  // namespace

extern "C" int pack_tiles(const float* source, const float* scale, const float* shift, void* tiles,
                          int batch, int n, int cluster) {
  const bool aligned_pairs = n % 2 == 0 && reinterpret_cast<uintptr_t>(source) % 8 == 0;
  const LaunchConfig config{dim3(batch * round_up(ceil_div(n, kTile), 4)), dim3(32 * kPackWarps)};
  return launch(aligned_pairs ? pack_tiles_kernel<true> : pack_tiles_kernel<false>, config, source,
                scale, shift, static_cast<Tile*>(tiles), n, cluster == 1);
}

// Reduces `size` tiles to `size_left`, a multiple of 4, with `cluster` blocks a matrix: one for at
// most 32 tiles, or more for at most 16 tiles each.
extern "C" int reduce_blocked(const float* scale, void* tiles, void* panels, float* vectors, void* reflectors, int batch, int n,
                              int m, int size, int size_left, int cluster) {
  const BlockedRange range{scale, static_cast<Tile*>(tiles), static_cast<uint4*>(panels), n, size, size_left, cluster};
  const Reduction<__half> out{vectors, static_cast<__half*>(reflectors), m, int64_t(batch) * m};
  if (size > (cluster == 1 ? 32 : 16 * cluster) || size_left % 4) return cudaErrorInvalidValue;
  if (cluster == 1 && size <= 8) return launch_blocked<CornerLayout>(batch, range, out);
  if (cluster == 1) return launch_blocked<BlockLayout>(batch, range, out);
  if (cluster <= 8 && size <= 8 * cluster) return launch_blocked<ClusterLayout<8, 1, 40, 24, 8>>(batch, range, out);
  if (cluster <= 4) return launch_blocked<ClusterLayout<4, 2, 20, 24, 4>>(batch, range, out);
  if (size <= 8 * cluster) return launch_blocked<ClusterLayout<16, 1, 40, 44, 8>>(batch, range, out);
  return launch_blocked<ClusterLayout<16, 2, 20, 20, 8>>(batch, range, out);
}
