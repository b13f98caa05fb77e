// Where the blocked reduction keeps its matrix, and what its two kinds of warp share.
//
// The matrix is the whole square, in fp16 tiles of 16 x 16. Tiles count from the last row and
// column, so that what is left is the leading corner. Pairs of rows of tiles are dealt to a
// cluster's blocks in turn, and a block's rows to its eight matrix warps. A layout says where a
// warp keeps each tile of its rows: those that live longest get the fastest place.
#pragma once
#include <type_traits>

#include "../common/fp16.cuh"
#include "../common/launch.cuh"
#include "../common/mma.cuh"
#include "../common/registers.cuh"
#include "../common/sync.cuh"
#include "../common/warp.cuh"

constexpr int kTile = 16, kMatrixWarps = 8, kVectorWarps = 4;
constexpr int kVectorThreads = 32 * kVectorWarps, kThreads = 32 * kMatrixWarps + kVectorThreads;

// A lane's tensor-core fragment of a tile.
struct alignas(16) Tile {
  uint32_t words[4];
};
constexpr int kTileBytes = 32 * sizeof(Tile);

__device__ __forceinline__ Tile load_from_l2(const Tile& tile) {
  const uint4 words = __ldcg(reinterpret_cast<const uint4*>(&tile));
  return {words.x, words.y, words.z, words.w};
}

__device__ __forceinline__ Tile transposed(const Tile& tile) {
  Tile result;
#pragma unroll
  for (int i = 0; i < 4; ++i) result.words[i] = movmatrix(tile.words[i % 2 * 2 + i / 2]);
  return result;
}

__host__ __device__ constexpr int first_row_of(int tile, int all_tiles) {
  return (all_tiles - 1 - tile) * kTile;
}

// Dead rows and columns meet only zeros, but must not be NaN.
template <class Shared, int kBlockThreads>
__device__ __forceinline__ void clear_shared() {
  for (int i = threadIdx.x; i < sizeof(Shared) / sizeof(uint4); i += kBlockThreads)
    dynamic_smem<uint4>()[i] = make_uint4(0, 0, 0, 0);
}

struct Place {
  enum Kind {
    kHeld,      // In registers.
    kNear,      // In shared memory.
    kMirrored,  // Nowhere: another warp's near tile is its transpose.
    kFar,       // In global memory, where L2 holds it.
  } kind;
  int index;
};

// A layout serves sizes above kSizeLeft, up to kSize, with kBlocks blocks a matrix and kRows rows a
// warp. The first kColumns columns have their place from place(); any others are far. A warp has
// kHeld tiles in registers and kNear in shared memory, and kResident blocks share an SM.

// For a cluster: the first columns in registers, the next in shared memory. The panel is handed
// round kWindow tiles at a time.
template <int kBlockCount, int kSizeLeftAtLeast, int kSizeAtMost, int kHeldColumns,
          int kNearColumns>
struct ClusterLayout {
  static constexpr int kBlocks = kBlockCount, kSizeLeft = kSizeLeftAtLeast, kSize = kSizeAtMost;
  static constexpr int kRows = ceil_div(kSize, kBlocks* kMatrixWarps);
  static constexpr int kColumns = kHeldColumns + kNearColumns, kGrain = 4;
  static constexpr int kHeld = kRows * kHeldColumns, kNear = kRows * kNearColumns;
  static constexpr int kResident = 1, kWindow = kNear > 40 ? 4 : 8;

  static __host__ __device__ constexpr Place place(int row, int column) {
    if (column < kHeldColumns) return {Place::kHeld, column * kRows + row};
    return {Place::kNear, (column - kHeldColumns) * kRows + row};
  }
};

// For one block and up to 32 tiles, in 4 x 4 squares of 8 x 8. Five squares are in registers, the
// other six of the lower triangle in shared memory, but for the two columns that die first.
struct BlockLayout {
  static constexpr int kBlocks = 1, kSizeLeft = 0, kSize = 32;
  static constexpr int kRows = 4, kColumns = 32, kGrain = 2, kHeld = 40, kNear = 46;
  static constexpr int kResident = 1, kWindow = 0;

  static __host__ __device__ constexpr Place place(int row, int column) {
    const int square = column / 8;
    if (row < 2 && square < 2) return {Place::kHeld, column * 2 + row};
    if (row == 2 && square == 2) return {Place::kHeld, 32 + column % 8};
    if (square > row) return {Place::kMirrored, (square - 2) * 16 + row * 8};
    if (column >= 30) return {Place::kFar, 0};
    return {Place::kNear, (row - 2) * 16 + column};
  }
};

// For the last 8 tiles, where a step is all latency: several blocks share an SM.
struct CornerLayout {
  static constexpr int kBlocks = 1, kSizeLeft = 0, kSize = 8;
  static constexpr int kRows = 1, kColumns = 8, kGrain = 4, kHeld = 4, kNear = 4;
  static constexpr int kResident = 3, kWindow = 0;

  static __host__ __device__ constexpr Place place(int, int column) {
    return {column < kHeld ? Place::kHeld : Place::kNear, column % kHeld};
  }
};

// The pairs (v, w) of a panel's steps, for one row of tiles: [step / 4][row][step % 4].
using PanelTile = uint32_t[4][kTile][4];
constexpr int kPanelPieces = sizeof(PanelTile) / sizeof(uint4);

// The right operand of the pass for a column of tiles, as eight lanes load it: x, then the head's
// unit vector.
struct alignas(16) Operand {
  __half entries[2][4][2][2];

  __device__ __forceinline__ __half& at(bool unit, int row) {
    return entries[unit][row % 8 / 2][row / 8][row % 2];
  }
};

// A warp's or a block's share of the sums over rows that a step needs.
struct alignas(16) RowSums {
  // U^T x. No step needs the last pair, so its first number is the squared norm of x's tail.
  float2 pairs[kTile];
};

// Both kinds of warp come to these in the same order, from different code. The reason only lets a
// reader match them up.
enum Meeting { kMatrixReady, kOperandReady, kPassDone, kPanelReady };
__device__ __forceinline__ void meet_block(Meeting) { barrier_sync(0, kThreads); }

// Every vector thread arrives at the first two; the others only count bytes.
enum Signal { kVectorWarpsMeet, kOperandSignal, kSumsSignal, kDotsSignal, kPanelSignal, kSignals };

template <class Layout>
struct alignas(128) BlockedShared {
  static constexpr int kBlocks = Layout::kBlocks, kOwnTiles = Layout::kRows * kMatrixWarps;
  Tile near[Layout::kNear][kMatrixWarps][32];
  PanelTile panel[kOwnTiles];
  uint4 windows[2][kBlocks > 1 ? Layout::kWindow * kPanelPieces : 4];
  Operand operands[kOwnTiles * kBlocks];
  // What the pass gives for rows g and g + 8, as the vector warps' lanes take it: (A x, head's
  // column) twice.
  float4 results[ceil_div(Layout::kRows, 2)][kVectorWarps][8][4];

  // Written by this block's vector warps. Of `alpha`, only the first number is used.
  RowSums warp_sums[kVectorWarps];
  int warp_dots[kVectorWarps];
  float alpha[4];
  // Written by the cluster's blocks.
  RowSums block_sums[kBlocks];
  uint32_t head_pairs[kTile];
  float head_alpha[4];
  int2 block_dots[kBlocks];  // With y_head.
  uint32_t tokens[kBlocks * kVectorWarps];

  float y_head;
  uint64_t signals[kSignals];

  __device__ __forceinline__ int offset_of(const void* place) const {
    return static_cast<const char*>(place) - reinterpret_cast<const char*>(this);
  }
};

template <class T, class Layout>
__device__ __forceinline__ T& at_offset(BlockedShared<Layout>& shared, int offset) {
  return *reinterpret_cast<T*>(reinterpret_cast<char*>(&shared) + offset);
}

// The q-th own tile of a vector warp, which looks after two of every eight.
__device__ __forceinline__ int vector_warp_tile(int warp, int q) {
  return q / 2 * kMatrixWarps + 2 * warp + q % 2;
}

// A block's part in the reduction of one matrix. Sizes count tiles.
template <class Layout>
struct BlockShare {
  int rank, all_tiles, size, size_left;

  __device__ __forceinline__ int tile_of(int own) const {
    return Layout::kBlocks == 1 ? own : (own / 2 * Layout::kBlocks + rank) * 2 + own % 2;
  }
  __device__ __forceinline__ int first_row_of(int tile) const {
    return ::first_row_of(tile, all_tiles);
  }
};

// Calls work(constant) for the value in [kLeast, kMost], so that work can be unrolled for it.
template <int kLeast, int kMost, class Work>
__device__ __forceinline__ void with_constant(int value, Work work) {
  constexpr int kMiddle = (kLeast + kMost) / 2;
  if constexpr (kLeast == kMost)
    work(std::integral_constant<int, kLeast>{});
  else if (value <= kMiddle)
    with_constant<kLeast, kMiddle>(value, work);
  else
    with_constant<kMiddle + 1, kMost>(value, work);
}

// A lane's offset for an ldmatrix that takes a tile's quarters by rows instead of by columns.
__device__ __forceinline__ int crosswise_offset(int lane) {
  return (lane % 8 + lane / 16 * 8 + lane / 8 % 2 * 16) * 16;
}

// A sequence of kCount tiles whose loads run kAhead before their use, in unrolled code. The
// function that loads tile i is passed each time: as a member it would keep its captures in memory.
template <int kCount, int kAhead>
struct Prefetched {
  static constexpr int kFenceEvery = 8;  // Each fence costs as much as three products.
  Tile ring[kAhead];

  template <class Load>
  __device__ __forceinline__ void start(Load load) {
#pragma unroll
    for (int i = 0; i < kAhead && i < kCount; ++i) ring[i] = load(i);
  }

  template <class Load>
  __device__ __forceinline__ Tile take(int i, Load load) {
    if (i > 0 && i % kFenceEvery == 0) scheduling_fence();
    const Tile tile = ring[i % kAhead];
    if (i + kAhead < kCount) ring[i % kAhead] = load(i + kAhead);
    return tile;
  }
};
