// Factors a 16 x 16 block that a warp holds as a Block, and inverts the factor, in fp32.
#pragma once
#include "diagonal.cuh"
#include "fragment.cuh"

constexpr int kPivotRowStride = 20, kPivotColumnStride = 40;  // Padded against bank conflicts.
constexpr int kPivotScratchFloats = kBlockSide * kPivotColumnStride;

// Given -S = -L Lᵀ, the constructor finds -L⁻¹, which other warps are waiting for. L comes after.
// A pivot that is not positive gives NaN in both from its row on.
class BlockFactor {
 public:
  Block minus_inverse;

  __device__ __forceinline__ BlockFactor(const Block& minus_s, float* scratch) : scratch_(scratch) {
    const int lane = lane_index(), row = lane_row();
    // The rows pass through the place of the later columns. Lanes 16 to 31 take the identity's.
    float* const staged = scratch + kPivotScratchFloats - kBlockSide * kPivotRowStride;
#pragma unroll
    for (int r = 0; r < 2; ++r) quad(staged, row + r, kPivotRowStride) = minus_s.row(r);
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kBlockSide; ++k) rows_[0][k] = k + kBlockSide == lane;
#pragma unroll
    for (int k = 0; k < kBlockSide; k += 4)
      if (lane < kBlockSide) read4(rows_[0] + k, staged + lane * kPivotRowStride + k);
#pragma unroll
    for (int k = 0; k < kBlockSide; ++k) rows_[0][k] = -rows_[0][k];

    float row_scale[2] = {};
    eliminate_rows<kPivotColumnStride>(rows_, scratch, [&](int j, float scale) {
      if (row == (j & ~1)) row_scale[j % 2] = scale;
    });
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float4 v = quad(scratch + kBlockSide, row + r, kPivotColumnStride);
      const float s = row_scale[r];
      minus_inverse.set_row(r, make_float4(v.x * s, v.y * s, v.z * s, v.w * s));
    }
  }

  // With zeros above the diagonal.
  __device__ __forceinline__ Block factor() const {
    const int lane = lane_index(), row = lane_row();
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kBlockSide; k += 4)
      if (lane < kBlockSide) write4(scratch_ + lane * kPivotRowStride + k, rows_[0] + k);
    __syncwarp();
    Block l;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      l.set_row(r, quad(scratch_, row + r, kPivotRowStride));
#pragma unroll
      for (int c = 0; c < 4; ++c)
        if (lane_column() + c > row + r) l.at(r, c) = 0.0f;
    }
    __syncwarp();
    return l;
  }

 private:
  static __device__ __forceinline__ float4& quad(float* block, int row, int stride) {
    return *reinterpret_cast<float4*>(block + row * stride + lane_column());
  }

  float* const scratch_;
  float rows_[1][kBlockSide];
};
