// The update of tiles by a finished panel, A - V W^T - W V^T, eight columns at a time.
#pragma once
#include "reduce_layout.cuh"

// A pair (v, w) as the left operand has it.
__device__ __forceinline__ uint32_t swapped_and_negated(uint32_t pair) {
  return __byte_perm(pair, 0, 0x1032) ^ 0x80008000u;
}

// The pairs of a panel's steps for one row, where a matrix has the whole card. Lane t of a quad
// takes the t-th four, in either operand.
struct PanelRow {
  uint4 quads[4];
};

// Puts a lane's quad of row g + 8 half in a left operand, which has a tile for each eight steps.
__device__ __forceinline__ void set_left(Tile (&left)[2], int half, uint4 quad) {
  const uint32_t pairs[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
  for (int k = 0; k < 4; ++k) left[k / 2].words[k % 2 * 2 + half] = swapped_and_negated(pairs[k]);
}

// Eight columns of kCount rows of tiles on their way through the update.
template <int kCount>
struct Strip {
  uint32_t right[4], words[kCount][2];
  float sums[kCount][4];

  __device__ __forceinline__ void multiply(const Tile (&left)[kCount][2]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float2 top = unpack_half2(words[i][0]), bottom = unpack_half2(words[i][1]);
      sums[i][0] = top.x, sums[i][1] = top.y, sums[i][2] = bottom.x, sums[i][3] = bottom.y;
#pragma unroll
      for (int k = 0; k < 2; ++k)
        mma_m16n8k16(sums[i], left[i][k].words, right[2 * k], right[2 * k + 1]);
    }
  }
  __device__ __forceinline__ uint32_t result(int i, int word) const {
    return pack_half2(sums[i][2 * word], sums[i][2 * word + 1]);
  }

  // The whole update of one half of a column of tiles in registers, once `right` is loaded.
  __device__ __forceinline__ void update(Tile (&tiles)[kCount], int half,
                                         const Tile (&left)[kCount][2]) {
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i) words[i / 2][i % 2] = tiles[i / 2].words[2 * half + i % 2];
    multiply(left);
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i)
      tiles[i / 2].words[2 * half + i % 2] = result(i / 2, i % 2);
  }
};
