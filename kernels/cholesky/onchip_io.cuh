// Moves a warp's row of 16 x 16 blocks between the caller's matrices and the chip.
#pragma once
#include "../common/copy.cuh"
#include "fragment.cuh"

// The matrix is padded with the identity to whole blocks.
// kWhole: n is a multiple of 16, and A is aligned to 16 bytes.
template <bool kWhole>
struct GlobalRow {
  const float* a;  // This lane's first entry, in A and in L.
  float* l;
  int n, row;

  // Starts copying a block left of the diagonal. This lane's two float4 land a plane apart.
  __device__ __forceinline__ void fetch(uint32_t to, int column) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float* const from = a + (inside(r) ? r : n - 1 - row) * n + kBlockSide * column;
      if constexpr (kWhole) {
        cp_async<16>(to + r * kPlaneBytes, from);
      } else {
#pragma unroll
        for (int c = 0; c < 4; ++c)
          cp_async_zfill<4>(to + r * kPlaneBytes + 4 * c, from + c, inside(r) ? 4 : 0);
      }
    }
  }

  // With zeros above the diagonal.
  __device__ __forceinline__ Block load_diagonal(int column) const {
    const int ahead = lane_row() - lane_column();
    Block block;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float* const from = a + r * n + kBlockSide * column;
      if constexpr (kWhole) block.set_row(r, *reinterpret_cast<const float4*>(from));
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        float& entry = block.at(r, c);
        if (c - r > ahead) entry = 0.0f;
        else if (!kWhole) entry = inside(r) ? from[c] : on_diagonal(r, c);
      }
    }
    return block;
  }

  __device__ __forceinline__ void store(const Block& block, int column) const {
    const int room = n - kBlockSide * column - lane_column();
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float* const to = l + r * n + kBlockSide * column;
      if (kWhole || n % 4 == 0) {
        if (kWhole || (inside(r) && room > 0)) __stcs(reinterpret_cast<float4*>(to), block.row(r));
      } else {
#pragma unroll
        for (int c = 0; c < 4; ++c)
          if (inside(r) && c < room) to[c] = block.at(r, c);
      }
    }
  }

  __device__ __forceinline__ bool inside(int r) const { return kWhole || row + r < n; }
};
