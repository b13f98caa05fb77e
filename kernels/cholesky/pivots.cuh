// Factors a 16 x 16 block S = L Lᵀ in one warp and inverts L, in fp32, with the inverse ready first.
//
// Row operations reduce [S | I] to [D Uᵀ | U⁻¹], where U is L with a unit diagonal; the columns of
// U⁻¹ take the places of the columns of S as those die. There are four rounds of four pivots. In
// each, the pivot rows go through shared memory, and every lane factors their 4 x 4 corner for
// itself, so that only one exchange stands between four pivots. Only the upper triangle is read.
#pragma once
#include "../common/fast_math.cuh"
#include "../common/warp.cuh"
#include "fragment.cuh"

constexpr int kRound = 4;                           // Pivots in a round.
constexpr int kRoundFloats = kRound * kBlockSide;   // Its rows, in shared memory.
constexpr int kPivotScratchFloats = 4 * kRoundFloats;

// Even rows first, so that the lanes that store together meet no bank twice.
__device__ __forceinline__ constexpr int round_row_offset(int k) {
  return (k % 2 * 2 + k / 2) * kBlockSide;
}

// Entry i of the kRoundFloats that stand in for the pivot rows' own columns: four identities.
__device__ __forceinline__ float round_identity(int i) {
  return i / kBlockSide * kBlockSide == round_row_offset(i % kRound) ? 1.0f : 0.0f;
}

// U D Uᵀ of a round's corner, and the lane's two rows of U D in those four columns.
struct Round {
  float pivot[kRound], reciprocal[kRound], unit[kRound][kRound], column[kRound][2];

  __device__ __forceinline__ Round(const float* rows, int round) {
    float s[kRound][kRound];
#pragma unroll
    for (int k = 0; k < kRound; ++k) {
      const float4 v = *reinterpret_cast<const float4*>(rows + round_row_offset(k) + round * 4);
      s[k][0] = v.x, s[k][1] = v.y, s[k][2] = v.z, s[k][3] = v.w;
    }
#pragma unroll
    for (int k = 0; k < kRound; ++k) {
      const float2 v = *reinterpret_cast<const float2*>(rows + round_row_offset(k) + lane_row());
      column[k][0] = v.x, column[k][1] = v.y;
    }
#pragma unroll
    for (int k = 0; k < kRound; ++k) {
      if (k % 2 == 0) {
        // The second pivot of a pair comes from their determinant: both reciprocals start at once.
        const float determinant = s[k][k] * s[k + 1][k + 1] - s[k][k + 1] * s[k][k + 1];
        reciprocal[k] = fast_rcp(s[k][k]), reciprocal[k + 1] = s[k][k] * fast_rcp(determinant);
        pivot[k] = s[k][k], pivot[k + 1] = determinant * reciprocal[k];
      }
#pragma unroll
      for (int i = k + 1; i < kRound; ++i) {
        unit[i][k] = s[k][i] * reciprocal[k];
#pragma unroll
        for (int j = i; j < kRound; ++j) s[i][j] -= unit[i][k] * s[k][j];
#pragma unroll
        for (int r = 0; r < 2; ++r) column[i][r] -= unit[i][k] * column[k][r];
      }
    }
  }
};

// Returns factor * L⁻¹, and leaves in `scratch` what finish_factor needs.
__device__ __forceinline__ Block invert_factor(Block s, float factor, float* scratch,
                                               const float* identity) {
  const int row = lane_row(), column = lane_column();
  float own_pivot[2] = {1.0f, 1.0f};
#pragma unroll
  for (int round = 0; round < 4; ++round) {
    float* rows = scratch + round * kRoundFloats;
    const bool holds_rows = row / kRound == round, holds_columns = column / kRound == round;
#pragma unroll
    for (int r = 0; r < 2; ++r)
      if (holds_rows)
        *reinterpret_cast<float4*>(rows + round_row_offset(row % kRound + r) + column) = s.row(r);
    __syncwarp();
    const Round pivots(rows, round);

    float across[kRound][4];  // The pivot rows, in this lane's columns.
#pragma unroll
    for (int k = 0; k < kRound; ++k) {
      const float* from = (holds_columns ? identity : rows) + round_row_offset(k) + column;
      const float4 v = *reinterpret_cast<const float4*>(from);
      across[k][0] = v.x, across[k][1] = v.y, across[k][2] = v.z, across[k][3] = v.w;
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
#pragma unroll
      for (int c = 0; c < 4; ++c)
        if (holds_columns) s.at(r, c) = row + r == column + c ? 1.0f : 0.0f;
    }
#pragma unroll
    for (int k = 0; k < kRound; ++k) {
      if (row == round * kRound + k / 2 * 2) own_pivot[k % 2] = pivots.pivot[k];
#pragma unroll
      for (int c = 0; c < 4; ++c) {
#pragma unroll
        for (int j = 0; j < k; ++j) across[k][c] -= pivots.unit[k][j] * across[j][c];
      }
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        if (round * kRound + k >= kBlockSide - 2 + r) continue;  // No such row lies below.
        const float below = row + r > round * kRound + k ? pivots.column[k][r] : 0.0f;
        const float multiplier = below * pivots.reciprocal[k];
#pragma unroll
        for (int c = 0; c < 4; ++c) s.at(r, c) -= multiplier * across[k][c];
      }
    }
  }
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float root = fast_rsqrt(own_pivot[r]), kept = column <= row ? factor : 0.0f;
#pragma unroll
    for (int c = 0; c < 4; ++c) s.at(r, c) = s.at(r, c) * kept * root;
  }
  return s;
}

// Returns L, with zeros above its diagonal, and NaN elsewhere if any pivot is not positive.
// Each lane repeats the round of its own columns.
__device__ __forceinline__ Block finish_factor(const float* scratch) {
  const int row = lane_row(), column = lane_column();
  const Round pivots(scratch + column / kRound * kRoundFloats, column / kRound);
  bool positive = true;
#pragma unroll
  for (int k = 0; k < kRound; ++k) positive &= pivots.pivot[k] > 0.0f;
  const float poison = __all_sync(kFullWarp, positive) ? 1.0f : NAN;
  Block l;
#pragma unroll
  for (int k = 0; k < kRound; ++k) {
    const float root = fast_rsqrt(pivots.pivot[k]) * poison;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float entry = row + r == column + k ? pivots.pivot[k] : pivots.column[k][r];
      l.at(r, k) = row + r >= column + k ? entry * root : 0.0f;
    }
  }
  return l;
}

#ifdef SHARED_PIVOTS
#include "diagonal.cuh"
constexpr int kScratchFloats = 16 * 40;
template <class OnInverse>
__device__ __forceinline__ Block factor_and_invert(const Block& s, float factor, float* scratch, const float*, OnInverse on_inverse) {
  constexpr int kRowStride = 20, kColumnStride = 40;
  const int lane = lane_index(), own = lane % 16, row = lane_row(), column = lane_column();
  float rows[1][16];
#pragma unroll
  for (int k = 0; k < 16; ++k) rows[0][k] = k == own ? factor : 0.0f;
  float* staged = scratch + 8 * kColumnStride;
#pragma unroll
  for (int h = 0; h < 2; ++h) *reinterpret_cast<float4*>(staged + (row + h) * kRowStride + column) = s.row(h);
  __syncwarp();
#pragma unroll
  for (int k = 0; k < 16; k += 4)
    if (lane < 16) read4(rows[0] + k, staged + own * kRowStride + k);
  float row_scale[2] = {};
  eliminate_rows<kColumnStride>(rows, scratch, [&](int j, float scale) {
    if (row == (j & ~1)) row_scale[j % 2] = scale;
  });
  Block inverse;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float4 v = *reinterpret_cast<float4*>(scratch + (row + h) * kColumnStride + 16 + column);
    inverse.set_row(h, make_float4(v.x * row_scale[h], v.y * row_scale[h], v.z * row_scale[h], v.w * row_scale[h]));
  }
  on_inverse(inverse);
  __syncwarp();
#pragma unroll
  for (int k = 0; k < 16; k += 4)
    if (lane < 16) write4(scratch + own * kRowStride + k, rows[0] + k);
  __syncwarp();
  Block l;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    l.set_row(h, *reinterpret_cast<float4*>(scratch + (row + h) * kRowStride + column));
#pragma unroll
    for (int c = 0; c < 4; ++c) if (column + c > row + h) l.at(h, c) = 0.0f;
  }
  return l;
}
#else
constexpr int kScratchFloats = kPivotScratchFloats;
template <class OnInverse>
__device__ __forceinline__ Block factor_and_invert(const Block& s, float factor, float* scratch, const float* identity, OnInverse on_inverse) {
  on_inverse(invert_factor(s, factor, scratch, identity));
  return finish_factor(scratch);
}
#endif
