// What one launch of the tiled factorisation works on, and the order of its tasks.
//
// A launch finishes a panel: `width` columns of 64 x 64 tiles, from tile (first, first) to the
// bottom of every matrix. Rows and columns of tiles are counted from that corner. Wave w of a
// matrix finishes the tiles of column w - 1 below the diagonal, and the diagonal tile w:
//   - its diagonal task takes tiles (w, w - 1) and (w, w);
//   - each other task takes column w - 1 in two rows.
// A task needs only earlier waves of its own matrix. Tasks are claimed in order from a counter, and
// all blocks are resident, so whatever a block waits for is done or running.
#pragma once
#include "../common/launch.cuh"
#include "../common/poll.cuh"
#include "fragment.cuh"

// One block to an SM has the registers and the quiet for the shortest chain of pivots. Two keep
// memory and tensor cores busier.
#ifndef BLOCKS_PER_SM
#define BLOCKS_PER_SM 2
#endif
constexpr int kBlocksPerSm = BLOCKS_PER_SM;

constexpr int kTileBlocks = 4;  // Along a side of a tile; also the warps that share a tile's rows.
constexpr int kTileSide = kTileBlocks * kBlockSide;
constexpr int kProgressStride = 8;  // Counters that are polled get a sector each.
constexpr int kSources = 3;         // The most rows of tiles whose history a task reads.

// A diagonal tile reaches the tiles below it as a packet of four strips, one for each column of
// blocks. A strip holds minus the inverse of its diagonal block in two parts; then, if operands
// have two parts, that block itself; then the blocks under it.
template <int kParts>
__host__ __device__ constexpr int strip_start(int strip) {
  return (strip * (kTileBlocks + 1) - strip * (strip - 1) / 2) * kParts;
}

template <int kParts>
__host__ __device__ constexpr int packet_block(int row, int strip) {
  return strip_start<kParts>(strip) + (1 + row - strip) * kParts;
}

template <int kParts> constexpr int kPacketPlanes = strip_start<kParts>(kTileBlocks);
template <int kParts> constexpr int kTilePlanes = kTileBlocks * kTileBlocks * kParts;

// Fills what will be polled. Rounding to fp16 never gives this NaN.
constexpr uint32_t kUnwritten = 0xffffffffu;

__device__ __forceinline__ void mark_unwritten(uint4* word) {
  store_relaxed(word, make_uint4(kUnwritten, kUnwritten, kUnwritten, kUnwritten));
}

// A polled tile is marked by the task this many columns to its left. Its writer and its readers
// have all waited for that task's counter.
constexpr int kMarkAhead = 2;

// The matrices that a pass did not serve. Their list follows, and then a mark for each matrix.
struct alignas(8) Redo {
  int checked_tiles;  // Diagonal tiles whose pivots have been seen.
  int redone;         // The length of the list.

  static constexpr int64_t bytes(int64_t batch) { return sizeof(Redo) + 2 * batch * sizeof(int); }
  __host__ __device__ int* list() { return reinterpret_cast<int*>(this + 1); }
  __device__ void add(int matrix, int batch) {
    if (!atomicExch(list() + batch + matrix, 1)) list()[atomicAdd(&redone, 1)] = matrix;
  }
};

struct Panel {
  const float* a;
  float* l;
  float* scales;        // [batch][tiles * 64]: powers of two that level the diagonal.
  const float* update;  // [batch][rows * 64][width * 64]: products of earlier panels, or null.
  uint2* rounded;       // [batch][tiles * 64][tiles * 64] fp16: for later panels, or null.
  uint4* history;       // [batch][history_tiles()]: finished tiles, as operands.
  uint4* packets;       // [batch][tiles - 1]
  int* progress;        // [batch][tiles]: finished tiles in each row, counted from column 0.
  int* tickets;
  Redo* redo;           // Where the pass lists the matrices that it does not serve.
  const int* chosen;    // The matrices to take, or null for all.
  int64_t entries;      // n * n
  int batch, n, tiles, first, width;
  int group;            // Matrices that go through the waves together.
  int band;             // Rows that do.
  int urgent;           // Tasks of a wave that poll its packet, and do not wait for a counter.

  __device__ int rows() const { return tiles - first; }

  // Whether the next wave polls this column's tiles, which saves a fence and two trips to memory.
  template <int kParts>
  __device__ bool is_polled(int column) const {
    return kParts == 1 && urgent > 0 && column >= kMarkAhead;
  }

  __device__ int tiles_above(int row) const {
    const int inside = min(row, width);
    return inside * (inside - 1) / 2 + (row - inside) * width;
  }
  __device__ int history_tiles() const { return tiles_above(rows()); }

  template <int kParts>
  __device__ uint4* history_tile(int matrix, int row, int column) const {
    return history + (int64_t(matrix) * history_tiles() + tiles_above(row) + column) *
                         (kTilePlanes<kParts> * kPlane);
  }

  template <int kParts>
  __device__ uint4* packet(int matrix, int column) const {
    return packets + (int64_t(matrix) * (tiles - 1) + first + column) *
                         (kPacketPlanes<kParts> * kPlane);
  }

  __device__ int* row_progress(int matrix, int row) const {
    return progress + (int64_t(matrix) * tiles + first + row) * kProgressStride;
  }
};

struct Task {
  int matrix;  // Negative when none is left.
  int wave, row;
  int diagonal, pair, urgent;

  // Rows of tiles whose history it reads: that of its column, then its own.
  __device__ int sources() const { return !diagonal && pair ? kSources : kSources - 1; }
  __device__ int source_row(int i) const { return i > 0 && i < sources() ? row + i - 1 : wave - 1; }
};

// Turns a block's rising tickets into tasks. They go group by group and band by band, so that the
// history in use fits the L2 cache; then wave by wave, with diagonal tasks first.
class Schedule {
 public:
  __device__ Schedule(const Panel& panel, int matrices) : panel_(panel), matrices_(matrices) {}

  __device__ Task locate(int ticket) {
    while (first_member_ < matrices_) {
      const int members = min(panel_.group, matrices_ - first_member_);
      const int diagonal = top_ == 0 && wave_ < panel_.width;
      const int begin = max(wave_ + diagonal, top_), end = min(top_ + panel_.band, panel_.rows());
      const int count = members * (diagonal + (wave_ > 0 ? (end - begin + 1) / 2 : 0));
      if (ticket - passed_ < count) {
        const int matrix = listed(first_member_ + (ticket - passed_) % members);
        const int index = (ticket - passed_) / members, urgent = index < panel_.urgent;
        if (index < diagonal) return {matrix, wave_, wave_, true, false, urgent};
        const int row = begin + 2 * (index - diagonal);
        return {matrix, wave_, row, false, row + 1 < end, urgent};
      }
      passed_ += count;
      if (++wave_ <= panel_.width) continue;
      wave_ = 0, top_ = end;
      if (end == panel_.rows()) top_ = 0, first_member_ += members;
    }
    return {-1};
  }

 private:
  __device__ int listed(int member) const {
    return panel_.chosen ? load_relaxed(panel_.chosen + member) : member;
  }

  const Panel& panel_;
  const int matrices_;
  int first_member_ = 0, top_ = 0, wave_ = 0, passed_ = 0;
};
