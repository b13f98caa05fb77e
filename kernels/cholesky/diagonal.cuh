// The diagonal-block factor that every size shares: Cholesky elimination inside one warp.
//
// A lane holds whole rows in registers. Step j takes the pivot d and the column u below it, and
// subtracts (a[j] / d) u[k] from each later entry a[k] of each row. Rows below the diagonal block
// go through the same steps, which solves them against it by substitution; rows of the identity
// come out as the rows of L^-T.
//
// The time is the chain from one pivot to the next. Columns are passed on before they are scaled,
// and every lane works out the next pivot for itself, so the exchange and the reciprocal run side
// by side and the square root is off the chain. The top of a column goes by shuffle, which is
// quickest; the rest goes through shared memory, four entries a load. All arithmetic is fp32.
#pragma once
#include "../common/fast_math.cuh"
#include "../common/warp.cuh"

#ifndef NEAR
#define NEAR 2
#endif

__device__ __forceinline__ void read4(float* to, const float* from) {
  const float4 v = *reinterpret_cast<const float4*>(from);
  to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;
}

__device__ __forceinline__ void write4(float* to, const float* from) {
  *reinterpret_cast<float4*>(to) = make_float4(from[0], from[1], from[2], from[3]);
}

// Factors the 16 x 16 block whose rows are rows[0] of lanes 0 to 15, and solves all other rows
// against it. Entries above the diagonal are ignored, and come out as junk. Pivots must stay far
// from both ends of the float range; one that is not positive and finite turns its diagonal entry
// and all later columns to NaN.
//
// `columns` is the warp's own shared memory, aligned to 16 bytes. Column j of rows[0] is left at
// columns[j * kStride], not yet multiplied by the factor that `after_step(j, factor)` is told.
template <int kStride, int kSets, class AfterStep>
__device__ __forceinline__ void eliminate_rows(float (&rows)[kSets][16], float* columns,
                                               AfterStep after_step) {
  static_assert(kStride >= 32 && kStride % 4 == 0);
  constexpr int kShuffled = NEAR;
  const auto entry = [&](int row, int column) { return __shfl_sync(kFullWarp, rows[0][column], row); };
  float pivot = entry(0, 0), scale = 0.0f;
#pragma unroll
  for (int j = 0; j < 16; ++j) {
    float below[16], next_diagonal = 0.0f;
#pragma unroll
    for (int k = j + 1; k <= j + kShuffled && k < 16; ++k) {
      below[k] = entry(k, j);
      if (k == j + 1) next_diagonal = entry(k, k);
    }
    columns[j * kStride + threadIdx.x % 32] = rows[0][j];
    __syncwarp();
#pragma unroll
    for (int first = (j + kShuffled + 1) / 4 * 4; first < 16; first += 4) {
      float four[4];
      read4(four, columns + j * kStride + first);
#pragma unroll
      for (int k = first; k < first + 4; ++k)
        if (k > j + kShuffled) below[k] = four[k - first];
    }

    const float reciprocal = fast_rcp(pivot);
    // The products with zero turn an infinite pivot into NaN, and pass any failure on.
    scale = fmaf(fmaf(pivot, 0.0f, scale), 0.0f, fast_rsqrt(pivot));
    // The same operations as in the pivot's own row, so that both get the same bits.
    if (j < 15) pivot = fmaf(-below[j + 1] * reciprocal, below[j + 1], next_diagonal);
#pragma unroll
    for (int s = 0; s < kSets; ++s) {
      const float multiple = rows[s][j] * reciprocal;
#pragma unroll
      for (int k = j + 1; k < 16; ++k) rows[s][k] = fmaf(-multiple, below[k], rows[s][k]);
      rows[s][j] *= scale;
    }
    after_step(j, scale);
  }
}

constexpr int kBlockScratchFloats = 16 * (20 + 40);

// Replaces a 16 x 16 block by its factor L, and gives L^-1; both have exact zeros above the
// diagonal, except that the inverse is all NaN from the row of a failing pivot on. One whole warp
// calls. With g = lane / 4, entry [h][c] is row 4 (g / 2) + g % 2 + 2 h, column 4 (lane % 4) + c.
// `scratch` is this warp's own shared memory, aligned to 16 bytes.
__device__ __forceinline__ void factor_block(float (&a)[2][4], float (&inverse)[2][4],
                                             float* scratch) {
  constexpr int kRowStride = 20, kColumnStride = 40;  // Padded against bank conflicts.
  const int lane = threadIdx.x % 32, own = lane % 16;
  const int row = lane / 8 * 4 + lane / 4 % 2, column = lane % 4 * 4;
  float* const columns = scratch + 16 * kRowStride;

  // Lanes 0 to 15 take the block's rows, and the others the identity's.
  float rows[1][16];
#pragma unroll
  for (int k = 0; k < 16; ++k) rows[0][k] = k == own;
#pragma unroll
  for (int h = 0; h < 2; ++h) write4(scratch + (row + 2 * h) * kRowStride + column, a[h]);
  __syncwarp();
#pragma unroll
  for (int k = 0; k < 16; k += 4)
    if (lane < 16) read4(rows[0] + k, scratch + own * kRowStride + k);

  float row_scale[2] = {};
  eliminate_rows<kColumnStride>(rows, columns, [&](int j, float scale) {
    if (row == (j & ~2)) row_scale[j / 2 % 2] = scale;
  });

  // The columns of L^-T are the rows of the inverse.
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    read4(inverse[h], columns + (row + 2 * h) * kColumnStride + 16 + column);
#pragma unroll
    for (int c = 0; c < 4; ++c) inverse[h][c] *= row_scale[h];
  }
#pragma unroll
  for (int k = 0; k < 16; k += 4)
    if (lane < 16) write4(scratch + own * kRowStride + k, rows[0] + k);
  __syncwarp();
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    read4(a[h], scratch + (row + 2 * h) * kRowStride + column);
#pragma unroll
    for (int c = 0; c < 4; ++c) a[h][c] = column + c <= row + 2 * h ? a[h][c] : 0.0f;
  }
}
