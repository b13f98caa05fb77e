// Moves tiles between the caller's matrices and the accumulators.
//
// Inside, a matrix is -S A S, where the powers of two in S put its diagonal in [2^6, 2^8): there
// A, L and L⁻¹ are all clear of both ends of fp16's range. The sign lets products be added. It is
// padded to whole tiles with a diagonal. A and L are touched once, and marked so for the cache.
#pragma once
#include <type_traits>

#include "tile_plan.cuh"

constexpr int kLevelExponent = 3;  // A levelled diagonal entry is at least 4 to this power.
constexpr float kLevelledPadding = 1 << 2 * kLevelExponent;

// Unaligned rows are moved a lane to a column, so that memory sees whole sectors. They change
// layout in shared memory, eight at a time: the even rows, then the odd.
constexpr int kLineStride = kTileSide + 16, kLineScratchFloats = 8 * kLineStride;

// A warp's 16 rows of one tile. kAligned: rows of A and L start on 16 bytes.
// Only the last row and the last column of tiles can reach past the matrix.
template <bool kAligned>
class BlockRow {
 public:
  using Blocks = Block[kTileBlocks];

  __device__ __forceinline__ BlockRow(const Panel& panel, int matrix, int tile_row, int tile_column,
                                      int warp, float* scratch)
      : panel_(panel), scratch_(scratch), matrix_(matrix),
        top_((panel.first + tile_row) * kTileSide + warp * kBlockSide),
        left_((panel.first + tile_column) * kTileSide) {}

  // Starts the loads; `level` comes next. In a tile on the diagonal, what lies above it is junk.
  template <bool kDiagonal>
  __device__ __forceinline__ void load(Blocks& blocks) const {
    const float* const from = panel_.a + offset();
    for_pieces([&](int r, int piece, int down, int across) {
      const int ahead = kDiagonal ? first_row() + down - first_column() - across : kTileSide;
      const bool inside = first_row() + down < panel_.n && ahead >= 0;
      const auto padding = [&](int c) { return kDiagonal && c == ahead ? kLevelledPadding : 0.0f; };
      const float* const at = from + down * panel_.n + across;
      if constexpr (kAligned)
        blocks[piece].set_row(r, inside ? __ldcs(reinterpret_cast<const float4*>(at))
                                        : float4{padding(0), padding(1), padding(2), padding(3)});
      else
        blocks[piece / 4].at(r, piece % 4) = inside ? __ldcs(at) : padding(0);
    });
  }

  // Levels and negates loaded blocks.
  __device__ __forceinline__ void level(Blocks& blocks) const {
    const float2 down = row_scales();
    const float4* const across = reinterpret_cast<const float4*>(scales() + left_ + lane_column());
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if constexpr (!kAligned) {
#pragma unroll
        for (int piece = 0; piece < kPieces; ++piece)
          line_entry(piece) = blocks[piece / 4].at(r, piece % 4);
        __syncwarp();
      }
      const float s = r ? -down.y : -down.x;
#pragma unroll
      for (int q = 0; q < kTileBlocks; ++q) {
        const float4 v = kAligned ? blocks[q].row(r) : line_quad(q), t = across[4 * q];
        blocks[q].set_row(r, {v.x * s * t.x, v.y * s * t.y, v.z * s * t.z, v.w * s * t.w});
      }
      if constexpr (!kAligned) __syncwarp();
    }
  }

  // Adds what earlier panels contribute.
  __device__ __forceinline__ void add_update(Blocks& blocks) const {
    const int stride = panel_.width * kTileSide, corner = panel_.first * kTileSide;
    const int row = matrix_ * panel_.rows() * kTileSide + top_ + lane_row() - corner;
    const float* from = panel_.update + int64_t(row) * stride + left_ + lane_column() - corner;
#pragma unroll
    for (int i = 0; i < 2 * kTileBlocks; ++i) {
      const float4 v = blocks[i / 2].row(i % 2);
      const float4 u =
          __ldcs(reinterpret_cast<const float4*>(from + i % 2 * stride + i / 2 * kBlockSide));
      blocks[i / 2].set_row(i % 2, {v.x + u.x, v.y + u.y, v.z + u.z, v.w + u.w});
    }
  }

  template <bool kDiagonal>
  __device__ __forceinline__ void store(const Blocks& blocks) const {
    const float2 levels = row_scales();
    const auto unlevelled = [&](int q, int r) {
      const float4 v = blocks[q].row(r);
      const float s = invert_power_of_two(r ? levels.y : levels.x);
      return float4{v.x * s, v.y * s, v.z * s, v.w * s};
    };
    float* const to = panel_.l + offset();
    for_pieces([&](int r, int piece, int down, int across) {
      const bool inside =
          first_row() + down < panel_.n && (!kDiagonal || first_column() + across < panel_.n);
      float* const at = to + down * panel_.n + across;
      if constexpr (kAligned) {
        const float4 v = unlevelled(piece, r);
        if (inside) __stcs(reinterpret_cast<float4*>(at), v);
      } else {
        if (piece == 0) {
#pragma unroll
          for (int q = 0; q < kTileBlocks; ++q) line_quad(q) = unlevelled(q, r);
          __syncwarp();
        }
        const float v = line_entry(piece);
        if (inside) __stcs(at, v);
        if (piece + 1 == kPieces) __syncwarp();
      }
    });
  }

  // Columns are out of order within each four, which products of rows do not notice.
  __device__ __forceinline__ void store_rounded(const Fragment<1> (&blocks)[kTileBlocks]) const {
    const int side = panel_.tiles * kTileSide, row = matrix_ * side + top_ + lane_row();
    uint2* const to = panel_.rounded + int64_t(row) * (side / 4) + (left_ + lane_column()) / 4;
#pragma unroll
    for (int i = 0; i < 2 * kTileBlocks; ++i) {
      const uint32_t(&words)[4] = blocks[i / 2].words[0];
      to[i % 2 * (side / 4) + i / 2 * kBlockSide / 4] = make_uint2(words[i % 2], words[i % 2 + 2]);
    }
  }

  // For a tile above the diagonal.
  __device__ __forceinline__ void store_zeros() const {
    using Piece = std::conditional_t<kAligned, float4, float>;
    constexpr int kWidth = kAligned ? 4 : 1, kLanesAcross = kAligned ? 16 : 32;
    const int row = top_ + lane_index() / kLanesAcross;
    const int column = left_ + lane_index() % kLanesAcross * kWidth;
    float* const to = panel_.l + matrix_ * panel_.entries + int64_t(row) * panel_.n + column;
#pragma unroll
    for (int down = 0; down < kBlockSide; down += 32 / kLanesAcross) {
#pragma unroll
      for (int across = 0; across < kTileSide; across += kLanesAcross * kWidth)
        if (column + across < panel_.n)
          __stcs(reinterpret_cast<Piece*>(to + down * panel_.n + across), Piece{});
    }
  }

 private:
  // A lane's accesses to the even rows, or to the odd: float4 where it holds them, or single
  // floats.
  static constexpr int kPieces = kAligned ? kTileBlocks : 4 * kTileBlocks;

  __device__ __forceinline__ int first_row() const { return top_ + (kAligned ? lane_row() : 0); }
  __device__ __forceinline__ int first_column() const {
    return left_ + (kAligned ? lane_column() : lane_index());
  }
  __device__ __forceinline__ int64_t offset() const {
    return matrix_ * panel_.entries + int64_t(first_row()) * panel_.n + first_column();
  }

  // Calls visit(parity of the row, piece, rows and columns from the lane's first access).
  template <class Visit>
  static __device__ __forceinline__ void for_pieces(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kPieces; ++i) {
      const int r = i / kPieces, piece = i % kPieces;
      if constexpr (kAligned) visit(r, piece, r, piece * kBlockSide);
      else visit(r, piece, piece / 2 * 2 + r, piece % 2 * 32);
    }
  }

  __device__ __forceinline__ float& line_entry(int piece) const {
    return scratch_[piece / 2 * kLineStride + piece % 2 * 32 + lane_index()];
  }
  __device__ __forceinline__ float4& line_quad(int q) const {
    return *reinterpret_cast<float4*>(scratch_ + lane_row() / 2 * kLineStride + q * kBlockSide +
                                      lane_column());
  }

  __device__ __forceinline__ const float* scales() const {
    return panel_.scales + int64_t(matrix_) * (panel_.tiles * kTileSide);
  }
  __device__ __forceinline__ float2 row_scales() const {
    return *reinterpret_cast<const float2*>(scales() + top_ + lane_row());
  }

  const Panel& panel_;
  float* const scratch_;
  const int matrix_, top_, left_;
};
