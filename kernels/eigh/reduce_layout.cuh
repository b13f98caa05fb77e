// Where the blocked reduction keeps its matrix, and what its two kinds of warp share.
//
// The matrix is the whole square, in fp16 tiles of 16 x 16. Tiles count from the last row and
// column, so that what is left is the leading corner. Pairs of rows of tiles are dealt to a
// cluster's blocks in turn, and a block's rows to its eight matrix warps. A layout says where a warp
// keeps each tile of its rows: those that live longest get the fastest place.
#pragma once
#include <type_traits>

#include "../common/fp16.cuh"
#include "../common/launch.cuh"
#include "../common/mma.cuh"
#include "../common/registers.cuh"
#include "../common/sync.cuh"
#include "../common/warp.cuh"

constexpr int kTile = 16, kMatrixWarps = 8, kVectorWarps = 4, kMaxCluster = 16;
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

struct Place {
  enum Kind {
    kHeld,      // In registers.
    kNear,      // In shared memory.
    kMirrored,  // Nowhere: another warp's near tile is its transpose.
    kFar,       // In global memory, where L2 holds it.
  } kind;
  int index;
};

// For a cluster: the first columns in registers, the next in shared memory, any others far.
template <int kMostBlocks, int kRowCount, int kHeldColumns, int kNearColumns, int kWindowColumns>
struct ClusterLayout {
  static constexpr bool kClustered = true;
  static constexpr int kBlocks = kMostBlocks;
  static constexpr int kRows = kRowCount, kColumns = kHeldColumns + kNearColumns, kGrain = 4;
  static constexpr int kHeld = kRows * kHeldColumns, kNear = kRows * kNearColumns;
  static constexpr int kResident = 1, kWindow = kWindowColumns;

  static __host__ __device__ constexpr Place place(int row, int column) {
    if (column < kHeldColumns) return {Place::kHeld, column * kRows + row};
    return {Place::kNear, (column - kHeldColumns) * kRows + row};
  }
};

// For one block and up to 32 tiles, in 4 x 4 squares of 8 x 8. Five squares are in registers, the
// other six of the lower triangle in shared memory, but for the two columns that die first.
struct BlockLayout {
  static constexpr bool kClustered = false;
  static constexpr int kBlocks = 1;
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
  static constexpr bool kClustered = false;
  static constexpr int kBlocks = 1;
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
  float2 pairs[kTile + 2];  // U^T x, then the squared norm of x's tail.
};

enum Barrier { kOperandReady = 1, kPassDone, kPanelReady, kVectorWarpsMeet, kMatrixWarpsMeet };
enum Signal { kOperandSignal, kSumsSignal, kDotsSignal, kPanelSignal, kSignals };

template <class Layout>
struct alignas(128) BlockedShared {
  static constexpr int kSenders = Layout::kBlocks;
  Tile near[Layout::kNear][kMatrixWarps][32];
  PanelTile panel[Layout::kRows * kMatrixWarps];
  uint4 windows[2][Layout::kClustered ? Layout::kWindow * sizeof(PanelTile) / 16 : 1];
  // What the pass gives for rows g and g + 8: (A x, head's column) twice.
  float4 results[ceil_div(Layout::kRows, 2)][kVectorWarps][8][4];
  RowSums warp_sums[kVectorWarps], block_sums[kSenders];
  uint32_t head_pairs[kTile];
  float head_alpha[4], alpha[4];  // As received and as sent; only the first of each is used.
  int warp_dots[kVectorWarps];
  int2 block_dots[round_up(kSenders, 2)];  // With y_head.
  float y_head;
  uint32_t tokens[kSenders * kVectorWarps];
  uint64_t signals[kSignals];

  // One Operand for each tile follows.
  __device__ __forceinline__ Operand* operands() { return reinterpret_cast<Operand*>(this + 1); }
  static __host__ __device__ int bytes(int size) {
    return sizeof(BlockedShared) + size * sizeof(Operand);
  }
};

// A block's part in the reduction of one matrix. Sizes count tiles.
struct BlockShare {
  int cluster, rank, all_tiles, size, size_left;

  __device__ __forceinline__ int tile_of(int own) const {
    return (own / 2 * cluster + rank) * 2 + own % 2;
  }
  __device__ __forceinline__ int first_row_of(int tile) const {
    return (all_tiles - 1 - tile) * kTile;
  }
};

// Calls work(constant) for the value in [kLeast, kMost], so that work can be unrolled for it.
template <int kLeast, int kMost, class Work>
__device__ __forceinline__ void with_constant(int value, Work work) {
  constexpr int kMiddle = (kLeast + kMost) / 2;
  if constexpr (kLeast == kMost) work(std::integral_constant<int, kLeast>{});
  else if (value <= kMiddle) with_constant<kLeast, kMiddle>(value, work);
  else with_constant<kMiddle + 1, kMost>(value, work);
}

// A lane's offset for an ldmatrix that takes a tile's quarters by rows instead of by columns.
__device__ __forceinline__ int crosswise_offset(int lane) {
  return (lane % 8 + lane / 16 * 8 + lane / 8 % 2 * 16) * 16;
}

constexpr int kFenceEvery = 8;
// A sequence of kCount tiles whose loads run kAhead before their use, in unrolled code. The
// function that loads tile i is passed each time: as a member it would keep its captures in memory.
template <int kCount, int kAhead>
struct Prefetched {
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
