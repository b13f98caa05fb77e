// Moves blocks between the caller's matrices and the accumulators.
//
// Inside, a matrix is -S A S, where the powers of two in S put its diagonal in [2^12, 2^14): the
// top of fp16's range, so that low parts do not underflow. The sign lets products be added. It is
// padded to whole tiles with a diagonal. A and L are touched once, and marked so for the cache.
#pragma once
#include "tile_plan.cuh"

constexpr int kLevelExponent = 6;  // A levelled diagonal entry is at least 4 to this power.
constexpr float kLevelledPadding = 1 << 2 * kLevelExponent;

// A diagonal entry that is not positive and finite spoils its row.
__device__ __forceinline__ float levelling_scale(float diagonal) {
  if (!(diagonal > 0.0f && diagonal < INFINITY)) return NAN;
  return ldexpf(1.0f, kLevelExponent - (ilogbf(diagonal) >> 1));
}

__device__ __forceinline__ float invert_power_of_two(float x) {
  return __uint_as_float(0x7f000000u - __float_as_uint(x));
}

// A warp's 16 rows of one tile row. kAligned: rows of A and L start on 16 bytes.
// Columns of blocks are counted from the panel's corner.
template <bool kAligned>
class BlockRow {
 public:
  __device__ __forceinline__ BlockRow(const Panel& panel, int matrix, int block_row)
      : panel_(panel), matrix_(matrix), corner_(panel.first * kTileSide),
        row_(corner_ + block_row * kBlockSide + lane_row()) {}

  // Blocks left of the diagonal; those from `count` on are zero.
  template <int kCount>
  __device__ __forceinline__ void load(Block (&blocks)[kCount], int first, int count) const {
    const int column = first_column(first);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float* from = panel_.a + offset(row_ + r, column);
#pragma unroll
      for (int q = 0; q < kCount; ++q) {
        const bool inside = q < count && row_ + r < panel_.n;
        blocks[q].set_row(r, inside ? load_four(from + q * kBlockSide) : float4{});
      }
    }
  }

  // The diagonal block, made symmetric from its lower triangle.
  __device__ __forceinline__ Block load_diagonal() const {
    const int column = row_ - lane_row() + lane_column();
    Block block;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const int high = max(row_ + r, column + c), low = min(row_ + r, column + c);
        const float padding = high == low ? kLevelledPadding : 0.0f;
        block.at(r, c) = high < panel_.n ? __ldcs(panel_.a + offset(high, low)) : padding;
      }
    }
    return block;
  }

  // Levels and negates a loaded block.
  __device__ __forceinline__ void level(Block& block, int index) const {
    const float2 down = row_scales();
    const float4 across = __ldg(reinterpret_cast<const float4*>(scales() + first_column(index)));
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float4 v = block.row(r);
      const float s = r ? -down.y : -down.x;
      block.set_row(r, make_float4(v.x * s * across.x, v.y * s * across.y, v.z * s * across.z,
                                   v.w * s * across.w));
    }
  }

  // Adds what earlier panels contribute.
  __device__ __forceinline__ void add_update(Block& block, int index) const {
    const int stride = panel_.width * kTileSide;
    const int64_t row = int64_t(matrix_) * panel_.rows() * kTileSide + row_ - corner_;
    const float* from = panel_.update + row * stride + index * kBlockSide + lane_column();
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float4 v = block.row(r), u = __ldcs(reinterpret_cast<const float4*>(from + r * stride));
      block.set_row(r, make_float4(v.x + u.x, v.y + u.y, v.z + u.z, v.w + u.w));
    }
  }

  __device__ __forceinline__ void store(const Block& block, int index) const {
    const float2 down = row_scales();
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float4 v = block.row(r);
      const float s = invert_power_of_two(r ? down.y : down.x);
      store_four(row_ + r, first_column(index), make_float4(v.x * s, v.y * s, v.z * s, v.w * s));
    }
  }

  __device__ __forceinline__ void store_zeros(int index) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) store_four(row_ + r, first_column(index), float4{});
  }

  // Columns are in the plane's order within each four, which products of rows do not notice.
  __device__ __forceinline__ void store_rounded(uint4 plane, int index) const {
    const int side = panel_.tiles * kTileSide;
    uint2* to = panel_.rounded + ((int64_t(matrix_) * side + row_) * side + first_column(index)) / 4;
    to[0] = make_uint2(plane.x, plane.y), to[side / 4] = make_uint2(plane.z, plane.w);
  }

 private:
  __device__ __forceinline__ int first_column(int index) const {
    return corner_ + index * kBlockSide + lane_column();
  }
  __device__ __forceinline__ int64_t offset(int row, int column) const {
    return (int64_t(matrix_) * panel_.n + row) * panel_.n + column;
  }
  __device__ __forceinline__ const float* scales() const {
    return panel_.scales + int64_t(matrix_) * panel_.tiles * kTileSide;
  }
  __device__ __forceinline__ float2 row_scales() const {
    return __ldg(reinterpret_cast<const float2*>(scales() + row_));
  }

  static __device__ __forceinline__ float4 load_four(const float* from) {
    if constexpr (kAligned) return __ldcs(reinterpret_cast<const float4*>(from));
    else return make_float4(__ldg(from), __ldg(from + 1), __ldg(from + 2), __ldg(from + 3));
  }

  __device__ __forceinline__ void store_four(int row, int column, float4 v) const {
    float* to = panel_.l + offset(row, column);
    const int room = row < panel_.n ? panel_.n - column : 0;
    if constexpr (kAligned) {
      if (room > 0) __stcs(reinterpret_cast<float4*>(to), v);
    } else {
      const float values[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
      for (int c = 0; c < 4; ++c)
        if (c < room) to[c] = values[c];
    }
  }

  const Panel& panel_;
  const int matrix_, corner_, row_;
};
