// Moves a warp's row of 16 x 16 blocks between the caller's matrices and the chip.
#pragma once
#include "../common/copy.cuh"
#include "fragment.cuh"

// A block of floats in shared memory: each lane's first row, then its second.
struct alignas(16) PlainBlock {
  float entries[2 * 32 * 4];

  __device__ __forceinline__ float4& row(int r) {
    return reinterpret_cast<float4*>(entries)[32 * r + lane_index()];
  }
};

// The matrix is padded with the identity to whole blocks. kWhole: n is a multiple of 16, and A is
// aligned to 16 bytes. Otherwise a block moves in eight pieces of two rows, one float a lane.
template <bool kWhole>
struct GlobalRow {
  const float* a;  // This lane's first entry, in A and in L.
  float* l;
  int n, row;
  PlainBlock* staged;  // The warp's own; needed only if n is no multiple of 4.

  // Starts copying a block left of the diagonal to a PlainBlock.
  __device__ __forceinline__ void fetch(uint32_t to, int column) const {
    const float* const from = a + kBlockSide * column;
    if constexpr (kWhole) {
#pragma unroll
      for (int r = 0; r < 2; ++r) cp_async<16>(to + 16 * (32 * r + lane_index()), from + r * n);
    } else {
      for_each_piece([&](int entry, int offset, bool inside) {
        cp_async_zfill<4>(to + 4 * entry, from + (inside ? offset : -row * n), inside ? 4 : 0);
      });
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
        else if (!kWhole) entry = row + r < n ? from[c] : on_diagonal(r, c);
      }
    }
    return block;
  }

  __device__ __forceinline__ void store(const Block& block, int column) const {
    float* const to = l + kBlockSide * column;
    const int room = n - kBlockSide * column;
    if (kWhole || n % 4 == 0) {
#pragma unroll
      for (int r = 0; r < 2; ++r)
        if (kWhole || (row < n && lane_column() < room))
          __stcs(reinterpret_cast<float4*>(to + r * n), block.row(r));
    } else {
#pragma unroll
      for (int r = 0; r < 2; ++r) staged->row(r) = block.row(r);
      __syncwarp();
      for_each_piece([&](int entry, int offset, bool inside) {
        if (inside && lane_index() % kBlockSide < room) to[offset] = staged->entries[entry];
      });
      __syncwarp();
    }
  }

  // Fills the blocks from `column` on. The last row, which may reach past the matrix, has none.
  __device__ __forceinline__ void store_zeros(int column) const {
    if (kWhole || n % 4 == 0) {
#pragma unroll 2
      for (; column * kBlockSide < n; ++column) store(Block{}, column);
    } else {
      float* const first = l - lane_row() * n - lane_column();
#pragma unroll 1
      for (int c = column * kBlockSide + lane_index(); c < n; c += 32)
#pragma unroll
        for (int r = 0; r < kBlockSide; ++r) first[r * n + c] = 0.0f;
    }
  }

  // Calls visit(index in a PlainBlock, offset from the lane's first entry, is the row real).
  template <class Visit>
  __device__ __forceinline__ void for_each_piece(Visit visit) const {
    const int lane = lane_index();
#pragma unroll
    for (int piece = 0; piece < 8; ++piece) {
      const int down = 4 * (piece % 4) + 2 * (lane / kBlockSide) + piece / 4 - lane_row();
      visit(32 * piece + lane, down * n + lane % kBlockSide - lane_column(), row + down < n);
    }
  }
};

// Operands in global memory, stored by lanes, with the interface of SharedPlanes.
struct GlobalPlanes {
  uint4* planes;  // This lane's part of the first.

  __device__ __forceinline__ GlobalPlanes operator+(int count) const {
    return {planes + count * kPlane};
  }
  template <int kParts>
  __device__ __forceinline__ Fragment<kParts> left(int plane) const {
    return Fragment<kParts>::load(planes + plane * kPlane);
  }
  template <int kParts>
  __device__ __forceinline__ Fragment<kParts> right(int plane) const {
    return left<kParts>(plane);
  }
  template <int kParts>
  __device__ __forceinline__ void put(int plane, const Fragment<kParts>& f) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part) planes[(plane + part) * kPlane] = f.lane_words(part);
  }
};
