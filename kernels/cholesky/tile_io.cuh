// Moves blocks between the caller's matrices and the accumulators.
//
// Inside, a matrix is -S A S, where the powers of two in S put its diagonal in [2^6, 2^8): there
// A, L and L⁻¹ are all clear of both ends of fp16's range. The sign lets products be added. It is
// padded to whole tiles with a diagonal. A and L are touched once, and marked so for the cache.
#pragma once
#include "tile_plan.cuh"

constexpr int kLevelExponent = 3;  // A levelled diagonal entry is at least 4 to this power.
constexpr float kLevelledPadding = 1 << 2 * kLevelExponent;

// A diagonal entry that is not positive and finite spoils its row.
__device__ __forceinline__ float levelling_scale(float diagonal) {
  if (!(diagonal > 0.0f && diagonal < INFINITY)) return NAN;
  return ldexpf(1.0f, kLevelExponent - (ilogbf(diagonal) >> 1));
}

__device__ __forceinline__ float invert_power_of_two(float x) {
  return __uint_as_float(0x7f000000u - __float_as_uint(x));
}

// Unaligned rows of L go through shared memory, eight at a time.
constexpr int kStagedStride = kTileSide + 16, kStagedFloats = 8 * kStagedStride;

// A warp's 16 rows of one tile. kAligned: rows of A and L start on 16 bytes.
// Only the last row and the last column of tiles can reach past the matrix.
template <bool kAligned>
class BlockRow {
 public:
  __device__ __forceinline__ BlockRow(const Panel& panel, int matrix, int tile_row, int tile_column,
                                      int warp)
      : panel_(panel), matrix_(matrix),
        row_((panel.first + tile_row) * kTileSide + warp * kBlockSide + lane_row()),
        column_((panel.first + tile_column) * kTileSide + lane_column()),
        offset_(matrix * panel.entries + int64_t(row_) * panel.n + column_) {}

  using Blocks = Block[kTileBlocks];

  // Loads a tile left of the diagonal.
  __device__ __forceinline__ void load(Blocks& blocks) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float* from = panel_.a + offset_ + r * panel_.n;
#pragma unroll
      for (int q = 0; q < kTileBlocks; ++q)
        blocks[q].set_row(r, row_ + r < panel_.n ? load_four(from + q * kBlockSide, 3) : float4{});
    }
  }

  // Loads a tile on the diagonal. Entries above the diagonal are junk.
  __device__ __forceinline__ void load_lower(Blocks& blocks) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float* from = panel_.a + offset_ + r * panel_.n;
#pragma unroll
      for (int q = 0; q < kTileBlocks; ++q) {
        const int diagonal = row_ + r - column_ - q * kBlockSide;
        const auto padding = [&](int c) { return c % 2 == r && c == diagonal ? kLevelledPadding : 0.0f; };
        float4 v = make_float4(padding(0), padding(1), padding(2), padding(3));
        if (diagonal >= 0 && row_ + r < panel_.n) v = load_four(from + q * kBlockSide, diagonal);
        blocks[q].set_row(r, v);
      }
    }
  }

  // Levels and negates loaded blocks.
  __device__ __forceinline__ void level(Blocks& blocks) const {
    const float2 down = row_scales();
    const float4* from = reinterpret_cast<const float4*>(scales() + column_);
#pragma unroll
    for (int q = 0; q < kTileBlocks; ++q) {
      const float4 across = from[q * kBlockSide / 4];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float4 v = blocks[q].row(r);
        const float s = r ? -down.y : -down.x;
        blocks[q].set_row(r, make_float4(v.x * s * across.x, v.y * s * across.y,
                                         v.z * s * across.z, v.w * s * across.w));
      }
    }
  }

  // Adds what earlier panels contribute.
  __device__ __forceinline__ void add_update(Blocks& blocks) const {
    const int stride = panel_.width * kTileSide, corner = panel_.first * kTileSide;
    const int row = matrix_ * panel_.rows() * kTileSide + row_ - corner;
    const float* from = panel_.update + int64_t(row) * stride + column_ - corner;
#pragma unroll
    for (int i = 0; i < 2 * kTileBlocks; ++i) {
      const float4 v = blocks[i / 2].row(i % 2);
      const float4 u =
          __ldcs(reinterpret_cast<const float4*>(from + i % 2 * stride + i / 2 * kBlockSide));
      blocks[i / 2].set_row(i % 2, make_float4(v.x + u.x, v.y + u.y, v.z + u.z, v.w + u.w));
    }
  }

  // kRagged: the tile may be in the last column.
  template <bool kRagged>
  __device__ __forceinline__ void store(const Blocks& blocks, float* scratch) const {
    const float2 down = row_scales();
    store_rows<kRagged>(scratch, [&](int q, int r) {
      const float4 v = blocks[q].row(r);
      const float s = invert_power_of_two(r ? down.y : down.x);
      return make_float4(v.x * s, v.y * s, v.z * s, v.w * s);
    });
  }

  __device__ __forceinline__ void store_zeros() const {
    if constexpr (kAligned) {
      store_rows<true>(nullptr, [](int, int) { return float4{}; });
    } else {
      store_lines<true>(0, 1, [](int, int) { return 0.0f; });
    }
  }

  // Columns are out of order within each four, which products of rows do not notice.
  __device__ __forceinline__ void store_rounded(const Fragment<1> (&blocks)[kTileBlocks]) const {
    const int side = panel_.tiles * kTileSide;
    uint2* to = panel_.rounded + int64_t(matrix_ * side + row_) * (side / 4) + column_ / 4;
#pragma unroll
    for (int i = 0; i < 2 * kTileBlocks; ++i) {
      const uint32_t(&words)[4] = blocks[i / 2].words[0];
      to[i % 2 * (side / 4) + i / 2 * kBlockSide / 4] = make_uint2(words[i % 2], words[i % 2 + 2]);
    }
  }

 private:
  __device__ __forceinline__ const float* scales() const {
    return panel_.scales + int64_t(matrix_) * (panel_.tiles * kTileSide);
  }
  __device__ __forceinline__ float2 row_scales() const {
    return *reinterpret_cast<const float2*>(scales() + row_);
  }

  // Entries after the `last` may lie outside the matrix, and are not needed.
  static __device__ __forceinline__ float4 load_four(const float* from, int last) {
    if constexpr (kAligned) return __ldcs(reinterpret_cast<const float4*>(from));
    const auto entry = [&](int c) { return c <= last ? __ldg(from + c) : 0.0f; };
    return make_float4(__ldg(from), entry(1), entry(2), entry(3));
  }

  template <bool kRagged, class Values>
  __device__ __forceinline__ void store_rows(float* scratch, Values values) const {
    const int room = kRagged ? panel_.n - column_ : kTileSide;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if constexpr (kAligned) {
        float4* to = reinterpret_cast<float4*>(panel_.l + offset_ + r * panel_.n);
#pragma unroll
        for (int q = 0; q < kTileBlocks; ++q)
          if (row_ + r < panel_.n && q * kBlockSide < room) __stcs(to + q * 4, values(q, r));
      } else {
        float* const own = scratch + lane_row() / 2 * kStagedStride + lane_column();
#pragma unroll
        for (int q = 0; q < kTileBlocks; ++q)
          *reinterpret_cast<float4*>(own + q * kBlockSide) = values(q, r);
        __syncwarp();
        store_lines<kRagged>(r, 2, [&](int i, int c) { return scratch[i * kStagedStride + c]; });
        __syncwarp();
      }
    }
  }

  // Stores every `step`th row from `first`, a lane to a column, so that sectors are written whole.
  template <bool kRagged, class Value>
  __device__ __forceinline__ void store_lines(int first, int step, Value value) const {
    const int lane = lane_index(), down = first - lane_row(), across = lane - lane_column();
    float* to = panel_.l + offset_ + down * panel_.n + across;
#pragma unroll
    for (int i = 0; i < kBlockSide / step; ++i, to += step * panel_.n) {
#pragma unroll
      for (int c = 0; c < kTileSide; c += 32) {
        const float v = value(i, lane + c);
        if (row_ + down + i * step < panel_.n && (!kRagged || column_ + across + c < panel_.n))
          __stcs(to + c, v);
      }
    }
  }

  const Panel& panel_;
  const int matrix_, row_, column_;
  const int64_t offset_;
};
